"""Whole sweeps: the spec, the stage tree, the search, Ray Tune and the command line."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "cleaning": ["clean"],
        "explaining": ["explain"],
        "planning": ["Plan", "plan"],
        "predicting": ["load_predictor", "predict"],
        "running": ["Outcome", "run"],
        "spec": ["Spec"],
        "specfile": ["load_spec"],
        "starters": ["demo", "init"],
        "states": ["Status", "status"],
        "submitting": ["JobSettings", "job_script", "submit"],
        "sweep": ["Sweep"],
    },
)

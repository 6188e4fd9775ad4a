"""Specs that train in about a second a stage."""

import json

from stagesweep.sweeps import load_spec
from stagesweep.sweeps.sweep_plan import SweepPlan
from stagesweep.trainables.store import open_store

SST_ORDERS = {
    "seg-first": ["segmentation", "binary", "multiclass"],
    "cls-first": ["binary", "multiclass", "segmentation"],
}


def make_spec(data, **sections):
    """Return a spec for the data set at the path `data`. `sections` replace its top-level keys."""
    return {
        "data": {"path": str(data), "image_size": 32, "positive": ["melanoma", "carcinoma"]},
        "model": {"backbone": "test_resnet", "pretrained": False},
        "train": {"epochs": 1, "batch_size": 16, "lr": 3e-3},
        "arms": SST_ORDERS,
        "seeds": 1,
        "resources": {"cpus_per_trial": 1},
        **sections,
    }


def write_spec_file(directory, data, **sections):
    """Write `make_spec(data, **sections)` into `directory`, and return the file's path."""
    path = directory / "spec-in.yaml"
    path.write_text(json.dumps(make_spec(data, **sections)))
    return path


def make_plan(data, out=None, changes=(), **sections):
    """Return the `SweepPlan` of `make_spec(data, **sections)`, with a store if `out` is given."""
    store = None if out is None else open_store(out)
    return SweepPlan(load_spec(make_spec(data, **sections), changes), store)

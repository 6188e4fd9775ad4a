"""The paragraph on the search: its budget and objective, and what it varied."""

from collections.abc import Iterator, Mapping
from typing import Any

from .....data.common.formatting import join_words
from .....trainables.plugins.references import get_part_name, map_references
from ...report_data import ReportData
from ..search import describe_search
from .settings import format_value

_SHARED_SECTIONS = ("train", "model", "data")
_SETTING_NOUNS = {
    "lr": "learning rate",
    "lr_decay": "learning rate's decay",
    "lr_floor": "learning rate's floor",
    "epochs": "number of epochs",
    "warmup_epochs": "number of warm-up epochs",
    "micro_batch": "micro-batch size",
    "gradient_clip": "limit of the gradient's norm",
    "ema_decay": "moving average's decay",
    "augment": "augmentation",
    "select": "selection criterion",
    "patience": "patience of early stopping",
    "freeze": "frozen part",
    "train_fraction": "fraction of the training groups",
}
_ENTRY_NOUNS = {
    "loss_weights": "weight of the {} loss",
    "class_weights": "weight of the class {}",
    "replay": "replay weight of {}",
    "loss": "{} loss",
    "freeze": "number of frozen {}",
}


def describe_tuning(data: ReportData) -> Iterator[str]:
    """Yield the sentences on the search, or nothing without one."""
    results = data.results
    config = results.manifest.plan.get("search")
    if not results.search or not config:
        return
    yield describe_search(results, results.search)
    if space := config["space"]:
        ranges = (
            f"{_format_setting_name(key)} ({_describe_domain(each)})" for key, each in space.items()
        )
        yield f"The search varied {join_words(ranges)}, and the values above are its winners'."
        if config["prune"]:
            yield (
                "A trial could be stopped early if it scored below the median of four or more "
                "others at the same epoch, or below their lower quartile in an earlier stage."
            )
    if results.manifest.fold_count:
        yield "The search used only the training and validation splits of the first fold."


def _format_setting_name(key: str) -> str:
    """Name a key of `search.space`, such as `multiclass.loss_weights.binary`."""
    section, name, *entry = key.split(".", 2)
    if entry:
        noun = _ENTRY_NOUNS[name].format(*entry)
    else:
        noun = _SETTING_NOUNS.get(name, name.replace("_", " "))
    return f"the {noun}" if section in _SHARED_SECTIONS else f"the {noun} in the {section} stage"


def _describe_domain(domain: Any) -> str:
    if not isinstance(domain, Mapping):
        # A plug-in's reference has a path, which does not belong in a report.
        return " or ".join(format_value(map_references(each, get_part_name)) for each in domain)
    text = f"{domain['low']:g} to {domain['high']:g}"
    if domain["log"]:
        return f"{text}, on a logarithmic scale"
    return f"{text}, in steps of {domain['step']:g}" if domain["step"] else text

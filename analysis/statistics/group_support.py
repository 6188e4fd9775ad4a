"""Counts the groups behind a metric: a macro average is only as certain as its rarest class."""

from collections.abc import Iterator

import numpy as np

from ...trainables.evaluation.predictions import Predictions
from ...trainables.metrics import METRICS, SampleOutputs
from ...trainables.metrics.classes import encode_true_classes, find_labelled_samples
from ...trainables.metrics.overlap import PRESENT_OUTPUT
from .population import GroupSupport

type _Stratum = tuple[str, np.ndarray]
"""A description, and the [N] bool mask of its samples."""

_CLASS_AVERAGE_PREFIXES = ("macro_", "balanced_")


def count_group_support(predictions: Predictions, metric: str) -> GroupSupport:
    """Return the group counts of `<task>.<metric>`, which are equal for all runs on a split.

    A metric depends on the samples without which it is undefined, and an average over classes on
    each class. A user's function of labels may be such an average.
    """
    task_name, _, name = metric.partition(".")
    outputs = predictions.outputs[task_name]
    group_names, group_indices = np.unique(predictions.groups, return_inverse=True)
    required = list(_iter_class_strata(outputs))
    if name.partition(".")[0] in METRICS:
        candidates = required + list(_iter_other_strata(outputs))
        if not name.startswith(_CLASS_AVERAGE_PREFIXES):
            required = []
        required += _select_defining_strata(predictions, metric, candidates)
    support = GroupSupport(len(group_names), len(group_names))
    for description, mask in required:
        count = len(np.unique(group_indices[mask]))
        if 0 < count < support.class_count:
            support = GroupSupport(len(group_names), count, description)
    return support


def _select_defining_strata(
    predictions: Predictions, metric: str, strata: list[_Stratum]
) -> list[_Stratum]:
    """Return the strata without which `metric` is undefined."""
    strata = [(description, mask) for description, mask in strata if not mask.all()]
    if not strata:
        return []
    weights = np.array([~mask for _, mask in strata], float)
    values = predictions.compute_metric_draws(metric, weights)
    return [stratum for stratum, value in zip(strata, values, strict=True) if np.isnan(value)]


def _iter_class_strata(outputs: SampleOutputs) -> Iterator[_Stratum]:
    if "labels" in outputs.arrays:
        for class_name, mask in zip(outputs.classes, encode_true_classes(outputs).T, strict=True):
            yield f"the class {class_name}", mask > 0


def _iter_other_strata(outputs: SampleOutputs) -> Iterator[_Stratum]:
    if PRESENT_OUTPUT in outputs.arrays:
        for class_name, mask in zip(outputs.classes, outputs.arrays[PRESENT_OUTPUT].T, strict=True):
            yield f"the class {class_name}", mask == 1
    if "labels" in outputs.arrays:
        is_labelled = find_labelled_samples(outputs)
        yield "the labelled images", is_labelled
        for description, mask in _iter_class_strata(outputs):
            yield f"the images without {description}", is_labelled & ~mask
    for values in outputs.arrays.values():
        if values.ndim == 1:
            yield "the images on which it is defined", np.isfinite(values)

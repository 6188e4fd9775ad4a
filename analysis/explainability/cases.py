"""Which samples an explanation shows, and for which class each one's Grad-CAM is."""

from typing import NamedTuple

import numpy as np

from ...data.dataset_split import DatasetSplit
from ...data.schema import interleave_classes
from ...trainables.metrics import SampleOutputs
from ...trainables.metrics.classes import encode_predicted_classes, encode_true_classes

CASE_COUNT = 6
"""The number of cases, and of errors, that fit one figure."""
_MAX_FINDING_CASES = 36


class Cases(NamedTuple):
    """A sample and a class for each case. A sample repeats for each of its findings."""

    sample_indices: list[int]
    class_indices: list[int]


def choose_cases(split: DatasetSplit, target: str) -> Cases:
    """Return true classes of seeded samples, those with masks first, regardless of any model."""
    samples = sorted(interleave_classes(split.samples), key=lambda sample: not sample.masks)
    indices = {sample.image: index for index, sample in enumerate(split.samples)}
    order = [indices[sample.image] for sample in samples]
    labels = split.get_labels(target)
    if labels.ndim == 1:
        return Cases(order[:CASE_COUNT], labels[order[:CASE_COUNT]].tolist())
    chosen = _cover_findings(labels, order)
    rows, findings = (each[:_MAX_FINDING_CASES].tolist() for each in np.nonzero(labels[chosen]))
    return Cases([chosen[row] for row in rows], findings)


def list_errors(outputs: SampleOutputs) -> list[tuple[int, int, float]]:
    """Return the sample, the predicted class or wrong finding, and the confidence of each error.

    The most confident is first.
    """
    probabilities = outputs.probabilities
    is_wrong = encode_predicted_classes(outputs) != encode_true_classes(outputs)
    if outputs.labels.ndim == 1:
        samples = np.flatnonzero(is_wrong.any(1))
        classes = probabilities[samples].argmax(1)
        confidences = probabilities[samples, classes]
    else:
        samples, classes = np.nonzero(is_wrong)
        confidences = np.abs(probabilities - outputs.labels)[samples, classes]
    errors = zip(samples.tolist(), classes.tolist(), confidences.tolist(), strict=True)
    return sorted(errors, key=lambda error: -error[2])


def find_confident_errors(outputs: SampleOutputs) -> Cases:
    """Return the first `CASE_COUNT` of `list_errors`."""
    errors = list_errors(outputs)[:CASE_COUNT]
    return Cases([sample for sample, _, _ in errors], [index for _, index, _ in errors])


def _cover_findings(labels: np.ndarray, order: list[int]) -> list[int]:
    """Return the first samples of `order` that add a finding, and more up to `CASE_COUNT` cases."""
    chosen: list[int] = []
    for index in order:
        if (labels[index] & ~labels[chosen].any(0)).any():
            chosen.append(index)
    for index in order:
        if labels[chosen].sum() >= CASE_COUNT:
            break
        if index not in chosen and labels[index].any():
            chosen.append(index)
    return chosen

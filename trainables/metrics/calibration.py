"""The Brier score, and the expected calibration error with the bins behind it."""

from typing import NamedTuple

import numpy as np

from .base import COEFFICIENT, Metric, SampleOutputs
from .classes import (
    LABEL_TYPES,
    average_labelled_samples,
    encode_true_classes,
    find_labelled_samples,
)

BIN_COUNT = 15
# MONAI's edges: a bin includes its upper edge, also after float32 has rounded a probability up.
_INNER_EDGES = np.linspace(0, 1 + np.finfo(np.float32).eps, BIN_COUNT + 1, dtype=np.float32)[1:-1]


class ReliabilityBins(NamedTuple):
    """[BIN_COUNT] each, for equal-width bins of probability. An empty bin's means are NaN."""

    counts: np.ndarray
    mean_probabilities: np.ndarray
    observed_frequencies: np.ndarray


def compute_reliability_bins(outputs: SampleOutputs) -> ReliabilityBins:
    """Return the bins of `ece` over the labelled samples.

    They hold the second class's probability for two classes, the predicted class's for more, and
    that of every pair of an image and a finding for a label set.
    """
    probabilities, outcomes = _select_forecasts(outputs)
    is_labelled = find_labelled_samples(outputs)
    counts, probability_sums, outcome_sums = (
        _sum_by_bin(probabilities, values)[is_labelled].sum(0)
        for values in (np.ones_like(outcomes), probabilities, outcomes)
    )
    with np.errstate(invalid="ignore"):
        return ReliabilityBins(counts.astype(int), probability_sums / counts, outcome_sums / counts)


def _select_forecasts(outputs: SampleOutputs) -> tuple[np.ndarray, np.ndarray]:
    """Return [N, forecasts] probabilities, and 1 where the forecast event occurred."""
    probabilities = outputs.probabilities
    outcomes = encode_true_classes(outputs)
    if outputs.labels.ndim == 2:
        return probabilities, outcomes
    if len(outputs.classes) == 2:
        return probabilities[:, 1:], outcomes[:, 1:]
    predicted = probabilities.argmax(1, keepdims=True)
    return probabilities.max(1, keepdims=True), np.take_along_axis(outcomes, predicted, 1)


def _sum_by_bin(probabilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return [N, BIN_COUNT]: each sample's sum of `values` in the bins of its `probabilities`."""
    sums = np.zeros((len(values), BIN_COUNT))
    bins = np.searchsorted(_INNER_EDGES, probabilities)
    np.add.at(sums, (np.arange(len(values))[:, None], bins), values.astype(float))
    return sums


def _compute_ece(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    probabilities, outcomes = _select_forecasts(outputs)
    errors = _sum_by_bin(probabilities, probabilities - outcomes) / outcomes.shape[1]
    return np.abs(average_labelled_samples(errors, outputs, weights)).sum(1)


def _compute_brier(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    """As in scikit-learn, the squared errors of three classes or more are summed, not averaged."""
    errors = (outputs.probabilities - encode_true_classes(outputs)) ** 2
    is_summed = outputs.labels.ndim == 1 and len(outputs.classes) > 2
    sample_errors = errors.sum(1) if is_summed else errors.mean(1)
    return average_labelled_samples(sample_errors, outputs, weights)


BRIER = Metric(
    _compute_brier,
    "Brier score",
    LABEL_TYPES,
    higher_is_better=False,
    unit=COEFFICIENT,
    bounds=(0, 2),
)
ECE = Metric(_compute_ece, "ECE", LABEL_TYPES, higher_is_better=False)

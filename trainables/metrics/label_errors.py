"""Metrics of each image's label set as a whole."""

import numpy as np

from ...data.targets import TargetType
from .base import Metric, SampleOutputs
from .classes import average_labelled_samples, encode_predicted_classes, encode_true_classes


def _find_errors(outputs: SampleOutputs) -> np.ndarray:
    """Return [N, classes] bool: the false positives and the false negatives."""
    return encode_predicted_classes(outputs) != encode_true_classes(outputs)


def _compute_subset_accuracy(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    return average_labelled_samples(~_find_errors(outputs).any(1), outputs, weights)


def _compute_hamming_loss(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    return average_labelled_samples(_find_errors(outputs).mean(1), outputs, weights)


_LABEL_SET = (TargetType.LABEL_SET,)
SUBSET_ACCURACY = Metric(_compute_subset_accuracy, "subset accuracy", _LABEL_SET)
HAMMING_LOSS = Metric(_compute_hamming_loss, "Hamming loss", _LABEL_SET, higher_is_better=False)

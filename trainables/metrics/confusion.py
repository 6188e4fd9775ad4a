"""Metrics of the predicted classes. Macro averages take the classes that the split contains."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...data.targets import BINARY_CLASSES, TargetType
from .base import COEFFICIENT, Metric, SampleOutputs
from .classes import (
    LABEL_TYPES,
    average_classes,
    average_labelled_samples,
    describe_absent_class,
    describe_no_class,
    describe_single_class,
    encode_predicted_classes,
    encode_true_classes,
    find_labelled_samples,
)

_EPSILON = 1e-12
_CLASS_LABEL = (TargetType.CLASS_LABEL,)
_LABEL_SET = (TargetType.LABEL_SET,)


class ClassCounts(NamedTuple):
    """[draws, classes] each. The scores are NaN for a class without support."""

    true_positives: np.ndarray
    support: np.ndarray
    predicted: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        """0 for a class that is never predicted."""
        return self._divide_counts(self.true_positives, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        return self._divide_counts(self.true_positives, self.support)

    @property
    def f1(self) -> np.ndarray:
        return self._divide_counts(2 * self.true_positives, self.support + self.predicted)

    def _divide_counts(self, numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
        return np.where(self.support > 0, numerator / np.maximum(denominator, _EPSILON), np.nan)


def count_classes(outputs: SampleOutputs, weights: np.ndarray) -> ClassCounts:
    """Return each class's counts for each row of [draws, N] sample weights."""
    true = encode_true_classes(outputs)
    predicted = encode_predicted_classes(outputs)
    return ClassCounts(*np.hsplit(weights @ np.hstack([true * predicted, true, predicted]), 3))


def compute_confusion_matrix(outputs: SampleOutputs) -> np.ndarray:
    """Return the [true class, predicted class] counts of the labelled samples."""
    matrix = np.zeros((len(outputs.classes), len(outputs.classes)))
    is_labelled = outputs.labels >= 0
    np.add.at(
        matrix, (outputs.labels[is_labelled], outputs.probabilities[is_labelled].argmax(1)), 1
    )
    return matrix


def _compute_accuracy(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    is_correct = outputs.probabilities.argmax(1) == outputs.labels
    return average_labelled_samples(is_correct, outputs, weights)


def _compute_macro_specificity(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    counts = count_classes(outputs, weights)
    negatives = (weights @ find_labelled_samples(outputs))[:, None] - counts.support
    specificities = 1 - (counts.predicted - counts.true_positives) / negatives
    return average_classes(specificities, (counts.support > 0) & (negatives > 0))


def _compute_mcc(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    """0 if one class is always predicted, and NaN if only one class is true."""
    counts = count_classes(outputs, weights)
    total = counts.support.sum(1)
    covariance = counts.true_positives.sum(1) * total - (counts.support * counts.predicted).sum(1)
    true_variance = total**2 - (counts.support**2).sum(1)
    predicted_variance = total**2 - (counts.predicted**2).sum(1)
    scale = np.sqrt(np.maximum(true_variance * predicted_variance, _EPSILON))
    return np.where(true_variance > 0, covariance / scale, np.nan)


def _create_class_scores(
    score_name: str, display_name: str, target_types: tuple[TargetType, ...]
) -> Metric:
    return Metric(
        lambda outputs, weights: getattr(count_classes(outputs, weights), score_name),
        display_name,
        target_types,
        is_per_class=True,
    )


def _create_macro_average(
    score_name: str, display_name: str, target_types: tuple[TargetType, ...] = LABEL_TYPES
) -> Metric:
    def compute_average(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
        counts = count_classes(outputs, weights)
        return average_classes(getattr(counts, score_name), counts.support > 0)

    return Metric(compute_average, display_name, target_types, describe_undefined=describe_no_class)


def _create_micro_average(score_name: str, display_name: str) -> Metric:
    def compute_average(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
        totals = ClassCounts(*(counts.sum(1) for counts in count_classes(outputs, weights)))
        return getattr(totals, score_name)

    return Metric(compute_average, display_name, _LABEL_SET, describe_undefined=describe_no_class)


def _create_binary_recall(class_name: str, display_name: str) -> Metric:
    index = BINARY_CLASSES.index(class_name)
    return Metric(
        lambda outputs, weights: count_classes(outputs, weights).recall[:, index],
        display_name,
        _CLASS_LABEL,
        required_classes=BINARY_CLASSES,
        describe_undefined=partial(describe_absent_class, class_name=class_name),
    )


ACCURACY = Metric(_compute_accuracy, "accuracy", _CLASS_LABEL)
BALANCED_ACCURACY = _create_macro_average("recall", "balanced accuracy", _CLASS_LABEL)
MACRO_PRECISION = _create_macro_average("precision", "macro precision")
MACRO_RECALL = _create_macro_average("recall", "macro sensitivity")
MACRO_F1 = _create_macro_average("f1", "macro F1")
MACRO_SPECIFICITY = Metric(
    _compute_macro_specificity,
    "macro specificity",
    LABEL_TYPES,
    describe_undefined=describe_single_class,
)
MCC = Metric(
    _compute_mcc,
    "MCC",
    _CLASS_LABEL,
    unit=COEFFICIENT,
    bounds=(-1, 1),
    describe_undefined=describe_single_class,
)
MICRO_PRECISION = _create_micro_average("precision", "micro precision")
MICRO_RECALL = _create_micro_average("recall", "micro sensitivity")
MICRO_F1 = _create_micro_average("f1", "micro F1")
SENSITIVITY = _create_binary_recall("positive", "sensitivity")
SPECIFICITY = _create_binary_recall("negative", "specificity")
PRECISION = _create_class_scores("precision", "precision", _LABEL_SET)
RECALL = _create_class_scores("recall", "sensitivity", LABEL_TYPES)
F1 = _create_class_scores("f1", "F1", _LABEL_SET)

"""Sensitivity and specificity at the threshold that gives 95% specificity on validation data."""

from functools import partial

import numpy as np

from ...data.targets import BINARY_CLASSES, BINARY_LABEL, TargetType
from .base import Metric, SampleOutputs, compute_sample_mean
from .classes import describe_absent_class

THRESHOLD_OUTPUT = "threshold"
"""[N], all equal. A sample is predicted positive if its probability is above it."""

_SPECIFICITY_PERCENT = 95


def select_threshold(validation_outputs: SampleOutputs) -> np.float32 | None:
    """Return the lowest threshold with at least 95% specificity, or `None` without negatives."""
    negative_scores = validation_outputs.probabilities[validation_outputs.labels == 0, 1]
    if not len(negative_scores):
        return None
    return np.float32(np.percentile(negative_scores, _SPECIFICITY_PERCENT, method="inverted_cdf"))


def _create_metric(class_name: str, display_name: str) -> Metric:
    label = BINARY_CLASSES.index(class_name)

    def compute_recall(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
        predicted = outputs.probabilities[:, 1] > outputs.arrays[THRESHOLD_OUTPUT]
        is_correct = np.where(outputs.labels == label, predicted == label, np.nan)
        return compute_sample_mean(is_correct, weights)

    return Metric(
        compute_recall,
        f"{display_name} at {_SPECIFICITY_PERCENT}% validation specificity",
        (TargetType.CLASS_LABEL,),
        required_target=BINARY_LABEL,
        diagnostic_output=THRESHOLD_OUTPUT,
        describe_undefined=partial(describe_absent_class, class_name=class_name),
    )


SENSITIVITY = _create_metric("positive", "sensitivity")
SPECIFICITY = _create_metric("negative", "specificity")

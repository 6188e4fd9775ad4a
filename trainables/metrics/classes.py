"""What metrics of class labels and label sets share: indicator matrices, and absent classes."""

import numpy as np

from ...data.common.formatting import format_list
from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType, get_target_type
from .base import SampleOutputs

LABEL_TYPES = (TargetType.CLASS_LABEL, TargetType.LABEL_SET)
LABEL_SET_THRESHOLD = 0.5
"""A class of a label set is predicted if its probability is above this."""


def encode_one_hot(indices: np.ndarray, class_count: int) -> np.ndarray:
    """Return [N, classes], with a row of zeros for an index of -1."""
    return (indices[:, None] == np.arange(class_count)).astype(float)


def find_labelled_samples(outputs: SampleOutputs) -> np.ndarray:
    """Return [N] bool: whether each sample is annotated."""
    labels = outputs.labels
    return (labels if labels.ndim == 1 else labels[:, 0]) >= 0


def encode_true_classes(outputs: SampleOutputs) -> np.ndarray:
    """Return [N, classes] of 0 and 1, with a row of zeros for an unlabelled sample."""
    if outputs.labels.ndim == 1:
        return encode_one_hot(outputs.labels, len(outputs.classes))
    return (outputs.labels > 0).astype(float)


def encode_predicted_classes(outputs: SampleOutputs) -> np.ndarray:
    """Return [N, classes] of 0 and 1, with a row of zeros for an unlabelled sample."""
    if outputs.labels.ndim == 1:
        predicted = encode_one_hot(outputs.probabilities.argmax(1), len(outputs.classes))
    else:
        predicted = (outputs.probabilities > LABEL_SET_THRESHOLD).astype(float)
    return predicted * find_labelled_samples(outputs)[:, None]


def compute_support(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    """Return [draws, classes]: the total weight of each true class."""
    return weights @ encode_true_classes(outputs)


def average_labelled_samples(
    values: np.ndarray, outputs: SampleOutputs, weights: np.ndarray
) -> np.ndarray:
    """Return [draws, ...] weighted means of [N, ...] `values` over the labelled samples."""
    is_labelled = find_labelled_samples(outputs).reshape(-1, *[1] * (values.ndim - 1))
    return weights @ (values * is_labelled) / (weights @ is_labelled)


def average_classes(scores: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """Return [draws] means of [draws, classes] scores. A class of weight 0 may score NaN."""
    return np.where(class_weights > 0, scores * class_weights, 0).sum(1) / class_weights.sum(1)


def describe_absent_class(split: DatasetSplit, target: str, class_name: str) -> str | None:
    if class_name in split.list_present_classes(target):
        return None
    return f"has no image of the class {class_name}"


def describe_no_class(split: DatasetSplit, target: str) -> str | None:
    return None if split.list_present_classes(target) else "has no image of any class"


def describe_single_class(split: DatasetSplit, target: str) -> str | None:
    """Return what `split` lacks, unless some class has both positive and negative samples."""
    if get_target_type(target) == TargetType.LABEL_SET:
        labels = split.get_labels(target)[split.get_valid(target)]
        if (labels.any(0) & ~labels.all(0)).any():
            return None
        return "has the same findings in every image"
    present_classes = split.list_present_classes(target)
    if len(present_classes) >= 2:
        return None
    return f"has only the class {format_list(present_classes)}"

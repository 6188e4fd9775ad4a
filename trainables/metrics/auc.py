"""The one-against-rest area under the ROC curve, for each class and averaged."""

import numpy as np

from .base import Metric, SampleOutputs
from .classes import (
    LABEL_TYPES,
    average_classes,
    compute_support,
    describe_single_class,
    encode_true_classes,
)
from .ranking import RankCounts, score_class_rankings


def _compute_auc(counts: RankCounts) -> np.ndarray:
    pair_count = counts.positives.sum(0) * counts.negative_total
    discordant_count = np.einsum("td,td->d", counts.positives, counts.negatives_above)
    return (pair_count - discordant_count) / pair_count


def compute_class_aucs(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    """Return [draws, classes]: the probability that a positive outranks a negative, ties half."""
    if not _has_mirrored_classes(outputs):
        return score_class_rankings(outputs, weights, _compute_auc, tie_share=0.5)
    # Both classes have the same area, and the rarer one's is the faster to compute.
    rare_class = int(encode_true_classes(outputs).sum(0).argmin())
    return score_class_rankings(outputs, weights, _compute_auc, 0.5, [rare_class]).repeat(2, axis=1)


def _has_mirrored_classes(outputs: SampleOutputs) -> bool:
    """Two classes rank the samples in reverse, unless float32 rounds only one's scores to ties."""
    if outputs.labels.ndim != 1 or len(outputs.classes) != 2:
        return False
    steps = np.sign(np.diff(outputs.probabilities[outputs.probabilities[:, 0].argsort()], axis=0))
    return np.array_equal(steps[:, 0], -steps[:, 1])


def _compute_macro_auc(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    areas = compute_class_aucs(outputs, weights)
    return average_classes(areas, np.isfinite(areas))


def _compute_weighted_auc(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    areas = compute_class_aucs(outputs, weights)
    return average_classes(areas, compute_support(outputs, weights) * np.isfinite(areas))


MACRO_AUC = Metric(_compute_macro_auc, "AUC", LABEL_TYPES, describe_undefined=describe_single_class)
WEIGHTED_AUC = Metric(
    _compute_weighted_auc, "weighted AUC", LABEL_TYPES, describe_undefined=describe_single_class
)
AUC = Metric(compute_class_aucs, "AUC", LABEL_TYPES, is_per_class=True)

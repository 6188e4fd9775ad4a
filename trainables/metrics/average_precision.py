"""One-against-rest average precision, without interpolation, for each class and averaged."""

import numpy as np

from .base import Metric, SampleOutputs
from .classes import LABEL_TYPES, average_classes, describe_no_class
from .ranking import RankCounts, score_class_rankings

_EPSILON = 1e-12


def _compute_ap(counts: RankCounts) -> np.ndarray:
    """Return the mean of the precision at each positive sample's score."""
    true_positives = counts.positives.cumsum(0)
    precisions = true_positives / np.maximum(true_positives + counts.negatives_above, _EPSILON)
    return np.einsum("td,td->d", counts.positives, precisions) / counts.positives.sum(0)


def _compute_class_aps(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    return score_class_rankings(outputs, weights, _compute_ap, tie_share=1)


def _compute_macro_ap(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    averages = _compute_class_aps(outputs, weights)
    return average_classes(averages, np.isfinite(averages))


MACRO_AP = Metric(_compute_macro_ap, "macro AP", LABEL_TYPES, describe_undefined=describe_no_class)
AP = Metric(_compute_class_aps, "AP", LABEL_TYPES, is_per_class=True)

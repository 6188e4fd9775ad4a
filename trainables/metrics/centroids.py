"""Distances between the classes' mean pooled features."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from ...data.targets import TargetType
from .base import FEATURE_DISTANCE, Metric, SampleOutputs
from .classes import describe_single_class

FEATURES_OUTPUT = "features"
"""[N, channels], pooled over the last feature map. It is not stored."""


def compute_centroid_distances(
    features: np.ndarray, labels: np.ndarray
) -> dict[tuple[int, int], float]:
    """Return the Euclidean distance between the mean features of each pair of present classes."""
    present = np.unique(labels[labels >= 0]).tolist()
    centroids = {label: features[labels == label].mean(0, dtype=float) for label in present}
    return {(a, b): math.dist(centroids[a], centroids[b]) for a, b in combinations(present, 2)}


def _create_metric(aggregate: Callable[[list[float]], float], display_name: str) -> Metric:
    def compute_aggregate(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
        values = []
        for draw_counts in weights.astype(int):
            features = outputs.arrays[FEATURES_OUTPUT].repeat(draw_counts, axis=0)
            distances = compute_centroid_distances(features, outputs.labels.repeat(draw_counts))
            values.append(aggregate(list(distances.values())) if distances else np.nan)
        return np.array(values)

    return Metric(
        compute_aggregate,
        display_name,
        (TargetType.CLASS_LABEL,),
        unit=FEATURE_DISTANCE,
        bounds=(0, math.inf),
        diagnostic_output=FEATURES_OUTPUT,
        is_explanatory=True,
        describe_undefined=describe_single_class,
    )


CENTROID_MEAN_DISTANCE = _create_metric(np.mean, "mean centroid distance")
CENTROID_MIN_DISTANCE = _create_metric(np.min, "minimum centroid distance")

"""Weighted ROC counts under many draws at once, which AUC and average precision share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .base import SampleOutputs
from .classes import encode_true_classes, find_labelled_samples

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_CHUNK_WEIGHTS = 2**18


class RankCounts(NamedTuple):
    """[T, draws] sums of weights, at the T distinct scores of a class's positives, descending."""

    positives: np.ndarray
    """The positives with exactly this score."""
    negatives_above: np.ndarray
    """The negatives with a higher score, and `tie_share` of those with this score."""
    negative_total: np.ndarray
    """[draws]."""


def score_class_rankings(
    outputs: SampleOutputs,
    weights: np.ndarray,
    compute_score: Callable[[RankCounts], np.ndarray],
    tie_share: float,
    class_indices: list[int] | slice = slice(None),
) -> np.ndarray:
    """Return [draws, classes]: `compute_score` of each class against the rest."""
    is_labelled = find_labelled_samples(outputs)
    true_classes = encode_true_classes(outputs).T[class_indices] > 0
    columns = zip(outputs.probabilities.T[class_indices], true_classes, strict=True)
    matrices = [
        _build_bin_matrix(scores, is_true, is_labelled & ~is_true, tie_share)
        for scores, is_true in columns
    ]
    class_scores = np.empty((len(weights), len(matrices)))
    chunk_size = max(_MAX_CHUNK_WEIGHTS // weights.shape[1], 1)
    for start in range(0, len(weights), chunk_size):
        draws = slice(start, start + chunk_size)
        sample_weights = np.ascontiguousarray(weights[draws].T, float)
        for index, matrix in enumerate(matrices):
            sums = matrix @ sample_weights
            positives, negatives = np.split(sums, [len(sums) // 2])
            np.cumsum(negatives, axis=0, out=negatives)
            counts = RankCounts(positives, negatives[:-1], negatives[-1])
            class_scores[draws, index] = compute_score(counts)
    return class_scores


def _build_bin_matrix(
    scores: np.ndarray, is_positive: np.ndarray, is_negative: np.ndarray, tie_share: float
) -> "csr_array":
    """Return a sparse [2T + 1, N] matrix that sums weights between consecutive positive scores.

    The first T rows sum the positives and the others the negatives, so that a draw costs one pass
    over the samples and no sort.
    """
    from scipy.sparse import csr_array  # commands that only print scores do not need it

    thresholds = np.unique(-scores[is_positive])
    tie_starts = np.searchsorted(thresholds, -scores, "left")
    tie_ends = np.searchsorted(thresholds, -scores, "right")
    offset = len(thresholds)
    rows = np.concatenate([tie_starts + offset * is_negative, tie_ends + offset])
    shares = np.concatenate([is_positive + tie_share * is_negative, (1 - tie_share) * is_negative])
    samples = np.tile(np.arange(len(scores)), 2)
    matrix = csr_array((shares, (rows, samples)), shape=(2 * offset + 1, len(scores)))
    matrix.eliminate_zeros()
    return matrix

"""The exact Wilcoxon signed-rank test and the Hodges-Lehmann estimator, on paired differences.

scipy's test is not exact with ties, and accuracies on one test set tie often.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..config import Side

_SIGNIFICANT_DIGITS = 10
_FLOAT32_EPSILON = 2.0**-23


class SignedRankResult(NamedTuple):
    """The sum of the positive ranks, and the exact p-value."""

    w_plus: float
    p: float


class Effect(NamedTuple):
    """A Hodges-Lehmann estimate and its confidence interval."""

    estimate: float
    low: float
    high: float
    level: float
    """A lower bound on the interval's confidence level, as ties can only raise it."""


def compute_paired_differences(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Return `a - b`, rounded so that floating-point error preserves ties and zeros."""
    a = np.asarray(a, float)
    b = np.asarray(b, float)
    scale = max(np.abs(a).max(initial=0), np.abs(b).max(initial=0)) or 1.0
    differences = np.round(a - b, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(scale)))
    return remove_float_noise(differences, np.maximum(np.abs(a), np.abs(b)))


def remove_float_noise(differences: ArrayLike, scale: ArrayLike) -> np.ndarray:
    """Zero the differences that are below float32's resolution for scores of `scale`."""
    differences = np.asarray(differences, float)
    return np.where(np.abs(differences) <= _FLOAT32_EPSILON * np.asarray(scale), 0.0, differences)


def compute_signed_ranks(differences: ArrayLike) -> np.ndarray:
    """Return the signed midranks of the magnitudes. Zeros are ranked, then set to 0 (Pratt)."""
    differences = np.asarray(differences, float)
    _, inverse, tie_counts = np.unique(np.abs(differences), return_inverse=True, return_counts=True)
    midranks = np.cumsum(tie_counts) - (tie_counts - 1) / 2
    return np.sign(differences) * midranks[inverse]


def signed_rank_test(differences: ArrayLike, side: Side = "two-sided") -> SignedRankResult:
    """Return the sum of positive ranks and the exact p-value for the alternative `side`."""
    doubled_ranks = (2 * compute_signed_ranks(differences)).astype(int)  # midranks may end in .5
    statistic = doubled_ranks[doubled_ranks > 0].sum()
    probabilities = _compute_null_distribution(np.abs(doubled_ranks))
    p_greater = probabilities[statistic:].sum()
    p_less = probabilities[: statistic + 1].sum()
    p_values = {"greater": p_greater, "less": p_less, "two-sided": 2 * min(p_greater, p_less)}
    return SignedRankResult(float(statistic / 2), min(1.0, float(p_values[side])))


def compute_walsh_averages(differences: np.ndarray) -> np.ndarray:
    """Map [..., n] to [..., n(n+1)/2]: the mean of values i and j for all i <= j."""
    first_indices, second_indices = np.triu_indices(differences.shape[-1])
    return (differences[..., first_indices] + differences[..., second_indices]) / 2


def hodges_lehmann(differences: ArrayLike, level: float = 0.95) -> Effect:
    """Return the median Walsh average and the narrowest interval of at least `level`.

    With too few differences to reach `level`, the interval is the widest possible one.
    """
    differences = np.asarray(differences, float)
    averages = np.sort(compute_walsh_averages(differences))
    cdf = np.cumsum(_compute_null_distribution(range(1, len(differences) + 1)))
    trim_count = max(int(np.searchsorted(cdf, (1 - level) / 2 + 1e-12)) - 1, 0)
    return Effect(
        estimate=float(np.median(averages)),
        low=float(averages[trim_count]),
        high=float(averages[-1 - trim_count]),
        level=float(1 - 2 * cdf[trim_count]),
    )


def _compute_null_distribution(ranks: Iterable[int]) -> np.ndarray:
    """Return the probability of each rank sum, if every rank is included with probability 1/2."""
    probabilities = np.ones(1)
    for rank in sorted(ranks):
        convolved = np.zeros(len(probabilities) + rank)
        convolved[: len(probabilities)] = probabilities
        convolved[rank:] += probabilities
        probabilities = convolved / 2
    return probabilities

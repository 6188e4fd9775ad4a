"""A group sequential signed-rank test, by exact sign-flip alpha spending.

Under the null hypothesis, all sign patterns on the observed magnitudes are equally likely. Each
interim analysis rejects the most extreme of the remaining patterns, up to the cumulative alpha.
This is valid with ties and zeros, and depends only on the seeds in their planned order.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..config import Side
from .wilcoxon import compute_signed_ranks

_MAX_EXACT_SEEDS = 22
# In a longer design, the signs of these first seeds are enumerated and the others are sampled.
_MONTE_CARLO_ENUMERATED_SEEDS = 17
# A fraction of the maximum seed count, and the standardized rank sum below which the test stops.
_FUTILITY_BOUNDARIES = ((0.5, 0.25), (0.75, 0.67))


class SequentialDesign(NamedTuple):
    """`seeds` are added in order, with an interim analysis after each from `min_seeds` on."""

    seeds: Sequence[Hashable]
    min_seeds: int


class Decision(NamedTuple):
    """When and why a sequential test stopped."""

    seeds: int
    """The seed count at which the test stopped."""
    outcome: Literal["greater", "less", "futile", "exhausted"]


def decide(
    differences: ArrayLike,
    least: int,
    most: int,
    alpha: float = 0.05,
    side: Side = "two-sided",
    futility: bool = True,
) -> Decision | None:
    """Return the sequential test's decision, or `None` if it needs another seed.

    `differences` are in the planned order of the seeds. `least` and `most` are the minimum and
    the maximum seed count. With `futility`, the test also stops when a rejection is unlikely.
    """
    differences = np.asarray(differences, float)[:most]
    for seed_count, critical_value in iter_critical_values(differences, least, most, alpha, side):
        ranks = compute_signed_ranks(differences[:seed_count])
        statistic = float(_compute_statistic(ranks.sum(), side))
        if statistic >= critical_value:
            return Decision(seed_count, "greater" if ranks.sum() > 0 else "less")
        if futility and _is_futile(statistic, ranks, most):
            return Decision(seed_count, "futile")
    return Decision(most, "exhausted") if len(differences) == most else None


def iter_critical_values(
    differences: np.ndarray, min_seeds: int, max_seeds: int, alpha: float, side: Side
) -> Iterator[tuple[int, float]]:
    """Yield each interim analysis's seed count, and the smallest signed-rank sum that rejects."""
    is_exact = max_seeds <= _MAX_EXACT_SEEDS
    enumerated_count = max_seeds if is_exact else _MONTE_CARLO_ENUMERATED_SEEDS
    sampled_signs = _sample_signs(differences, enumerated_count, max_seeds)
    is_remaining = np.ones(1, bool)
    normal = NormalDist()
    for seed_count in range(min_seeds, len(differences) + 1):
        # Doubling makes the midranks integers.
        ranks = (2 * np.abs(compute_signed_ranks(differences[:seed_count]))).astype(np.int32)
        rank_sums = np.zeros(1, np.int32)
        for rank in ranks[:enumerated_count]:  # bit i of a pattern's index is the sign of seed i
            rank_sums = np.concatenate([rank_sums - rank, rank_sums + rank])
        if seed_count > enumerated_count:
            sampled_ranks = ranks[enumerated_count:].astype(np.float32)
            rank_sums += (sampled_ranks @ sampled_signs[: len(sampled_ranks)]).astype(np.int32)
        statistics = _compute_statistic(rank_sums, side).clip(0)
        is_remaining = np.tile(is_remaining, len(rank_sums) // len(is_remaining))
        # The O'Brien-Fleming spending function.
        spent_alpha = 2 * normal.cdf(normal.inv_cdf(alpha / 2) / math.sqrt(seed_count / max_seeds))
        max_rejection_count = spent_alpha * len(rank_sums) * (1 + 1e-12) - (~is_remaining).sum()
        # tail_counts[c] remaining patterns have a statistic of c or more; the last entry is 0.
        counts = np.bincount(statistics[is_remaining], minlength=ranks.sum() + 2)
        tail_counts = np.cumsum(counts[::-1])[::-1]
        critical_value = int(np.argmax(tail_counts <= max_rejection_count))
        is_remaining &= statistics < critical_value
        yield seed_count, critical_value / 2


def _is_futile(statistic: float, ranks: np.ndarray, max_seeds: int) -> bool:
    if len(ranks) == max_seeds:
        return False
    z_score = statistic / (math.sqrt((ranks**2).sum()) or 1.0)
    return any(
        len(ranks) == math.ceil(fraction * max_seeds) and z_score < boundary
        for fraction, boundary in _FUTILITY_BOUNDARIES
    )


def _compute_statistic(rank_sums: np.ndarray, side: Side) -> np.ndarray:
    """Orient signed-rank sums so that larger values favor the alternative `side`."""
    if side == "two-sided":
        return np.abs(rank_sums)
    return rank_sums if side == "greater" else -rank_sums


def _sample_signs(differences: np.ndarray, enumerated_count: int, max_seeds: int) -> np.ndarray:
    """Return [seeds after `enumerated_count`, patterns] random signs.

    The observed pattern is one of the patterns, as a valid Monte Carlo test requires.
    """
    sampled_differences = differences[enumerated_count:]
    shape = (len(sampled_differences), 2**enumerated_count)
    draws = np.random.default_rng(max_seeds).random(shape, np.float32)
    signs = np.where(draws < 0.5, np.float32(-1), np.float32(1))
    observed_index = sum(1 << bit for bit in np.flatnonzero(differences[:enumerated_count] > 0))
    signs[:, observed_index] = np.where(sampled_differences > 0, 1, -1)
    return signs

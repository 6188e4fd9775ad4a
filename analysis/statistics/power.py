"""Power analysis: the number of seeds that the signed-rank test needs."""

import math
import warnings
from bisect import bisect_left
from functools import cache
from types import ModuleType

import numpy as np

from ..config import MAX_SEEDS, Side

TARGET_POWER = 0.8
# Asymptotic relative efficiency of the signed-rank test to the t-test, for normal differences.
_RELATIVE_EFFICIENCY = 3 / math.pi
_MAX_EFFECT_SIZE = 10.0


def compute_min_seeds(
    hypothesis_count: int = 1, alpha: float = 0.05, side: Side = "two-sided"
) -> int:
    """Return the smallest seed count at which a p-value can pass Holm's correction."""
    return math.ceil(math.log2(count_tails(side) * max(hypothesis_count, 1) / alpha) - 1e-9)


def seeds_needed(effect: float, alpha: float = 0.05, side: Side = "two-sided") -> int | None:
    """Return the seed count for 80% power, or `None` if it exceeds `MAX_SEEDS`.

    `effect` is the mean of the paired differences divided by their standard deviation.
    """
    special = import_special()

    def has_target_power(seed_count: int) -> bool:
        sample_size = seed_count * _RELATIVE_EFFICIENCY
        critical_value = special.stdtrit(sample_size - 1, 1 - alpha / count_tails(side))
        beta = special.nctdtr(sample_size - 1, effect * math.sqrt(sample_size), critical_value)
        # The noncentral t distribution returns NaN far in its tail, where the power is 1.
        return math.isnan(beta) or beta <= 1 - TARGET_POWER

    min_seeds = max(compute_min_seeds(1, alpha, side), 3)
    if effect <= 0 or not has_target_power(MAX_SEEDS):
        return None
    seed_count = bisect_left(range(MAX_SEEDS), True, lo=min_seeds, key=has_target_power)
    # At `min_seeds` the exact test rejects only if all signs agree, which the t-test ignores.
    if seed_count == min_seeds and special.ndtr(effect) ** seed_count < TARGET_POWER:
        return seed_count + 1
    return seed_count


def estimate_seed_range(
    differences: np.ndarray, alpha: float, side: Side
) -> tuple[int | None, int | None]:
    """Return `seeds_needed` at the observed effect size plus and minus its standard error.

    Each bound is greater than the number of `differences`, or `None` above `MAX_SEEDS`.
    """
    seed_count = len(differences)
    mean = float(differences.mean())
    directed_mean = {"two-sided": abs(mean), "greater": mean, "less": -mean}[side]
    standard_deviation = float(differences.std(ddof=1))
    if standard_deviation:
        effect_size = min(directed_mean / standard_deviation, _MAX_EFFECT_SIZE)
    else:
        effect_size = _MAX_EFFECT_SIZE if directed_mean > 0 else 0.0
    standard_error = math.sqrt(1 / seed_count + effect_size**2 / (2 * seed_count))

    def compute_bound(effect: float) -> int | None:
        bound = seeds_needed(effect, alpha, side)
        return None if bound is None else max(bound, seed_count + 1)

    return compute_bound(effect_size + standard_error), compute_bound(effect_size - standard_error)


def count_tails(side: Side) -> int:
    """Return the number of tails that share alpha."""
    return 2 if side == "two-sided" else 1


@cache
def import_special() -> ModuleType:
    """Return `scipy.special`, whose import is slow and adds a warnings filter."""
    with warnings.catch_warnings():
        from scipy import special

    return special

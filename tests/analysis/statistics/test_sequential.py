from itertools import product

import numpy as np
import pytest

from stagesweep.analysis import compute_signed_ranks, decide, iter_critical_values


def compute_type_1_error(magnitudes, min_seeds, side):
    """Return the rejection rate over all sign patterns, which the null makes equally likely."""
    max_seeds = len(magnitudes)
    bits = np.arange(2**max_seeds)[:, None] >> np.arange(max_seeds) & 1
    signs = (1 - 2 * bits).astype(np.float32)
    is_rejected = np.zeros(2**max_seeds, bool)
    analyses = iter_critical_values(np.array(magnitudes, float), min_seeds, max_seeds, 0.05, side)
    for seed_count, critical_value in analyses:
        ranks = compute_signed_ranks(magnitudes[:seed_count]).astype(np.float32)
        rank_sums = signs[:, :seed_count] @ ranks
        statistics = np.abs(rank_sums) if side == "two-sided" else rank_sums
        is_rejected |= statistics >= critical_value
    return is_rejected.mean()


@pytest.mark.parametrize("side", ["two-sided", "greater"])
@pytest.mark.parametrize(
    "magnitudes",
    [
        list(range(1, 21)),
        np.random.default_rng(0).random(20).tolist(),
        np.random.default_rng(1).integers(0, 4, 20).tolist(),
    ],
    ids=["increasing", "random", "ties and zeros"],
)
def test_iter_critical_values_bounds_the_type_1_error_exactly(magnitudes, side):
    assert 0.04 < compute_type_1_error(magnitudes, 5, side) <= 0.05


def test_decide_bounds_the_type_1_error():
    magnitudes = np.array([3, 1, 0, 4, 1, 5, 9, 2, 6, 5])
    patterns = [magnitudes * signs for signs in product((-1, 1), repeat=10)]
    outcomes = [decide(pattern, 5, 10, futility=False).outcome for pattern in patterns]
    assert outcomes.count("greater") == outcomes.count("less")
    one_sided_rate = outcomes.count("greater") / len(patterns)
    assert 0.02 < one_sided_rate <= 0.025
    assert 2 * one_sided_rate == compute_type_1_error(magnitudes.tolist(), 5, "two-sided")


def test_decide_needs_at_most_11_of_20_seeds_for_a_large_effect():
    decisions = [decide(row, 5, 20) for row in np.random.default_rng(0).normal(1.5, 1, (600, 20))]
    assert np.mean([decision.seeds for decision in decisions]) <= 11
    assert np.mean([decision.outcome == "greater" for decision in decisions]) > 0.98


@pytest.mark.parametrize("max_seeds", [12, 30])
def test_decide_ignores_the_seeds_after_its_decision(max_seeds):
    for differences in np.random.default_rng(1).normal(0.6, 1, (8, max_seeds)):
        decision = decide(differences, 5, max_seeds)
        assert decide(differences[: decision.seeds], 5, max_seeds) == decision
        assert decide(differences[: decision.seeds - 1], 5, max_seeds) is None


def test_decide_stops_for_futility_only_if_enabled():
    differences = np.tile([1, -1], 10)
    assert decide(differences, 5, 20) == (10, "futile")
    assert decide(differences, 5, 20, futility=False) == (20, "exhausted")

"""The test and the estimator against R's results, exhaustive enumeration and scipy."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stagesweep.analysis import (
    compute_paired_differences,
    compute_signed_ranks,
    hodges_lehmann,
    signed_rank_test,
)

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())
SIDES_BY_R_NAME = {"two.sided": "two-sided", "greater": "greater", "less": "less"}


def make_differences(positive_rank_sum, count):
    """Return the ranks 1 to `count`, signed so that the positive ones have the given sum."""
    differences = []
    remainder = positive_rank_sum
    for rank in range(count, 0, -1):
        if rank <= remainder:
            differences.append(rank)
            remainder -= rank
        else:
            differences.append(-rank)
    return differences


@pytest.mark.parametrize("case", REFERENCE["tests"], ids=lambda case: case["id"])
def test_signed_rank_test_matches_reference_p_values(case):
    variants = [(case["d"], case.get("pratt", case))]
    if "drop_zeros" in case:
        variants.append(([value for value in case["d"] if value], case["drop_zeros"]))
    for differences, expected in variants:
        for r_name, side in SIDES_BY_R_NAME.items():
            result = signed_rank_test(differences, side)
            assert result == pytest.approx((expected["w_plus"], expected["p"][r_name]), abs=1e-9)


@pytest.mark.parametrize(
    "case", [case for case in REFERENCE["tests"] if "ci" in case], ids=lambda case: case["id"]
)
def test_hodges_lehmann_matches_reference_effects(case):
    differences = compute_paired_differences(case["x"], case["y"]) if "x" in case else case["d"]
    expected = (case["hodges_lehmann"], *case["ci"], case["ci_attained_level"])
    assert hodges_lehmann(differences) == pytest.approx(expected, abs=1e-9)


def test_signed_rank_test_reproduces_the_sst_papers_p_value():
    assert signed_rank_test([0.2, 0.1, 0.4, 0.3, 0.5], "greater") == (15, 0.03125)


def test_compute_paired_differences_preserves_ties_and_zeros_at_any_scale():
    for scale in (1e-9, 1, 1e9):
        a = scale * np.array([0.4, 0.3, 0.2])
        b = scale * np.array([0.3, 0.2, 0.1])
        assert compute_signed_ranks(compute_paired_differences(a, b)).tolist() == [2, 2, 2]
    assert signed_rank_test(compute_paired_differences([0.1 + 0.2] * 9, [0.3] * 9)) == (0, 1)


@pytest.mark.parametrize(("key", "side"), [("one_sided_05", "less"), ("two_sided_05", "two-sided")])
def test_signed_rank_test_matches_tabulated_critical_values(key, side):
    table = REFERENCE["critical_values"]
    for count, critical_value in zip(table["n"], table[key], strict=True):
        if critical_value >= 0:
            assert signed_rank_test(make_differences(critical_value, count), side).p <= 0.05
        assert signed_rank_test(make_differences(critical_value + 1, count), side).p > 0.05


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=10))
def test_signed_rank_test_matches_enumeration_with_ties_and_zeros(differences):
    ranks = stats.rankdata(np.abs(differences)) * (np.array(differences) != 0)
    statistic = ranks[np.array(differences) > 0].sum()
    rank_sums = np.array(list(product((0, 1), repeat=len(ranks)))) @ ranks
    p_greater = (rank_sums >= statistic).mean()
    p_less = (rank_sums <= statistic).mean()
    p_two_sided = min(1, 2 * min(p_greater, p_less))
    for side, p in {"greater": p_greater, "less": p_less, "two-sided": p_two_sided}.items():
        assert signed_rank_test(differences, side) == pytest.approx((statistic, p))


@given(st.integers(0, 10_000), st.integers(6, 40))
def test_signed_rank_test_matches_scipy_and_the_interval_inverts_it(seed, count):
    differences = np.random.default_rng(seed).normal(0.3, 1, count)
    expected_p = stats.wilcoxon(differences, method="exact").pvalue
    assert signed_rank_test(differences).p == pytest.approx(expected_p)
    effect = hodges_lehmann(differences)
    assert effect.level >= 0.95
    for bound, inward_step in ((effect.low, 1e-9), (effect.high, -1e-9)):
        assert signed_rank_test(differences - bound + inward_step).p <= 0.05
        assert signed_rank_test(differences - bound - inward_step).p > 0.05

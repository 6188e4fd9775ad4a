"""The statistics for new patients, against closed forms and in a small simulation."""

import numpy as np
import pytest
from helpers.simulated_learners import NETWORK, PIXEL_CLASSIFIER
from helpers.simulated_studies import Scenario, is_different
from scipy import stats

from stagesweep.analysis import CompareSettings, FoldDesign, compare_scores
from stagesweep.analysis.statistics.comparisons import describe_seed_shortage
from stagesweep.analysis.statistics.group_support import count_group_support
from stagesweep.analysis.statistics.population import (
    GroupSupport,
    PopulationEstimate,
    estimate_crossed,
    estimate_from_jackknife,
    estimate_over_folds,
)
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.metrics import SampleOutputs

SUPPORT = GroupSupport(100, 100)
GAINS = np.array([0.03, 0.02, 0.04, 0.01, 0.05, 0.06, 0.035, 0.025, 0.045, 0.015])


def compare_folds(gains_by_arm, fold_count=10, settings=None, **options):
    """Compare each arm, whose score is 0.5 plus its gain at each seed, with one that has 0.5."""
    seeds = range(max(map(len, gains_by_arm.values())))
    by_arm = {arm: dict(enumerate(0.5 + np.array(gains))) for arm, gains in gains_by_arm.items()}
    scores = {"m": by_arm | {"base": dict.fromkeys(seeds, 0.5)}}
    folds = FoldDesign({seed: seed % fold_count for seed in seeds}, fold_count)
    settings = CompareSettings(baseline="base", **settings or {})
    return compare_scores(scores, settings, folds=folds, **options).comparisons


def make_class_predictions(group_counts, task="multiclass", classes=("a", "b", "rare")):
    labels = np.repeat(np.arange(len(group_counts)), 2 * np.array(group_counts))
    probabilities = np.random.default_rng(0).dirichlet(np.ones(len(classes)), len(labels))
    groups = [str(index // 2) for index in range(len(labels))]
    outputs = SampleOutputs({"labels": labels, "probabilities": probabilities}, classes)
    return Predictions(groups, groups, {task: outputs})


def test_estimate_crossed_is_the_t_test_across_seeds_if_groups_do_not_vary():
    estimate = estimate_crossed(GAINS, np.tile(GAINS[:, None], 50), SUPPORT)
    expected = stats.ttest_1samp(GAINS, 0)
    assert estimate.compute_p_value() == pytest.approx(expected.pvalue)
    assert estimate.compute_interval(0.95)[1:] == pytest.approx(expected.confidence_interval())
    assert estimate.limit == "seeds"


def test_estimate_crossed_counts_the_interaction_of_seeds_and_groups_once():
    values = np.array([0.0, 2.0])
    deviations = np.array([[2.5, -2.5], [1.5, -1.5]])
    estimate = estimate_crossed(values, values[:, None] + deviations, GroupSupport(100, 9))
    seeds, groups, overlap = 1, 8, 0.25
    variance = seeds + groups - overlap
    assert estimate.standard_error**2 == pytest.approx(variance)
    assert estimate.degrees_of_freedom == pytest.approx(variance**2 / (seeds**2 + groups**2 / 8))
    assert estimate.limit == "groups"


@pytest.mark.parametrize(
    ("seed_count", "support", "undefined_count", "expected_note", "expected_limit"),
    [
        (1, SUPPORT, 0, "one seed", "seeds"),
        (5, GroupSupport(9, 9), 0, "only 9 groups", "groups"),
        (5, GroupSupport(99, 2, "the class x"), 0, "the class x, with only 2 groups", "groups"),
        (5, SUPPORT, 20, "undefined in 20%", "groups"),
    ],
)
def test_estimate_crossed_says_why_there_is_no_test(
    seed_count, support, undefined_count, expected_note, expected_limit
):
    draws = np.random.default_rng(0).random((seed_count, 100))
    draws[0, :undefined_count] = np.nan
    estimate = estimate_crossed(GAINS[:seed_count], draws, support)
    assert expected_note in estimate.note
    assert (estimate.method, estimate.limit) == (None, expected_limit)
    assert estimate.compute_interval(0.95) == (GAINS[:seed_count].mean(), None, None)


def test_estimate_crossed_omits_rare_undefined_draws():
    draws = np.random.default_rng(0).random((10, 100))
    expected = estimate_crossed(GAINS, draws[:, 1:], SUPPORT)
    draws[3, 0] = np.nan
    assert estimate_crossed(GAINS, draws, SUPPORT) == expected


def test_estimate_from_jackknife_equals_the_test_over_folds_for_a_mean():
    draws = (GAINS.sum() - GAINS)[None] / 9
    actual = estimate_from_jackknife(GAINS.mean(keepdims=True), draws, SUPPORT, 10)
    assert actual.standard_error == pytest.approx(estimate_over_folds(GAINS, 10).standard_error)


def test_compute_fraction_interval_is_wilsons_for_a_binomial_variance():
    estimate = PopulationEstimate(0.95, "crossed", (0.95 * 0.05 / 20) ** 0.5, 1e9)
    expected = stats.binomtest(19, 20).proportion_ci(method="wilson")
    assert estimate.compute_fraction_interval(0.95)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("accuracy", 53), ("mcc", 23), ("macro_f1", 3), ("recall.rare", 3), ("recall.b", 20)],
)
def test_count_group_support_finds_the_class_that_a_metric_depends_on(metric, expected):
    support = count_group_support(make_class_predictions([30, 20, 3]), f"multiclass.{metric}")
    assert support[:2] == (53, expected)


@pytest.mark.parametrize(
    ("metric", "expected"), [("sensitivity", 4), ("specificity", 30), ("mcc", 4), ("accuracy", 34)]
)
def test_count_group_support_finds_the_class_of_a_binary_metric(metric, expected):
    predictions = make_class_predictions([30, 4], "binary", ("negative", "positive"))
    assert count_group_support(predictions, f"binary.{metric}").class_count == expected


def test_count_group_support_counts_only_the_images_with_a_score():
    arrays = {"dice": np.ones(20), "dice_nonempty": np.where(np.arange(20) < 3, 1, np.nan)}
    groups = list(map(str, range(20)))
    predictions = Predictions(groups, groups, {"segmentation": SampleOutputs(arrays)})
    assert count_group_support(predictions, "segmentation.dice").class_count == 20
    assert count_group_support(predictions, "segmentation.dice_nonempty").class_count == 3


@pytest.mark.parametrize("tested_count", [10, 6])
def test_compare_scores_applies_nadeau_and_bengios_correction(tested_count):
    gains = GAINS[:tested_count]
    [comparison] = compare_folds({"new": gains})
    standard_error = gains.std(ddof=1) * (1 / tested_count + 1 / 9) ** 0.5
    distribution = stats.t(tested_count - 1, gains.mean(), standard_error)
    assert comparison.population_p == pytest.approx(2 * distribution.cdf(0))
    interval = (comparison.population_ci_low, comparison.population_ci_high)
    assert interval == pytest.approx(distribution.interval(0.95))
    assert (comparison.population_verdict, comparison.population_method) == ("better", "folds")


def test_compare_scores_averages_the_seeds_of_a_fold_for_both_tests():
    [expected] = compare_folds({"new": GAINS})
    [actual] = compare_folds({"new": [*GAINS - 0.2, *GAINS + 0.2]})
    assert (actual.n, actual.p) == (10, expected.p)
    assert actual.population_p == pytest.approx(expected.population_p)


@pytest.mark.parametrize(
    ("gains", "options", "expected"),
    [
        (-GAINS, {}, "worse"),
        (GAINS, {"lower_is_better": ["m"]}, "worse"),
        (GAINS, {"settings": {"side": "greater"}}, "better"),
        (GAINS, {"settings": {"side": "less"}}, "inconclusive"),
        (GAINS, {"settings": {"margin": 0.06}}, "equivalent"),
        (GAINS, {"settings": {"margin": 0.04}}, "better"),
        (GAINS, {"finished": False}, None),
        (GAINS - 0.03, {}, "inconclusive"),
        (GAINS[:1], {}, None),
        # Without variance: a sign test, and no interval from which equivalence could follow.
        ([0.0] * 10, {"settings": {"margin": 0.1}}, "inconclusive"),
        ([0.1] * 10, {}, "better"),
        ([0.1] * 3, {"fold_count": 3}, "inconclusive"),
    ],
)
def test_compare_scores_gives_the_population_verdict(gains, options, expected):
    [comparison] = compare_folds({"new": gains}, **options)
    assert comparison.population_verdict == expected


def test_compare_scores_counts_a_pair_without_a_population_test_in_the_correction():
    complete, incomplete = compare_folds({"complete": GAINS, "incomplete": GAINS[:9]})
    assert incomplete.population_note == "the score is missing in 1 of 10 folds"
    assert (incomplete.population_p, incomplete.population_verdict) == (None, None)
    assert complete.population_p_adjusted == pytest.approx(2 * complete.population_p)


def test_compare_scores_needs_no_more_seeds_than_folds():
    [comparison] = compare_folds({"new": GAINS[:4]}, fold_count=50)
    assert (comparison.seeds_needed_low, comparison.population_limit) == (6, None)
    [comparison] = compare_folds({"new": GAINS[:4]}, fold_count=4)
    assert (comparison.seeds_needed_low, comparison.seeds_needed_high) == (None, None)


def test_describe_seed_shortage_counts_folds_if_they_are_the_limit():
    settings = CompareSettings()
    assert "5 folds cannot show a difference" in describe_seed_shortage(20, 1, settings, 5)[0]
    assert "5 seeds cannot show a difference" in describe_seed_shortage(5, 1, settings, 10)[0]
    assert describe_seed_shortage(20, 1, settings, 6) == []


@pytest.mark.parametrize(
    ("scenario", "min_wilcoxon_count"),
    [
        (Scenario(NETWORK, ["macro_f1"], 40, 6, seed_count=6, draw_count=200), 20),
        (Scenario(PIXEL_CLASSIFIER, ["dice"], 100, 7, has_folds=True), 0),
    ],
)
def test_population_verdict_has_few_false_positives(scenario, min_wilcoxon_count):
    """A small version of `benchmarks/population.py null`."""
    rng = np.random.default_rng(0)
    training_set = scenario.draw_training_set(rng)
    [metric] = scenario.metrics
    comparisons = [scenario.run_study(rng, training_set)[metric].comparison for _ in range(100)]
    assert all(each.population_verdict for each in comparisons)
    assert sum(is_different(each.population_verdict) for each in comparisons) <= 9
    assert sum(is_different(each.verdict) for each in comparisons) >= min_wilcoxon_count

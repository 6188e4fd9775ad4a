"""The wording of the answer, for each kind of verdict."""

import pytest

from stagesweep.analysis import CompareSettings, compare_scores
from stagesweep.analysis.answer import build_answer
from stagesweep.analysis.metric_info import describe_sweep_metric
from stagesweep.analysis.scope import Scope
from stagesweep.analysis.statistics.family import Hypothesis
from stagesweep.analysis.statistics.population import PopulationEstimate
from stagesweep.trainables.tasks import TASKS

ACCURACY = "multiclass.accuracy"
SCOPE = Scope("patients", "this test set", "models trained on this set", "40 images of 20 patients")
NO_ESTIMATE = PopulationEstimate(0.02, note="one class has 2 groups")


def make_estimate(mean, half_width, limit="groups"):
    """Return an estimate whose 95% interval is `mean` ± `half_width`."""
    return PopulationEstimate(mean, "crossed", half_width / 1.96, 1e6, limit)


def make_answer(*estimates, metric=ACCURACY, finished=True, **settings):
    """Return the answer for `a` against `b0`, `b1`..., which it beats by 0.02 at 9 seeds."""
    hypotheses = [Hypothesis(metric, "a", f"b{index}") for index in range(len(estimates))]
    by_arm = {each.b: dict.fromkeys(range(9), 0.7) for each in hypotheses}
    by_arm["a"] = {seed: 0.716 + seed / 1000 for seed in range(9)}
    family = compare_scores(
        {metric: by_arm},
        CompareSettings(**settings),
        hypotheses,
        metrics={metric: describe_sweep_metric(metric, TASKS)},
        finished=finished,
        population_estimates=dict(zip(hypotheses, estimates, strict=True)),
    )
    return build_answer(family, SCOPE)


@pytest.mark.parametrize(
    ("metric", "mean", "expected"),
    [
        (
            ACCURACY,
            0.021,
            "a is better than b0 in multiclass accuracy, by 2.1 points (95% CI 0.4 to 3.8).",
        ),
        (
            ACCURACY,
            -0.021,
            "b0 is better than a in multiclass accuracy, by 2.1 points (95% CI 0.4 to 3.8).",
        ),
        (
            "segmentation.hd95",
            -2.1,
            "a is better than b0 in segmentation HD95, by 2.1 pixels (95% CI 0.4 to 3.8).",
        ),
        (
            "segmentation.hd95",
            2.1,
            "b0 is better than a in segmentation HD95, by 2.1 pixels (95% CI 0.4 to 3.8).",
        ),
    ],
)
def test_build_answer_names_the_better_arm_first_with_its_gain(metric, mean, expected):
    answer = make_answer(make_estimate(mean, abs(mean) * 17 / 21), metric=metric)
    assert answer.sentence == f"On new patients, {expected}"
    assert answer.details == (
        "The claim covers patients like those in this test set (40 images of 20 patients), and "
        "models trained on this set."
    )
    assert (answer.limits, answer.overview) == ([], None)


@pytest.mark.parametrize(
    ("limit", "advice"),
    [("groups", "More patients would help"), ("seeds", "More seeds would help")],
)
def test_build_answer_says_what_an_inconclusive_interval_allows(limit, advice):
    answer = make_answer(make_estimate(0.02, 0.03, limit))  # the Wilcoxon verdict is "better"
    assert answer.sentence.startswith("On new patients, it is inconclusive whether a or b0")
    assert answer.sentence.endswith("a minus b0 is 2.0 points (95% CI -1.0 to 5.0).")
    assert "a may be better by up to 5.0 points, or b0 by up to 1.0 points" in answer.details
    assert advice in answer.details


def test_build_answer_explains_an_interval_that_excludes_zero_without_a_verdict():
    answer = make_answer(make_estimate(0.001, 0.02), make_estimate(0.021, 0.02))
    assert "inconclusive whether a or b1" in answer.sentence
    assert "excludes 0, but it is for this comparison alone" in answer.details
    assert "p = 0.0792" in answer.details
    assert "the clearest of 2 planned ones: both are inconclusive" in answer.details
    verdicts = [row[3] for row in answer.overview.rows]
    assert verdicts == ["inconclusive", "inconclusive after correction"]


@pytest.mark.parametrize(
    ("mean", "expected"),
    [(0.018, "the two-sided interval can include 0"), (-0.05, "the planned one-sided test")],
)
def test_build_answer_explains_a_one_sided_test_that_disagrees_with_the_interval(mean, expected):
    assert expected in make_answer(make_estimate(mean, 0.02), side="greater").details


def test_build_answer_gives_the_margin_of_equivalence_in_points():
    answer = make_answer(make_estimate(0.001, 0.005), margin=0.02)
    assert "a and b0 are equivalent in multiclass accuracy, to within 2 points" in answer.sentence


def test_build_answer_falls_back_on_the_wilcoxon_verdict_and_its_scope():
    answer = make_answer(NO_ESTIMATE)
    assert answer.sentence.startswith("On this test set, a is better than b0")
    assert "on this test set (40 images of 20 patients) only, not on new patients" in answer.details
    assert answer.limits == ["There is no verdict on new patients, because one class has 2 groups."]


def test_build_answer_leads_with_a_population_verdict_and_marks_the_others():
    answer = make_answer(NO_ESTIMATE, make_estimate(0.01, 0.03))
    assert answer.sentence.startswith("On new patients, it is inconclusive whether a or b1")
    assert "1 is inconclusive, 1 has only a Wilcoxon verdict" in answer.details
    assert answer.overview.rows[0][3] == "A is better, on this test set only"


def test_build_answer_discloses_that_it_selects_among_many_comparisons():
    answer = make_answer(*[make_estimate(0.01, 0.03)] * 8, make_estimate(0.05, 0.01))
    assert "a is better than b8" in answer.sentence
    assert "clearest of 9 planned ones: 1 shows a difference, 8 are inconclusive" in answer.details
    assert answer.overview.caption.startswith("The 6 clearest of 9 planned comparisons")
    assert answer.overview.rows[-1][2:] == ["b8", "A is better", "+5.0 (+4.0 to +6.0)"]


def test_build_answer_gives_an_unfinished_sweep_an_estimate_and_no_verdict():
    answer = make_answer(make_estimate(0.05, 0.01), finished=False)
    assert answer.sentence.startswith("There is no verdict yet")
    assert answer.sentence.endswith("5.0 points (95% CI 4.0 to 6.0).")

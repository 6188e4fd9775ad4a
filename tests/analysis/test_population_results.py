"""Verdicts and estimates for new patients, on stores that are written without training."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from helpers.fake_results import write_fake_score, write_fake_stage
from helpers.specs import make_plan

from stagesweep.analysis import Results
from stagesweep.analysis.answer import build_sweep_answer
from stagesweep.analysis.statistics.family import Hypothesis
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.metrics import SampleOutputs

ARMS = {"high": ["segmentation"], "low": {"order": ["segmentation"], "train": {"lr": 0.1}}}
IOU = "segmentation.iou"
PAIR = Hypothesis(IOU, "high", "low")
GROUP_COUNT = 40
# Per group. The mean gain is 0.02, which is well within its standard error of 0.03.
UNEVEN_GAINS = np.resize([0.22, -0.18], GROUP_COUNT)


def make_results(data, out, gains, seeds=6, folds=None, scored_count=None, **sections):
    """Return a sweep in which `high` has `gains` over `low` in each group of two images."""
    changes = {"data.split.folds": folds} if folds else {}
    plan = make_plan(data, out, changes, arms=ARMS, seeds=seeds, **sections)
    rng = np.random.default_rng(0)
    scored_seeds = plan.seeds[:scored_count]
    for seed in scored_seeds:
        for arm, arm_gains in (("high", gains), ("low", 0)):
            [stage] = plan.get_stages(arm, seed)
            write_fake_stage(stage, plan.store)
            scores = np.linspace(0.4, 0.6, GROUP_COUNT) + arm_gains + rng.normal(0, 0.002)
            outputs = {"segmentation": SampleOutputs({"iou": scores.repeat(2)})}
            for split_id in plan.build_run_record(arm, seed).list_scored_splits(0):
                groups = [f"{split_id}-{index // 2}" for index in range(2 * GROUP_COUNT)]
                write_fake_score(stage, plan.store, split_id, Predictions(groups, groups, outputs))
    return Results(plan.store, build_manifest(plan, scored_seeds))


def select_even_groups(predictions):
    return np.array([int(group.rpartition("-")[2]) % 2 == 0 for group in predictions.groups])


def test_family_is_inconclusive_for_new_patients_if_the_gain_depends_on_the_sample(
    lesions, tmp_path
):
    [comparison] = make_results(lesions, tmp_path, UNEVEN_GAINS).family.comparisons
    assert (comparison.verdict, comparison.population_verdict) == ("better", "inconclusive")
    assert (comparison.population_method, comparison.population_limit) == ("crossed", "groups")
    half_width = comparison.population_ci_high - comparison.population_effect
    assert half_width == pytest.approx(2.02 * 0.2 / GROUP_COUNT**0.5, rel=0.07)


def test_family_labels_the_population_verdict_of_an_early_stop(lesions, tmp_path):
    results = make_results(lesions, tmp_path, 0.1, {"min": 6, "max": 12}, scored_count=8)
    [comparison] = results.family.comparisons
    assert (comparison.population_verdict, comparison.population_is_descriptive) == ("better", True)


def test_family_has_no_population_verdict_without_the_predictions(lesions, tmp_path):
    results = make_results(lesions, tmp_path, 0.1)
    score_id = results.manifest.runs[0].find_score(IOU, "test")
    results.store.get_score_files(*score_id).predictions_path.write_text("image,group\n")
    [comparison] = results.family.comparisons
    assert (comparison.verdict, comparison.population_verdict) == ("better", None)
    assert "corrupt" in comparison.population_note
    assert comparison.population_effect == pytest.approx(0.1, abs=0.01)


def test_family_has_no_population_verdict_on_the_validation_split(lesions, tmp_path):
    results = make_results(lesions, tmp_path, 0.1, seeds=2, compare={"split": "validation"})
    [comparison] = results.family.comparisons
    assert comparison.population_verdict is None
    assert "selected on the validation split" in comparison.population_note


def test_family_has_no_verdict_while_earlier_scores_lack_a_planned_metric(lesions, tmp_path):
    compare = {"metrics": [f"{IOU}@final", "segmentation.hd95@final"]}
    results = make_results(lesions, tmp_path, 0.1, compare=compare)
    for index, run in enumerate(results.manifest.runs):
        path = results.store.get_score_files(*run.find_score(IOU, "test")).metrics_path
        score = json.loads(path.read_text()) | {"metric_set_version": 1}
        if index:
            score["metrics"]["segmentation.hd95"] = index
        path.write_text(json.dumps(score))
    assert results.unfinished_runs == results.manifest.runs[:1]
    assert [each.verdict for each in results.family.comparisons] == [None, None]


@pytest.mark.parametrize(
    ("split", "folds", "expected"),
    [("validation", None, "On this validation set, "), ("test", 3, "On this 1 of 3 folds, ")],
)
def test_build_sweep_answer_limits_one_arms_score_to_its_sample(
    lesions, tmp_path, split, folds, expected
):
    seed_count = 1 if folds else 2
    results = make_results(lesions, tmp_path, 0.1, seed_count, folds, compare={"split": split})
    runs = [run for run in results.manifest.runs if run.arm == "high"]
    single_arm = Results(results.store, replace(results.manifest, runs=runs))
    assert build_sweep_answer(single_arm).sentence.startswith(expected)


def test_count_decisive_seeds_reads_no_predictions(lesions, tmp_path, monkeypatch):
    results = make_results(lesions, tmp_path, 0.1, {"min": 6, "max": 12}, scored_count=8)
    monkeypatch.delattr("stagesweep.analysis.stored_scores.read_predictions")
    assert results.count_decisive_seeds() == 8


def test_estimate_scores_covers_the_variation_between_groups(lesions, tmp_path):
    results = make_results(lesions, tmp_path, UNEVEN_GAINS, seeds=3)
    mean, low, high = results.estimate_scores([IOU, "segmentation.unknown"])[IOU]["low"]
    assert mean == pytest.approx(np.mean(list(results.get_scores("test")[IOU]["low"].values())))
    standard_error = np.linspace(0.4, 0.6, GROUP_COUNT).std() / GROUP_COUNT**0.5
    assert high - low == pytest.approx(2 * 2.02 * standard_error, rel=0.07)


@pytest.mark.parametrize("folds", [None, 3])
def test_estimate_difference_uses_only_the_selected_images(lesions, tmp_path, folds):
    results = make_results(lesions, tmp_path, UNEVEN_GAINS, seeds=4, folds=folds)
    mean, low, high = results.estimate_difference(PAIR, select=select_even_groups)
    assert 0.2 < low < mean < high < 0.24
    scores = results.estimate_scores([IOU], select=select_even_groups)[IOU]
    assert scores["high"].mean - scores["low"].mean == pytest.approx(mean)

    def select_first_group(predictions):
        return np.arange(len(predictions.groups)) < 2

    assert results.estimate_difference(PAIR, select=select_first_group)[1:] == (None, None)

    def select_nothing(predictions):
        return np.zeros(len(predictions.groups), bool)

    assert results.estimate_difference(PAIR, select=select_nothing) is None
    assert results.estimate_scores([IOU], select=select_nothing) == {}


def test_family_tests_the_folds_means(lesions, tmp_path):
    results = make_results(lesions, tmp_path, 0.1, seeds=6, folds=3)
    [comparison] = results.family.comparisons
    assert (comparison.n, comparison.population_method) == (3, "folds")
    assert comparison.population_verdict == "better"
    assert "3 folds cannot show a difference" in results.family.notes[0]
    results.write_tables()
    with results.store.results_path.open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[-1] == "fold"
    assert all(int(row["fold"]) == int(row["seed"]) % 3 for row in rows)


def test_family_uses_the_crossed_test_on_a_split_that_the_folds_share(lesions, tmp_path):
    results = make_results(lesions, tmp_path, UNEVEN_GAINS, seeds=6, folds=3)
    shared = Results(results.store, replace(results.manifest, cross_validated_splits=[]))
    [comparison] = shared.family.comparisons
    assert (comparison.n, comparison.population_method) == (3, "crossed")
    assert comparison.population_verdict == "inconclusive"
    assert shared.table().fold.isna().all()

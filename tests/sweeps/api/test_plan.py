import json

import pytest
from helpers.commands import run_command
from helpers.specs import make_spec, write_spec_file

from stagesweep.sweeps import plan


@pytest.mark.parametrize(
    ("stages", "hypothesis_count"),
    [(["binary", "multiclass"], 1), (["segmentation", "binary", "multiclass"], 14)],
)
def test_plan_defaults_to_enough_seeds_and_warns_about_too_few(lesions, stages, hypothesis_count):
    spec = make_spec(lesions, arms={"permute": stages}, seeds=None)
    default_plan = plan(spec)
    five_seed_plan = plan(spec, changes=["seeds=5"])
    assert len(default_plan.hypotheses) == hypothesis_count
    assert 2 / 2 ** len(default_plan.sweep.seeds) <= 0.05 / hypothesis_count
    assert "cannot show" not in " ".join(default_plan.notes)
    assert f"at least {default_plan.min_seed_count} seeds" in five_seed_plan.notes[-1]


def test_plan_excludes_pairs_that_share_the_scored_stage_or_lack_the_metric(lesions):
    arms = {
        "a": ["multiclass"],
        "b": ["multiclass", "segmentation"],
        "c": ["joint"],
        "d": ["binary"],
    }
    result = plan(make_spec(lesions, arms=arms, seeds=8))
    assert [(hypothesis.a, hypothesis.b) for hypothesis in result.hypotheses] == [
        ("a", "c"),
        ("b", "c"),
    ]
    assert "d has no such score" in result.notes[0]
    assert "a and b share the stage" in result.notes[1]


def test_plan_prints_the_tree_and_writes_nothing(lesions, tmp_path):
    spec = write_spec_file(
        tmp_path, lesions, arms={"permute": ["segmentation", "binary", "multiclass"]}
    )
    process = run_command("plan", spec, "--out", tmp_path / "out")
    assert "15 stages (18 without sharing): 0 done" in process.stdout
    assert not (tmp_path / "out").exists()


def test_plan_gives_each_metrics_detectable_difference_from_the_test_groups(lesions):
    metrics = [f"multiclass.{name}" for name in ("accuracy", "recall.nevus", "macro_recall")]
    spec = make_spec(lesions, seeds=10, compare={"metrics": [*metrics, "segmentation.hd95"]})
    accuracy, *_ = plan(spec).detectable_differences
    assert (accuracy.group_count, accuracy.range) == (6, None)
    assert "only 6 groups" in accuracy.note

    shares = {"train": 0.3, "validation": 0.2, "test": 0.5}
    differences = plan(spec, changes={"data.split": shares}).detectable_differences
    accuracy, recall, macro_recall, distance = differences
    assert (accuracy.group_count, accuracy.alpha) == (30, 0.05 / 4)
    assert (accuracy.unit, distance.unit) == ("fraction", "standard deviations")
    assert accuracy.rarest_class is None
    assert "of the class nevus" in recall.rarest_class
    assert "depends on the class" in macro_recall.note
    assert recall.range[1] > accuracy.range[1]

    with_folds, *_ = plan(spec, changes=["data.split.folds=10"]).detectable_differences
    assert (with_folds.group_count, with_folds.range_with_folds) == (60, None)
    assert with_folds.range == pytest.approx(accuracy.range_with_folds, rel=0.05)


def test_plan_counts_folds_and_not_their_seeds(lesions, tmp_path):
    arguments = (
        "plan",
        write_spec_file(tmp_path, lesions, seeds=10),
        "--set",
        "data.split.folds=4",
    )
    text = run_command(*arguments).stdout
    assert "4 folds, with 2 to 3 seeds on each." in text
    assert "4 folds cannot show a difference" in text
    assert "can reach" not in text
    assert "points, from 60 groups" in text
    output = json.loads(run_command(*arguments, "--json").stdout)
    assert output["folds"] == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert len(output["detectable_differences"][0]["range"]) == 2

"""`METRIC@final` and arms with their own `data`, on stores that are written without training."""

import csv

import numpy as np
import pytest
from helpers.fake_results import write_fake_score, write_fake_stage
from helpers.specs import make_plan

from stagesweep.analysis import CompareSettings, Results, compare_file
from stagesweep.analysis.report.sections import build_sections
from stagesweep.analysis.tables import Table
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.metrics import SampleOutputs

FINAL_IOU = "segmentation.iou@final"
ARMS = {"alone": ["segmentation"], "continued": ["segmentation", "multiclass"]}


def make_results(data, out, seed_count=6, arms=ARMS, metrics=(FINAL_IOU,), **sections):
    """Return scores with an IoU of 0.8 at 32 px, 0.1 more at other sizes, and 0.4 less later."""
    sections = {"seeds": seed_count, **sections}
    plan = make_plan(data, out, arms=arms, compare={"metrics": list(metrics)}, **sections)
    for seed in plan.seeds[:seed_count]:
        for arm in arms:
            run = plan.build_run_record(arm, seed)
            for index, stage in enumerate(plan.get_stages(arm, seed)):
                write_fake_stage(stage, plan.store)
                iou = 0.8 + 0.1 * (stage.data.image_size != 32) - index * (0.4 + seed / 100)
                outputs = {"segmentation": SampleOutputs({"iou": np.full(2, iou)})}
                if index:
                    arrays = {"labels": np.arange(2), "probabilities": np.eye(2)}
                    outputs["multiclass"] = SampleOutputs(arrays, ("a", "b"))
                predictions = Predictions(["x", "y"], ["x", "y"], outputs)
                for split_id in run.list_scored_splits(index):
                    write_fake_score(stage, plan.store, split_id, predictions)
    return Results(plan.store, build_manifest(plan, plan.seeds[:seed_count]))


def get_blocks(results):
    return {section.title: section.blocks for section in build_sections(results)}


@pytest.fixture(scope="module")
def results(lesions, tmp_path_factory):
    metrics = ("segmentation.iou", FINAL_IOU)
    return make_results(lesions, tmp_path_factory.mktemp("final"), metrics=metrics)


def test_write_tables_adds_each_score_at_the_last_checkpoint(results):
    results.write_tables()
    rows = csv.DictReader(results.store.results_path.read_text().splitlines())
    values = {
        (row["arm"], row["metric"]): float(row["value"])
        for row in rows
        if (row["seed"], row["split"]) == ("0", "test")
    }
    assert values["alone", FINAL_IOU] == values["alone", "segmentation.iou"] == pytest.approx(0.8)
    assert values["continued", "segmentation.iou"] == pytest.approx(0.8)
    assert values["continued", FINAL_IOU] == pytest.approx(0.4)
    assert values["continued", "multiclass.accuracy@final"] == 1


def test_family_compares_arms_that_share_only_the_metrics_own_stage(results):
    [comparison] = results.family.comparisons
    assert (*comparison.hypothesis, comparison.verdict) == (FINAL_IOU, *ARMS, "better")
    [note] = results.family.notes
    assert note.startswith("segmentation.iou: alone and continued share the stage")


def test_build_sections_shows_the_own_stage_beside_the_final_model(results):
    blocks = get_blocks(results)
    expected_text = (
        "alone is better than continued in segmentation IoU, final model, by 42.5 points"
    )
    assert expected_text in blocks["Answer"][0].text
    text, table = blocks["Final model"]
    assert "the best mean is that of alone in segmentation IoU." in text
    expected = ["Segmentation IoU (%)", "continued", "80.0 ± 0.0", "37.5 ± 1.9", "-42.5 ± 1.9"]
    assert table.rows[1] == expected


def test_compare_file_tests_a_final_metric_only_if_it_is_named(results):
    results.write_tables()
    path = results.store.results_path
    family = compare_file(path)
    assert [comparison.metric for comparison in family.comparisons] == ["segmentation.iou"]
    assert "@final metrics are left out" in " ".join(family.notes)
    named_family = compare_file(path, CompareSettings(metrics=(FINAL_IOU,)))
    [comparison], [expected] = named_family.comparisons, results.family.comparisons
    assert (comparison.hypothesis, comparison.p) == (expected.hypothesis, expected.p)
    assert (comparison.seed_interval, comparison.verdict) == (expected.seed_interval, "better")


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("segmentation.dice.error@final", (False, "fraction")),
        ("multilabel.hamming_loss@final", (True, "fraction")),
        ("multiclass.centroid_min_distance@final", (False, "feature distance")),
        ("age.mae@final", (True, "as in the table")),
    ],
)
def test_compare_file_infers_a_final_metric_as_the_metric_itself(tmp_path, metric, expected):
    path = tmp_path / "scores.csv"
    path.write_text(f"arm,seed,metric,value\na,0,{metric},0.5\nb,0,{metric},0.25\n")
    info = compare_file(path).metrics[metric]
    assert (info.lower_is_better, info.unit, info.is_assumed) == (*expected, False)


def test_count_decisive_seeds_follows_a_final_metric(lesions, tmp_path):
    results = make_results(lesions, tmp_path, 8, seeds={"min": 6, "max": 12})
    assert results.count_decisive_seeds() == 8


def test_build_sections_pairs_and_plots_arms_of_different_sizes(lesions, tmp_path):
    arms = {
        "small": ["segmentation"],
        "large": {"order": ["segmentation"], "data": {"image_size": 64}},
        "half": {"order": ["segmentation"], "data": {"train_fraction": 0.5}},
    }
    results = make_results(lesions, tmp_path, 2, arms, ["segmentation.iou"])
    assert len(results.family.comparisons) == 3
    blocks = get_blocks(results)
    assert "small minus large is -10.0 points" in blocks["Answer"][0].text
    [gallery] = blocks["Image size and training data"]
    legends = [[text.get_text() for text in p.figure.legends[0].texts] for p in gallery.plots]
    assert legends == [["small", "large", "half"], ["half", "small", "large"]]
    lines = gallery.plots[0].figure.axes[0].lines
    means = [line.get_ydata()[0] for line in lines if line.get_markersize() == 7]
    assert means == pytest.approx([80, 90, 80])
    [splits] = (block for block in blocks["Split"] if isinstance(block, Table))
    groups = dict(zip(splits.header, splits.rows[0], strict=True))
    expected_count = int(groups["Training groups"]) / 2
    assert int(groups["Training at 50% groups"]) == pytest.approx(expected_count, abs=2)
    assert "64 × 64 pixels in large" in " ".join(blocks["Methods"])
    assert "Training used 50% of the training groups" in " ".join(blocks["Methods"])
    assert blocks["Cost"][0].rows[1][2] == "64 px, 100% of groups"

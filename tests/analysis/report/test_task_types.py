"""The report and `explain` for several mask classes, findings, and plug-in tasks and metrics."""

import shutil

import numpy as np
import pytest
from helpers.shapes import (
    NESTED_CLASSES,
    SHAPE_FINDINGS,
    generate_findings,
    generate_nested_regions,
)
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep

from stagesweep.analysis import Results, write_report
from stagesweep.analysis.explainability.explanation import Explanation, list_explained_runs
from stagesweep.analysis.explainability.worst_cases import WorstCases, list_worst_case_sources
from stagesweep.data import InputError
from stagesweep.sweeps import explain

PLUGIN_CODE = """
from stagesweep.trainables import RegressionTask


class Area(RegressionTask):
    column = "area"
    unit = "mm2"


def worst_error(true, predicted):
    return abs(true - predicted).max()
"""


def read_section(store, title):
    markdown = (store / "report/report.md").read_text().replace("\\", "")
    return markdown.partition(f"## {title}\n")[2].partition("\n## ")[0]


def read_explanations(store):
    explained_runs = list_explained_runs(Results.read(store))
    return {each.run.arm: Explanation.read(each.path) for each in explained_runs}


@pytest.fixture(scope="module")
def mask_store(tmp_path_factory):
    """An explained sweep on a cup within a disc, with every fine-tuning setting."""
    directory = tmp_path_factory.mktemp("masks")
    data = generate_nested_regions(directory / "data", 40)
    fine_tuning = {
        "replay": {"segmentation": 0.5},
        "freeze": {"levels": 2},
        "loss": {"multiclass": "focal"},
        "optimizer": "sgd",
        "warmup_epochs": 0.5,
        "gradient_clip": 2,
        "layer_decay": 0.8,
        "ema_decay": 0.9,
        "label_smoothing": 0.1,
        "sampler": "balanced",
    }
    arm = {
        "order": ["segmentation", "multiclass"],
        "stages": {"multiclass": fine_tuning},
        "data": {"image_size": 64},
    }
    spec = make_spec(data, arms={"a": arm})
    spec["data"] = {"path": str(data), "image_size": 32, "mask_classes": NESTED_CLASSES}
    finish_sweep(spec, directory / "out", {"model.decoder": "unet"})
    explain(directory / "out", quiet=True)
    return directory / "out"


@pytest.fixture(scope="module")
def findings_store(tmp_path_factory):
    """An explained sweep on findings, with a regression task and a metric from a user's file."""
    directory = tmp_path_factory.mktemp("findings")
    data = generate_findings(directory / "data")
    plugin_path = directory / "mine.py"
    plugin_path.write_text(PLUGIN_CODE)
    spec = make_spec(
        data,
        arms={"alone": ["area"], "continued": ["area", "multilabel"]},
        stages={"area": {"task": f"{plugin_path}:Area"}},
        metrics={"area": [f"{plugin_path}:worst_error"]},
        compare={"metrics": ["area.worst_error@final"]},
    )
    spec["data"] = {"path": str(data), "image_size": 32}
    finish_sweep(spec, directory / "out")
    explain(directory / "out", quiet=True)
    return directory / "out"


def test_write_report_lists_each_mask_class(mask_store):
    scores = Results.read(mask_store).get_scores("test")
    for name in NESTED_CLASSES:
        iou, dice = (
            100 * scores[f"segmentation.{each}.{name}"]["a"][0] for each in ("iou", "dice")
        )
        assert f"| {name} | a | {iou:.1f} | {dice:.1f} |" in read_section(mask_store, "Classes")
        assert f"| Mask class {name} |" in read_section(mask_store, "Split")


def test_write_report_states_each_training_setting_for_its_own_stage(mask_store):
    methods = read_section(mask_store, "Methods")
    assert "The input size was 64 × 64 pixels." in methods
    assert "a U-Net decoder. The decoder ended in a sigmoid for each of disc and cup" in methods
    for phrase in (
        "Adam in the segmentation stage, and SGD (momentum 0.9)",
        "A linear warm-up took 0.5 epochs",
        "that of the layer above it times 0.8",
        "norm was clipped at 2",
        "the first 2 levels of the backbone frozen",
        "16 images (drawn with replacement so that all classes were equally frequent)",
        "the focal loss (gamma 2)",
        "Label smoothing was 0.1",
        "the segmentation loss of stage 1 (with weight 0.5, on the same batches)",
        "moving average of the weights, whose decay rose to at most 0.9",
    ):
        assert f"{phrase} in the multiclass stage." in methods
    assert "frozen, replay, EMA |" in read_section(mask_store, "Cost")


def test_explain_keeps_each_mask_class_and_uses_the_arms_size(mask_store):
    explanation = read_explanations(mask_store)["a"]
    assert list(explanation.mask_classes) == list(explanation.true_mask_classes) == ["disc", "cup"]
    assert explanation.masks.shape == explanation.true_masks.shape
    disc, cup = explanation.true_masks.swapaxes(0, 1)
    assert (disc.sum((1, 2)) > cup.sum((1, 2))).all()
    assert not (cup & ~disc).any()
    assert 64 <= explanation.cams.shape[-1] < 96


def test_write_report_gives_findings_a_table_and_roc_curves(findings_store):
    scores = Results.read(findings_store).get_scores("test")
    section = read_section(findings_store, "Findings")
    [figure_path] = findings_store.glob("report/figures/*roc-multilabel-panels*.svg")
    for name in SHAPE_FINDINGS:
        [row] = (line for line in section.splitlines() if line.startswith(f"| {name} |"))
        assert f"| {100 * scores[f'multilabel.auc.{name}']['continued'][0]:.1f} |" in row
        assert f">{name}<" in figure_path.read_text()
    assert not list(findings_store.glob("report/figures/*confusion*"))


def test_write_report_shows_a_plugin_task_in_its_unit_and_direction(findings_store):
    results = Results.read(findings_store)
    error = results.get_scores("test")["area.mae"]["alone"][0]
    for title in ("Scores", "Final model", "Transfer"):
        section = read_section(findings_store, title)
        assert "| Area MAE (mm2) |" in section
        assert "Lower is better in area MAE" in section
        assert f"| {results.describe_metric('area.mae').format_value(error)} |" in section
    [comparison] = results.family.comparisons
    assert comparison.lower_is_better
    assert "you have not run it" not in read_section(findings_store, "Answer")
    assert "(mm2)" in next(findings_store.glob("report/figures/*curves-area.svg")).read_text()


def test_write_report_and_explain_run_no_untrusted_plugin(findings_store, tmp_path, monkeypatch):
    store = shutil.copytree(findings_store, findings_store.with_name("copy"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    write_report(store)
    summary = read_section(store, "Answer")
    assert "because the plug-in metric's file has changed or you have not run it" in summary
    assert "nan" not in summary
    with pytest.raises(InputError, match="--trust-code"):
        explain(store, quiet=True)


def test_explain_maps_each_finding_that_an_image_has(findings_store):
    explanation = read_explanations(findings_store)["continued"]
    findings = explanation.classes[explanation.case_labels]
    assert set(findings) == set(SHAPE_FINDINGS)
    assert len(explanation.cams[-1]) == len(findings) > len(np.unique(explanation.cases, axis=0))
    for image, finding in zip(explanation.cases, findings, strict=True):
        channel = image[..., ["red", "green", "blue"].index(finding)]
        assert (channel > 180).mean() > 0.03
    page = (findings_store / "report/images.html").read_text()
    assert "Grad-CAM for each present finding" in page


def test_explain_stores_the_worst_findings_and_values(findings_store):
    results = Results.read(findings_store)
    sources = {source.prefix: source for source in list_worst_case_sources(results)}
    assert sources["area"].is_final
    values = WorstCases.read(sources["area"].path)
    errors = values.predictions.astype(float) - values.truths.astype(float)
    assert errors == pytest.approx(values.scores, rel=0.01)
    assert list(abs(values.scores)) == sorted(abs(values.scores), reverse=True)
    findings = WorstCases.read(sources["multilabel"].path)
    assert len(set(findings.names)) == len(findings.names) > 0
    for truth, prediction in zip(findings.truths, findings.predictions, strict=True):
        name = truth.rpartition(" ")[0]
        assert {truth, prediction} == {f"{name} present", f"{name} absent"}

"""The metrics and the table columns of findings."""

import numpy as np
import pytest
from helpers.oracles import compute_monai_ece
from helpers.shapes import generate_findings
from helpers.specs import make_plan, make_spec
from helpers.sweeps import finish_sweep, read_done_stages
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from stagesweep.data import InputError
from stagesweep.trainables.evaluation.predictions import (
    Predictions,
    read_predictions,
    write_predictions,
)
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.tasks import TASKS

FINDINGS = ("=1+1", 'a,"b"|c', "<b>x.y</b> $é", "absent")
SAMPLE_COUNT = 40
UNANNOTATED_COUNT = 4


def generate_outputs(seed):
    """The first two samples have all and none of the present findings, and the last no labels."""
    generator = np.random.default_rng(seed)
    shape = (SAMPLE_COUNT, len(FINDINGS))
    labels = (generator.random(shape) < generator.random(len(FINDINGS))).astype(np.int64)
    labels[:2] = [[1], [0]]
    labels[:, -1] = 0
    labels[-UNANNOTATED_COUNT:] = -1
    probabilities = (generator.integers(0, 5, shape) / 4).astype(np.float32)  # few values, for ties
    return SampleOutputs({"labels": labels, "probabilities": probabilities}, FINDINGS)


def compute_expected_metrics(true, scores, weights):
    predicted = scores > 0.5
    expected = {
        "subset_accuracy": sklearn_metrics.accuracy_score(true, predicted, sample_weight=weights),
        "hamming_loss": sklearn_metrics.hamming_loss(true, predicted, sample_weight=weights),
    }
    rankings = {"y_true": true[:, :-1], "y_score": scores[:, :-1], "sample_weight": weights}
    expected["weighted_auc"] = sklearn_metrics.roc_auc_score(**rankings, average="weighted")
    class_scores = {
        "auc": sklearn_metrics.roc_auc_score(**rankings, average=None),
        "ap": sklearn_metrics.average_precision_score(**rankings, average=None),
    }
    decisions = {"y_true": true, "y_pred": predicted, "sample_weight": weights, "zero_division": 0}
    by_class = sklearn_metrics.precision_recall_fscore_support(**decisions, average=None)
    micro = sklearn_metrics.precision_recall_fscore_support(**decisions, average="micro")
    for index, name in enumerate(("precision", "recall", "f1")):
        class_scores[name] = by_class[index][:-1]
        expected[f"micro_{name}"] = micro[index]
    for name, values in class_scores.items():
        expected[f"macro_{name}"] = values.mean()
        names = [f"{name}.{finding}" for finding in FINDINGS]
        expected |= zip(names, [*values, np.nan], strict=True)
    matrices = sklearn_metrics.multilabel_confusion_matrix(true, predicted, sample_weight=weights)
    expected["macro_specificity"] = (matrices[:, 0, 0] / matrices[:, 0].sum(1))[:-1].mean()
    pair_weights = weights.repeat(len(FINDINGS))
    expected["brier"] = sklearn_metrics.brier_score_loss(
        true.ravel(), scores.ravel(), sample_weight=pair_weights
    )
    expected["ece"] = compute_monai_ece(scores, true, weights)
    return expected


@given(st.integers(0, 10_000))
def test_multilabel_metrics_match_scikit_learn_with_sample_weights(seed):
    outputs = generate_outputs(seed)
    weights = np.random.default_rng(seed).integers(0, 4, (2, SAMPLE_COUNT)).astype(float)
    weights[:, :2] += 1
    draws = TASKS["multilabel"].compute_metrics(outputs, weights)
    annotated = slice(-UNANNOTATED_COUNT)
    expected = compute_expected_metrics(
        outputs.labels[annotated], outputs.probabilities[annotated], weights[1, annotated]
    )
    actual = {name: values[1] for name, values in draws.items()}
    assert actual == pytest.approx(expected, nan_ok=True)


def test_multilabel_auc_excludes_a_finding_that_every_image_has():
    arrays = {"labels": np.array([[1, 1], [1, 0]]), "probabilities": np.eye(2)[::-1]}
    outputs = {"multilabel": SampleOutputs(arrays, ("always", "once"))}
    metrics = Predictions(["a", "b"], ["a", "b"], outputs).compute_metrics()
    assert metrics["multilabel.macro_auc"] == metrics["multilabel.weighted_auc"] == 1
    assert "multilabel.auc.always" not in metrics


def test_read_predictions_restores_findings_of_any_name(tmp_path):
    outputs = generate_outputs(0)
    names = [f"image{index}" for index in range(SAMPLE_COUNT)]
    write_predictions(Predictions(names, names, {"multilabel": outputs}), tmp_path / "table.csv")
    actual = read_predictions(tmp_path / "table.csv").outputs["multilabel"]
    assert actual.classes == FINDINGS
    np.testing.assert_equal(actual.arrays, outputs.arrays)


def test_sweep_plan_proposes_multilabel_for_a_multiclass_stage_on_findings(tmp_path):
    data = generate_findings(tmp_path / "data")
    with pytest.raises(InputError, match=r"several findings .* Use the stage multilabel"):
        make_plan(data, changes={"data.positive": None}, arms={"only": ["multiclass"]})


def test_sweep_plan_refuses_a_multilabel_stage_on_class_labels(lesions):
    with pytest.raises(InputError, match="needs findings, and the data has one class"):
        make_plan(lesions, arms={"only": ["multilabel"]})


def test_joint_stage_trains_masks_and_findings_together(tmp_path):
    data = generate_findings(tmp_path / "data", has_masks=True)
    spec = make_spec(data, arms={"joint": ["joint"]})
    outcome = finish_sweep(spec, tmp_path / "out", {"data.positive": None})
    [result] = read_done_stages(tmp_path / "out").values()
    assert {"segmentation.iou", "multilabel.macro_auc"} <= result["validation"].keys()
    assert {"segmentation.iou", "multilabel.macro_auc"} <= set(outcome.results.table().metric)

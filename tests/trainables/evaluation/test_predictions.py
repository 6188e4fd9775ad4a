"""Metrics of per-image predictions, and their table."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from stagesweep.trainables.evaluation.predictions import (
    Predictions,
    read_predictions,
    write_predictions,
)
from stagesweep.trainables.metrics import SampleOutputs

SAMPLE_COUNT = 40


def make_predictions(task_name, classes=(), **arrays):
    sample_count = len(next(iter(arrays.values())))
    names = [f"image{index}" for index in range(sample_count)]
    return Predictions(names, names, {task_name: SampleOutputs(arrays, classes)})


def generate_predictions(seed, classes=("a", "b", "c")):
    generator = np.random.default_rng(seed)
    class_count = len(classes)
    random_labels = generator.integers(0, class_count, SAMPLE_COUNT - class_count)
    labels = np.concatenate([np.arange(class_count), random_labels])
    scores = generator.integers(1, 5, (SAMPLE_COUNT, class_count))  # few values, for ties
    probabilities = (scores / scores.sum(1, keepdims=True)).astype(np.float32)
    return make_predictions("multiclass", classes, labels=labels, probabilities=probabilities)


@given(st.integers(0, 10_000))
def test_compute_metric_draws_matches_scikit_learn_with_sample_weights(seed):
    predictions = generate_predictions(seed)
    outputs = predictions.outputs["multiclass"]
    weights = np.random.default_rng(seed).integers(1, 4, SAMPLE_COUNT)
    common_arguments = {"y_true": outputs.labels, "sample_weight": weights}
    label_arguments = common_arguments | {"y_pred": outputs.probabilities.argmax(1)}
    macro_arguments = label_arguments | {"average": "macro", "zero_division": 0}
    auc_arguments = common_arguments | {"y_score": outputs.probabilities, "multi_class": "ovr"}
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(**label_arguments),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(**label_arguments),
        "macro_precision": sklearn_metrics.precision_score(**macro_arguments),
        "macro_recall": sklearn_metrics.recall_score(**macro_arguments),
        "macro_f1": sklearn_metrics.f1_score(**macro_arguments),
        "macro_auc": sklearn_metrics.roc_auc_score(**auc_arguments),
        "weighted_auc": sklearn_metrics.roc_auc_score(**auc_arguments, average="weighted"),
        "recall.b": sklearn_metrics.recall_score(**macro_arguments, labels=[1]),
    }
    draws = weights[None].astype(float)
    actual = {
        name: predictions.compute_metric_draws(f"multiclass.{name}", draws)[0] for name in expected
    }
    assert actual == pytest.approx(expected)


def test_compute_metrics_gives_the_positive_class_recall_as_sensitivity():
    metrics = make_predictions(
        "binary",
        ("negative", "positive"),
        labels=np.array([1, 1, 0, -1]),
        probabilities=np.eye(2)[[1, 0, 0, 1]],
    ).compute_metrics()
    assert metrics["binary.sensitivity"] == 0.5
    assert metrics["binary.specificity"] == 1.0
    assert metrics["binary.accuracy"] == pytest.approx(2 / 3)


def test_compute_metrics_excludes_a_class_without_samples():
    metrics = make_predictions(
        "multiclass", ("a", "b", "c"), labels=np.array([0, 1]), probabilities=np.eye(3)[[0, 2]]
    ).compute_metrics()
    assert metrics["multiclass.macro_recall"] == 0.5
    assert "multiclass.recall.c" not in metrics


def test_compute_metrics_averages_overlaps_over_images_with_masks():
    metrics = make_predictions(
        "segmentation", iou=np.array([1, 0.5, np.nan]), dice=np.array([1, 0.6, np.nan])
    ).compute_metrics()
    assert metrics == pytest.approx({"segmentation.iou": 0.75, "segmentation.dice": 0.8})


def test_compute_metrics_lists_masks_then_the_finest_task_and_feature_distances_last():
    arrays = {"labels": np.array([0, 1]), "probabilities": np.eye(2)}
    diagnostics = {"cam_in_mask": np.ones(2), "features": np.eye(2)}
    outputs = {
        "segmentation": SampleOutputs({"iou": np.ones(2)}),
        "binary": SampleOutputs(arrays, ("negative", "positive")),
        "multiclass": SampleOutputs(arrays | diagnostics, ("a", "b")),
    }
    expected = [
        "segmentation.iou",
        "multiclass.cam_in_mask",
        "multiclass.accuracy",
        "binary.accuracy",
        "multiclass.centroid_mean_distance",
    ]
    metrics = Predictions(["x", "y"], ["x", "y"], outputs).compute_metrics()
    assert [name for name in metrics if name in expected] == expected


def test_read_predictions_gives_the_metrics_of_the_written_predictions(tmp_path):
    predictions = generate_predictions(
        0, classes=("=1+1", "a,b", "<b>x.y</b>", ' "q"\n# é', "predicted")
    )
    path = tmp_path / "predictions.csv"
    write_predictions(predictions, path)
    assert read_predictions(path).compute_metrics() == predictions.compute_metrics()


def test_write_predictions_puts_the_true_class_first_and_the_predicted_class_last(tmp_path):
    arrays = {"labels": np.array([0, -1]), "probabilities": np.eye(2)[[1, 0]]}
    write_predictions(make_predictions("multiclass", ("a", "b"), **arrays), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().splitlines() == [
        "image,group,multiclass,multiclass.a,multiclass.b,multiclass_predicted",
        "image0,image0,a,0.0,1.0,b",
        "image1,image1,,1.0,0.0,a",
    ]

"""Ranking, calibration and operating-point metrics of class labels."""

import numpy as np
import pytest
from helpers.oracles import compute_class_label_scores
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

from stagesweep.data.targets import BINARY_CLASSES
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.metrics.calibration import compute_reliability_bins
from stagesweep.trainables.metrics.operating_point import select_threshold
from stagesweep.trainables.tasks import TASKS

SAMPLE_COUNT = 60


def generate_outputs(seed, classes, max_score=5, sample_count=SAMPLE_COUNT):
    """The first samples have each class. A low `max_score` gives ties, also on bin edges."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, len(classes), sample_count)
    labels[: len(classes)] = range(len(classes))
    scores = generator.integers(1, max_score, (sample_count, len(classes)))
    probabilities = (scores / scores.sum(1, keepdims=True)).astype(np.float32)
    return SampleOutputs({"labels": labels, "probabilities": probabilities}, classes)


def make_binary_outputs(labels, scores, **arrays):
    probabilities = np.column_stack([1 - np.array(scores), scores]).astype(np.float32)
    arrays |= {"labels": np.array(labels), "probabilities": probabilities}
    return SampleOutputs(arrays, BINARY_CLASSES)


def compute_metrics(task_name, outputs):
    draws = TASKS[task_name].compute_metrics(outputs, np.ones((1, len(outputs.labels))))
    return {name: values[0] for name, values in draws.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("max_score", [5, 1000])
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_compute_metrics_matches_scikit_learn_and_monai_under_weights(task, max_score, seed):
    outputs = generate_outputs(seed, BINARY_CLASSES if task == "binary" else (*"abcd",), max_score)
    weights = np.random.default_rng(seed).integers(0, 4, (2, SAMPLE_COUNT)).astype(float)
    weights[:, :4] += 1
    labelled = {name: values[:-5] for name, values in outputs.arrays.items()}
    expected = compute_class_label_scores(SampleOutputs(labelled, outputs.classes), weights[1, :-5])
    outputs.labels[-5:] = -1
    draws = TASKS[task].compute_metrics(outputs, weights)
    assert {name: draws[name][1] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["macro_auc", "macro_ap"])
def test_compute_metrics_gives_a_draw_the_same_value_in_any_chunk(name):
    outputs = generate_outputs(0, (*"abc",), 1000, sample_count=3000)
    weights = np.random.default_rng(0).poisson(1, (200, 3000)).astype(float)
    draws = TASKS["multiclass"].compute_metrics(outputs, weights, [name])[name]
    reversed_draws = TASKS["multiclass"].compute_metrics(outputs, weights[::-1], [name])[name]
    assert draws == pytest.approx(reversed_draws[::-1], rel=1e-12)


def test_auc_ranks_each_of_two_classes_by_its_own_saturated_probabilities():
    outputs = make_binary_outputs([0, 1, 0], [1 - 1e-9, 1 - 1e-10, 0.2])
    metrics = compute_metrics("binary", outputs)
    assert metrics["auc.negative"] == 1
    assert metrics["auc.positive"] == roc_auc_score(outputs.labels, outputs.probabilities[:, 1])


def test_mcc_is_zero_for_a_constant_prediction_and_undefined_for_one_true_class():
    assert compute_metrics("binary", make_binary_outputs([0, 1], [0.1, 0.2]))["mcc"] == 0
    assert np.isnan(compute_metrics("binary", make_binary_outputs([0, 0], [0.1, 0.9]))["mcc"])


def test_compute_reliability_bins_gives_scikit_learns_curve_and_the_ece():
    outputs = generate_outputs(0, BINARY_CLASSES, 10**6)
    outputs.labels[-5:] = -1
    bins = compute_reliability_bins(outputs)
    expected = calibration_curve(
        outputs.labels[:-5], outputs.probabilities[:-5, 1], n_bins=15, strategy="uniform"
    )
    is_filled = bins.counts > 0
    assert bins.observed_frequencies[is_filled] == pytest.approx(expected[0])
    assert bins.mean_probabilities[is_filled] == pytest.approx(expected[1])
    ece = np.average(np.abs(expected[0] - expected[1]), weights=bins.counts[is_filled])
    assert compute_metrics("binary", outputs)["ece"] == pytest.approx(ece)


@pytest.mark.parametrize("negative_count", [1, 19, 20, 21, 40, 60, 100, 140])
@pytest.mark.parametrize("max_score", [10, 10**6])
def test_select_threshold_gives_the_best_roc_point_with_95_percent_specificity(
    negative_count, max_score
):
    labels = np.repeat([0, 1], [negative_count, 300])
    scores = np.random.default_rng(0).integers(0, max_score, len(labels)) / max_score
    threshold = select_threshold(make_binary_outputs(labels, scores))
    outputs = make_binary_outputs(labels, scores, threshold=np.full(len(labels), threshold))
    metrics = compute_metrics("binary", outputs)
    false_rates, true_rates, _ = roc_curve(labels, scores, drop_intermediate=False)
    expected = true_rates[false_rates <= 0.05].max()
    assert metrics["sensitivity_at_95_specificity"] == pytest.approx(expected)
    assert metrics["specificity_at_95_specificity"] >= 0.95


def test_select_threshold_returns_none_without_negatives():
    assert select_threshold(make_binary_outputs([1, -1], [0.1, 0.9])) is None

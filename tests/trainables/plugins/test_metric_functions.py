import numpy as np
import pytest
import torch
from sklearn import metrics

from stagesweep.data.common.errors import InputError
from stagesweep.data.schema import Batch
from stagesweep.data.targets import MASK, TargetType
from stagesweep.trainables import define_metric
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.plugins.metric_functions import create_metric
from stagesweep.trainables.tasks import TASKS

CLASSES = ("a", "b", "c")


def generate_outputs(target_type):
    """Return 40 samples, of which the first 5 are unannotated."""
    rng = np.random.default_rng(0)
    is_label_set = target_type == TargetType.LABEL_SET
    labels = rng.integers(2, size=(40, 3)) if is_label_set else rng.integers(3, size=40)
    labels[:5] = -1
    return SampleOutputs({"labels": labels, "probabilities": rng.dirichlet([1] * 3, 40)}, CLASSES)


@pytest.mark.parametrize(
    ("target_type", "function", "convert"),
    [
        (TargetType.CLASS_LABEL, metrics.cohen_kappa_score, lambda values: values.argmax(1)),
        (TargetType.CLASS_LABEL, define_metric(needs_probabilities=True)(metrics.log_loss), None),
        (TargetType.LABEL_SET, metrics.hamming_loss, lambda values: values > 0.5),
    ],
)
def test_create_metric_weights_the_annotated_samples(target_type, function, convert):
    outputs = generate_outputs(target_type)
    weights = np.random.default_rng(1).integers(3, size=(3, 40)).astype(float)
    predicted = convert(outputs.probabilities) if convert else outputs.probabilities
    expected = [
        function(outputs.labels[5:], predicted[5:], sample_weight=row[5:]) for row in weights
    ]
    metric = create_metric("parts.py:score", function, target_type)
    assert metric.compute(outputs, weights) == pytest.approx(expected)


def test_create_metric_gives_nan_for_an_error_only_in_a_resampled_split():
    outputs = generate_outputs(TargetType.CLASS_LABEL)
    metric = create_metric("parts.py:score", lambda *_: 1 / 0, TargetType.CLASS_LABEL)
    assert np.isnan(metric.compute(outputs, np.full((2, 40), 2.0))).all()
    with pytest.raises(InputError, match=r"parts\.py:score failed: ZeroDivisionError"):
        metric.compute(outputs, np.ones((1, 40)))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [("kappa", None, True), ("max_error", None, False), ("max_error", True, True)],
)
def test_create_metric_takes_the_direction_from_the_decorator_or_the_name(name, given, expected):
    function = define_metric(higher_is_better=given)(max)
    assert create_metric(f"a.py:{name}", function, TargetType.SCALAR).higher_is_better == expected


def test_create_metric_averages_masks_over_the_annotated_images_with_a_finite_score():
    def divide_areas(true, predicted):
        return predicted.sum() / true.sum()

    metric = create_metric("parts.py:ratio", divide_areas, TargetType.MASK)
    task = TASKS["segmentation"].add_metrics({"ratio": metric})
    masks = torch.arange(16).reshape(4, 4) < torch.tensor([8, 4, 0, 1])[:, None, None]
    batch = Batch(torch.empty(0), {MASK: masks}, {MASK: torch.tensor([True, True, True, False])})
    outputs = task.compute_sample_outputs(torch.ones(4, 4, 4), batch)
    arrays = {name: values.numpy() for name, values in outputs.items()}
    assert task.compute_metrics(SampleOutputs(arrays), np.ones((1, 4)))["ratio"] == [3]

"""The scores, table columns and predicted masks of several mask classes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from stagesweep.data.schema import Batch, MaskCoding
from stagesweep.data.targets import MASK, TargetSchema
from stagesweep.trainables.evaluation.image_prediction import Prediction
from stagesweep.trainables.evaluation.predictions import (
    Predictions,
    read_predictions,
    write_predictions,
)
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.tasks import TASKS

CLASSES = ("=a.b", "c, <d>", "absent")
EXCLUSIVE_CODING = MaskCoding(0, (("disc", (1,)), ("cup", (2,))))
NESTED_CODING = MaskCoding(0, (("disc", (1, 2)), ("cup", (2,))))


@pytest.fixture(params=["exclusive", "overlapping"])
def predictions(request):
    """Four images of 1 x 4 pixels, of which the last has no mask."""
    true = torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])[:, None]
    predicted = torch.tensor([[1, 0, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0], [3, 3, 3, 3]])[:, None]
    true[0, 0, 3] = 2
    logits = functional.one_hot(predicted, 4).movedim(-1, 1) - 0.5
    if request.param == "overlapping":
        logits = logits[:, 1:]
        true = functional.one_hot(true, 4).movedim(-1, 1)[:, 1:].bool()
    batch = Batch(None, {MASK: true}, {MASK: torch.tensor([True, True, True, False])})
    tensors = TASKS["segmentation"].compute_sample_outputs(logits, batch)
    outputs = SampleOutputs({name: values.numpy() for name, values in tensors.items()}, CLASSES)
    return Predictions(list("wxyz"), list("wxyz"), {"segmentation": outputs})


def test_segmentation_averages_the_classes_in_the_true_or_the_predicted_mask(predictions):
    arrays = predictions.outputs["segmentation"].arrays
    assert arrays["iou"] == pytest.approx([1 / 4, 1 / 2, 1, np.nan], nan_ok=True)
    assert arrays["dice"] == pytest.approx([1 / 3, 1 / 2, 1, np.nan], nan_ok=True)
    assert arrays["empty"] == pytest.approx([0, 0, 1, np.nan], nan_ok=True)


def test_segmentation_scores_each_class_that_the_split_has(predictions):
    expected = {
        "segmentation.iou": (1 / 4 + 1 / 2 + 1) / 3,
        "segmentation.iou.=a.b": (1 / 2 + 1 + 1) / 3,
        "segmentation.iou.c, <d>": 1 / 3,
        "segmentation.dice": (1 / 3 + 1 / 2 + 1) / 3,
        "segmentation.dice.=a.b": (2 / 3 + 1 + 1) / 3,
        "segmentation.dice.c, <d>": 1 / 3,
        "segmentation.dice_nonempty": (1 / 3 + 1) / 2,
        "segmentation.dice_nonempty.=a.b": (2 / 3 + 1) / 2,
        "segmentation.dice_nonempty.c, <d>": 0,
    }
    assert predictions.compute_metrics() == pytest.approx(expected)
    weights = np.array([[2.0, 0, 1, 1], [0, 1, 2, 1]])
    draws = predictions.compute_metric_draws("segmentation.iou.c, <d>", weights)
    assert draws == pytest.approx([1 / 3, np.nan], nan_ok=True)


def test_read_predictions_restores_mask_classes_of_any_name(predictions, tmp_path):
    write_predictions(predictions, tmp_path / "table.csv")
    actual = read_predictions(tmp_path / "table.csv").outputs["segmentation"]
    assert actual.classes == CLASSES
    np.testing.assert_equal(actual.arrays, predictions.outputs["segmentation"].arrays)


def test_segmentation_has_a_head_for_each_set_of_classes():
    codings = [MaskCoding(), MaskCoding(0, (("cup", (2,)),)), EXCLUSIVE_CODING, NESTED_CODING]
    names = [TASKS["segmentation"].get_head_name(TargetSchema(mask_coding=c)) for c in codings]
    assert names[:2] == ["decoder", "decoder"]
    assert len(set(names)) == 3


@pytest.mark.parametrize(
    ("coding", "channels", "expected"),
    [
        (EXCLUSIVE_CODING, [[0.3, 0.1], [0.4, 0.1], [0.3, 0.8]], [[1, 0, 0, 0], [0, 1, 1, 1]]),
        (NESTED_CODING, [[0.9, 0.6], [0.55, 0.1]], [[1, 1, 1, 1], [1, 0, 0, 0]]),
    ],
)
def test_prediction_mask_decides_after_resizing(coding, channels, expected):
    prediction = Prediction(
        Path("image.png"),
        size=(4, 1),
        soft_masks={"segmentation": np.array(channels, np.float32)[:, None]},
        mask_codings={"segmentation": coding},
    )
    assert prediction.mask()[:, 0].tolist() == expected

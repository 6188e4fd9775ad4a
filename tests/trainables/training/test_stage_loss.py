"""A stage's loss terms, against closed-form values and scikit-learn."""

import math

import numpy as np
import pytest
import torch
from helpers.specs import make_plan
from scipy.special import expit
from sklearn.metrics import log_loss

from stagesweep.data.schema import Batch
from stagesweep.data.targets import BINARY_LABEL, MASK
from stagesweep.models import ClassifierLogits
from stagesweep.trainables.training.stage_loss import StageLoss


def compute_loss_terms(plan, head_output, batch):
    [stage] = plan.get_stages("only", 0)
    [head_name] = stage.head_names
    loss = StageLoss(stage.sources[0], plan.splits[stage.data.train], torch.device("cpu"))
    return {name: float(value) for name, value in loss({head_name: head_output}, batch).items()}


def compute_mask_losses(plan, logits, masks, has_mask=None):
    valid = torch.tensor(has_mask or [True] * len(masks))
    batch = Batch(torch.empty(0), {MASK: torch.as_tensor(masks, dtype=torch.bool)}, {MASK: valid})
    return compute_loss_terms(plan, torch.as_tensor(logits, dtype=torch.float32), batch)


@pytest.fixture(scope="module")
def segmentation_plan(lesions):
    return make_plan(lesions, arms={"only": ["segmentation"]})


def test_stage_loss_matches_closed_form_mask_losses(segmentation_plan):
    logits = [[[math.log(3), 0], [0, -math.log(3)]]]  # probabilities 3/4, 1/2, 1/2 and 1/4
    losses = compute_mask_losses(segmentation_plan, logits, [[[1, 1], [0, 0]]])
    assert losses["bce"] == pytest.approx(-math.log(3 / 4 * 1 / 2 * 1 / 2 * 3 / 4) / 4)
    assert losses["dice"] == pytest.approx(1 - (2 * 1.25 + 1) / (2 + 2 + 1))
    assert losses["total"] == pytest.approx(losses["bce"] + losses["dice"])


def test_stage_loss_averages_mask_losses_over_annotated_images(segmentation_plan):
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (3, 8, 8))
    masks = generator.random((3, 8, 8)) < [[[0.1]], [[0.6]], [[1]]]
    losses = compute_mask_losses(segmentation_plan, logits, masks, has_mask=[True, True, False])
    probabilities = expit(logits[:2])
    dice_scores = [
        (2 * soft_mask[mask].sum() + 1) / (soft_mask.sum() + mask.sum() + 1)
        for soft_mask, mask in zip(probabilities, masks[:2], strict=True)
    ]
    assert losses["bce"] == pytest.approx(log_loss(masks[:2].ravel(), probabilities.ravel()))
    assert losses["dice"] == pytest.approx(1 - np.mean(dice_scores))


@pytest.mark.parametrize(("logit", "expected_loss"), [(-30, 0), (30, 16 / 17)])
def test_dice_loss_of_an_empty_mask_is_zero_only_for_an_empty_prediction(
    segmentation_plan, logit, expected_loss
):
    losses = compute_mask_losses(segmentation_plan, np.full((1, 4, 4), logit), np.zeros((1, 4, 4)))
    assert losses["dice"] == pytest.approx(expected_loss)


def test_stage_loss_applies_class_weights_to_the_binary_term(lesions):
    changes = ["train.class_weights={positive: 3}"]
    plan = make_plan(lesions, changes=changes, arms={"only": ["binary"]})
    labels = torch.tensor([0, 1])
    batch = Batch(torch.empty(0), {BINARY_LABEL: labels}, {BINARY_LABEL: labels >= 0})
    logits = ClassifierLogits(torch.empty(0), binary=torch.tensor([[0, math.log(3)]] * 2))
    expected_loss = -(math.log(1 / 4) + 3 * math.log(3 / 4)) / 4
    assert compute_loss_terms(plan, logits, batch)["binary"] == pytest.approx(expected_loss)


def test_stage_loss_passes_its_settings_to_a_loss(lesions):
    changes = ["train.loss={segmentation: focal}", "train.focal_gamma=0"]
    plan = make_plan(lesions, changes=changes, arms={"only": ["segmentation"]})
    logits = [[[math.log(3), 0], [0, -math.log(3)]]]
    losses = compute_mask_losses(plan, logits, [[[1, 1], [0, 0]]])
    assert losses["segmentation.focal"] == pytest.approx(
        -math.log(3 / 4 * 1 / 2 * 1 / 2 * 3 / 4) / 4
    )

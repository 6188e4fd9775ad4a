"""The loss functions on every shape of target."""

import math

import pytest
import torch
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from stagesweep.data.targets import TargetType
from stagesweep.trainables.losses import LOSSES

SHAPES = {
    "class label": (TargetType.CLASS_LABEL, (6, 4), torch.int64),
    "label set": (TargetType.LABEL_SET, (6, 4), torch.bool),
    "one mask class": (TargetType.MASK, (6, 5, 5), torch.bool),
    "exclusive classes": (TargetType.MASK, (6, 4, 5, 5), torch.int64),
    "overlapping classes": (TargetType.MASK, (6, 4, 5, 5), torch.bool),
}
MASK_SHAPES = [name for name, shape in SHAPES.items() if shape[0] == TargetType.MASK]
SETTINGS = {"focal_gamma": 0.25, "tversky_beta": 0.7, "label_smoothing": 0.1}


def compute_loss(name, logits, targets, **settings):
    return LOSSES[name].import_function()(logits, targets, **settings)


def generate_inputs(shape_name):
    _, shape, dtype = SHAPES[shape_name]
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(shape, generator=generator)
    if dtype == torch.bool:
        return logits, torch.rand(shape, generator=generator) < 0.4
    return logits, torch.randint(shape[1], (shape[0], *shape[2:]), generator=generator)


@pytest.mark.parametrize("gamma", [0.5, 2])
@pytest.mark.parametrize("shape_name", ["label set", "one mask class", "overlapping classes"])
def test_focal_loss_matches_torchvision_for_sigmoids(shape_name, gamma):
    logits, targets = generate_inputs(shape_name)
    expected = sigmoid_focal_loss(logits, targets.float(), alpha=-1, gamma=gamma).flatten(1).mean(1)
    torch.testing.assert_close(compute_loss("focal", logits, targets, focal_gamma=gamma), expected)


def test_focal_loss_scales_each_softmax_term_by_its_error():
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    labels = torch.tensor([1])
    terms = [0.5**2 * math.log(2), 0.75**2 * math.log(4), 0.75**2 * math.log(4)]
    plain = compute_loss("focal", logits, labels, focal_gamma=2)
    smoothed = compute_loss("focal", logits, labels, focal_gamma=2, label_smoothing=0.3)
    assert plain.item() == pytest.approx(terms[1])
    assert smoothed.item() == pytest.approx(0.1 * terms[0] + 0.8 * terms[1] + 0.1 * terms[2])


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("shape_name", SHAPES)
def test_focal_loss_is_the_cross_entropy_at_gamma_zero(shape_name, smoothing):
    inputs = generate_inputs(shape_name)
    actual = compute_loss("focal", *inputs, focal_gamma=0, label_smoothing=smoothing)
    torch.testing.assert_close(actual, compute_loss("bce", *inputs, label_smoothing=smoothing))


def test_bce_loss_smooths_a_label_set_towards_one_half():
    logits = torch.tensor([[0.8, 0.4]]).logit()
    loss = compute_loss("bce", logits, torch.tensor([[True, False]]), label_smoothing=0.2)
    terms = [0.9 * math.log(0.8) + 0.1 * math.log(0.2), 0.1 * math.log(0.4) + 0.9 * math.log(0.6)]
    assert loss.item() == pytest.approx(-sum(terms) / 2)


def test_tversky_loss_weights_false_negatives_by_beta():
    logits = torch.tensor([[[0.9, 0.6], [0.2, 0.1]]]).logit()
    masks = torch.tensor([[[True, True], [False, False]]])
    true_positives, false_positives, false_negatives = 1.5, 0.3, 0.5
    index = (true_positives + 0.5) / (
        true_positives + 0.3 * false_positives + 0.7 * false_negatives + 0.5
    )
    loss = compute_loss("tversky", logits, masks, tversky_beta=0.7)
    assert loss.item() == pytest.approx(1 - index)


@pytest.mark.parametrize("shape_name", MASK_SHAPES)
def test_tversky_loss_is_the_dice_loss_at_one_half(shape_name):
    inputs = generate_inputs(shape_name)
    actual = compute_loss("tversky", *inputs, tversky_beta=0.5)
    torch.testing.assert_close(actual, compute_loss("dice", *inputs))


def test_dice_loss_averages_exclusive_classes_without_the_background():
    logits, masks = generate_inputs("exclusive classes")
    class_logits = logits.softmax(1).logit()
    expected = [compute_loss("dice", class_logits[:, index], masks == index) for index in (1, 2, 3)]
    torch.testing.assert_close(compute_loss("dice", logits, masks), torch.stack(expected).mean(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape_name", SHAPES)
def test_losses_have_finite_gradients_at_saturated_logits(shape_name, dtype):
    target_type = SHAPES[shape_name][0]
    logits, targets = generate_inputs(shape_name)
    if targets.dtype == torch.bool:
        planes = targets
    else:
        planes = functional.one_hot(targets, logits.shape[1]).movedim(-1, 1)
    logits = 60_000 * (2 * planes.float() - 1)
    logits[::2] *= -1
    logits = logits.to(dtype).requires_grad_()
    for name, loss in LOSSES.items():
        if target_type in loss.target_types:
            settings = {setting: SETTINGS[setting] for setting in loss.list_settings(target_type)}
            losses = compute_loss(name, logits, targets, **settings)
            [gradients] = torch.autograd.grad(losses.mean(), logits)
            assert (losses.shape, losses.dtype) == ((6,), torch.float32), name
            assert losses.isfinite().all(), name
            assert gradients.isfinite().all(), name


def test_loss_lists_label_smoothing_for_labels_and_not_for_masks():
    assert LOSSES["focal"].list_settings(TargetType.LABEL_SET) == ("focal_gamma", "label_smoothing")
    assert LOSSES["focal"].list_settings(TargetType.MASK) == ("focal_gamma",)

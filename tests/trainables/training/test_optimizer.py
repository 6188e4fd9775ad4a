import copy
from functools import partial

import pytest
import torch
from torch import nn

from stagesweep.trainables.train_config import TrainConfig
from stagesweep.trainables.training.device import DeviceContext
from stagesweep.trainables.training.optimizer import Optimizer


def make_cpu_context(dtype):
    return DeviceContext(
        torch.device("cpu"),
        dtype,
        is_auto_precision=False,
        torch_thread_count=1,
        loader_thread_count=1,
    )


@pytest.mark.parametrize(
    ("settings", "create_reference"),
    [
        ({"optimizer": "adamw"}, torch.optim.AdamW),
        ({"optimizer": "sgd"}, partial(torch.optim.SGD, momentum=0.9)),
        ({"optimizer": "sgd", "momentum": 0}, torch.optim.SGD),
    ],
)
def test_optimizer_matches_torch_and_skips_frozen_and_unused_parameters(settings, create_reference):
    torch.manual_seed(0)
    used_layers = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(4, 5, (2, 3)), nn.Conv2d(5, 2, 1)
    )
    reference_model = nn.ModuleDict({"used": used_layers, "unused": nn.Linear(2, 2)})
    model = copy.deepcopy(reference_model)
    context = make_cpu_context(torch.float32)
    context.prepare_model(model)
    config = TrainConfig(lr=0.01, weight_decay=0.1, **settings)
    optimizer = Optimizer(model, config, context)
    reference_optimizer = create_reference(reference_model.parameters(), 0.01, weight_decay=0.1)
    for step, images in enumerate(torch.randn(5, 2, 3, 6, 6)):
        for each in (model, reference_model):
            each["used"][0].requires_grad_(step >= 2)
        optimizer.accumulate_gradients(model["used"](images).square().mean())
        optimizer.step()
        reference_model["used"](images).square().mean().backward()
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), reference_model.state_dict())


def test_optimizer_state_restores_the_fp16_loss_scale():
    context = make_cpu_context(torch.float16)
    layer = nn.Linear(1, 1, bias=False)
    original = Optimizer(layer, TrainConfig(), context)
    for value in (torch.inf, torch.inf, 1.0):  # each overflow halves the scale
        original.accumulate_gradients(layer(torch.tensor([value])).sum())
        original.step()

    restored = Optimizer(layer, TrainConfig(), context)
    restored.load_state(original.get_state())
    restored.accumulate_gradients(layer(torch.ones(1)).sum())

    assert float(layer.weight.grad) == 2**16 / 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("max_norm", "expected_step"), [(1, [0.6, 0.8]), (10, [3.0, 4.0])])
def test_optimizer_clips_the_unscaled_sum_of_the_gradients(dtype, max_norm, expected_step):
    layer = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(layer.weight)
    config = TrainConfig(optimizer="sgd", lr=1, gradient_clip=max_norm)
    optimizer = Optimizer(layer, config, make_cpu_context(dtype))
    for inputs in ([3.0, 0.0], [0.0, 4.0]):
        optimizer.accumulate_gradients(layer(torch.tensor(inputs)).sum())
    optimizer.step()
    assert (-layer.weight[0]).tolist() == pytest.approx(expected_step)


def test_optimizer_keeps_sgd_momentum_at_zero_through_an_fp16_overflow():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    config = TrainConfig(optimizer="sgd", lr=1, gradient_clip=10)
    optimizer = Optimizer(layer, config, make_cpu_context(torch.float16))
    for value in (torch.inf, 2.0):
        optimizer.accumulate_gradients(layer(torch.tensor([value])).sum())
        optimizer.step()
    assert layer.weight.item() == -2

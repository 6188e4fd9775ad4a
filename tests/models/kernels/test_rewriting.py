"""Convolutions rewritten for a CPU give the outputs and gradients of torch's."""

import copy

import pytest
import torch
from torch import nn

from stagesweep.models.kernels import rewrite_for_cpu
from stagesweep.models.kernels.winograd import WinogradConv2d

LAYER_FACTORIES = {
    "3x3": lambda: nn.Conv2d(64, 80, 3, padding=1),
    "strided": lambda: nn.Conv2d(64, 80, 3, 2, padding=1, bias=False),
    "uneven strides": lambda: nn.Conv2d(64, 80, 3, (2, 1), padding=1),
    "transposed": lambda: nn.ConvTranspose2d(64, 80, 3, 2, padding=1, output_padding=1),
}


def compute_outputs_and_gradients(layer, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = layer(inputs)
    output_gradients = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    return outputs, *torch.autograd.grad(outputs, [inputs, *layer.parameters()], output_gradients)


@pytest.mark.parametrize("is_auto_precision", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 5), (4, 4), (5, 6), (7, 7), (9, 14)])
@pytest.mark.parametrize("layer_name", LAYER_FACTORIES)
def test_rewrite_for_cpu_preserves_outputs_and_gradients(
    monkeypatch, layer_name, shape, is_auto_precision
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    torch.manual_seed(0)
    original = LAYER_FACTORIES[layer_name]()
    inputs = torch.randn(3, 64, *shape)
    rewritten = copy.deepcopy(original).to(memory_format=torch.channels_last)

    rewrite_for_cpu(rewritten, is_auto_precision, torch.float32)

    assert type(rewritten) is not type(original)
    assert rewritten.state_dict().keys() == original.state_dict().keys()
    for actual, expected in zip(
        compute_outputs_and_gradients(rewritten, inputs),
        compute_outputs_and_gradients(original, inputs),
        strict=True,
    ):
        tolerance = 1e-4 * expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("is_auto_precision", "dtype", "capability", "expects_winograd"),
    [
        (True, torch.float32, "AVX2", True),
        (False, torch.float32, "AVX2", False),
        (True, torch.bfloat16, "AVX2", False),
        (True, torch.float32, "AVX512", False),
    ],
)
def test_rewrite_for_cpu_uses_winograd_only_for_auto_fp32_on_avx2(
    monkeypatch, is_auto_precision, dtype, capability, expects_winograd
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    layer = LAYER_FACTORIES["3x3"]()
    rewrite_for_cpu(layer, is_auto_precision, dtype)
    assert isinstance(layer, WinogradConv2d) == expects_winograd


def test_rewrite_for_cpu_replaces_a_narrow_strided_pointwise_convolution(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    torch.manual_seed(0)
    original = nn.Conv2d(3, 48, 1, stride=2)
    inputs = torch.randn(4, 3, 65, 64)
    rewritten = copy.deepcopy(original).to(memory_format=torch.channels_last)

    rewrite_for_cpu(rewritten, True, torch.float32)

    assert type(rewritten) is not nn.Conv2d
    torch.testing.assert_close(
        compute_outputs_and_gradients(rewritten, inputs.to(memory_format=torch.channels_last)),
        compute_outputs_and_gradients(original, inputs),
        rtol=1e-4,
        atol=1e-3,
    )

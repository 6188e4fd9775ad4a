import pytest
import torch
from torch import nn

from stagesweep.trainables.training.device import DeviceContext


@pytest.mark.parametrize(("precision", "allows_tf32"), [("fp32", False), ("auto", True)])
def test_apply_settings_allows_tf32_on_a_gpu_only_in_auto_precision(
    monkeypatch, precision, allows_tf32
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", not allows_tf32)
    with DeviceContext.from_model(nn.Identity(), precision, 1).apply_settings():
        assert torch.backends.cudnn.allow_tf32 == allows_tf32
    assert torch.backends.cudnn.allow_tf32 != allows_tf32


@pytest.mark.gpu
def test_device_context_in_fp32_gives_convolutions_fp32_accuracy_on_a_gpu():
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 64, 3)
    images = torch.randn(16, 64, 32, 32)
    context = DeviceContext.from_model(layer, "fp32", 1)
    context.prepare_model(layer)
    with context.apply_settings():
        actual = layer(images.cuda()).cpu()
    expected = layer.cpu().double()(images.double())
    assert (actual - expected).abs().max() < 5e-5  # TF32 gives about 1e-3

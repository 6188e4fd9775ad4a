"""What holds for every decoder in the table, and for a user's class."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from stagesweep.models import (
    DECODERS,
    BackboneError,
    Head,
    MultiTaskModel,
    create_backbone,
    create_decoder,
)
from stagesweep.models.decoders.sst import SSTDecoder
from stagesweep.models.kernels import rewrite_for_cpu

SMP_DECODERS = [name for name, reference in DECODERS.items() if reference.startswith("smp:")]


class PlainDecoder(nn.Module):
    def __init__(self, feature_info, channel_count):
        super().__init__()
        self.output = nn.Conv2d(feature_info[2].channels, channel_count, 1)

    def forward(self, features):
        return self.output(features[2])


class LastMapDecoder(Head):
    def __init__(self, feature_info, channel_count):
        super().__init__()
        [info] = feature_info
        self.output = nn.Conv2d(info.channels, channel_count, 1)

    def forward(self, features, image_size):
        [last_map] = features
        return self.output(last_map)


def generate_images(image_size):
    generator = torch.Generator().manual_seed(0)
    shape = (2, image_size, image_size, 3)
    return torch.randint(0, 256, shape, dtype=torch.uint8, generator=generator)


def get_image_size(decoder, default):
    return 112 if decoder == "pan" else default


def compute_logits_and_gradients(backbone, decoder, image_size):
    """Take a training step's gradients as a CPU worker does, and return them by name."""
    model = MultiTaskModel(backbone, {"decoder": decoder}).train()
    model.to(memory_format=torch.channels_last).zero_grad()
    rewrite_for_cpu(model, True, torch.float32)
    torch.manual_seed(0)
    logits = model(generate_images(image_size), ["decoder"])["decoder"]
    logits.square().mean().backward()
    return logits, {name: parameter.grad for name, parameter in model.named_parameters()}


def test_create_decoder_defaults_to_sst():
    assert isinstance(create_decoder(None, create_backbone("test_resnet", 32)), SSTDecoder)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unknown", r"one of .*sst.*, not 'unknown'\.$"),
        ("UNet++", "Did you mean unetplusplus"),
        ("deeplabv3+", "Did you mean deeplabv3plus"),
        ("FPN", "Did you mean fpn"),
        (generate_images, "subclass of torch.nn.Module, not 'generate_images'"),
    ],
)
def test_create_decoder_rejects_what_is_not_a_decoder(name, message):
    with pytest.raises(BackboneError, match=message):
        create_decoder(name, create_backbone("test_resnet", 32))


def test_create_decoder_names_the_extra_if_smp_is_missing(monkeypatch):
    monkeypatch.delitem(sys.modules, "stagesweep.models.decoders.smp", raising=False)
    for name in ("segmentation_models_pytorch", "segmentation_models_pytorch.base"):
        monkeypatch.setitem(sys.modules, name, None)
    backbone = create_backbone("test_resnet", 32)
    with pytest.raises(BackboneError, match=r"'fpn' needs .*stagesweep\[smp\]"):
        create_decoder("fpn", backbone)
    assert create_decoder("unet", backbone).needs_all_levels


@pytest.mark.slow
def test_create_decoder_imports_smp_only_on_demand_and_without_a_socket():
    script = """
import sys
from stagesweep.models import create_backbone, create_decoder
backbone = create_backbone("test_resnet", 32)
create_decoder("unet", backbone)
assert "segmentation_models_pytorch" not in sys.modules
events = []
sys.addaudithook(lambda event, _: events.append(event))
create_decoder("fpn", backbone)
assert not {"socket.connect", "socket.getaddrinfo"} & set(events)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", DECODERS)
def test_decoder_loaded_from_the_meta_device_repeats_a_step_to_the_bit(name):
    image_size = get_image_size(name, 33)
    backbone = create_backbone("test_resnet", image_size)
    decoder = create_decoder(name, backbone, 3)
    with torch.device("meta"):
        loaded_decoder = create_decoder(name, backbone, 3)
    assert all(parameter.is_meta for parameter in loaded_decoder.parameters())
    loaded_decoder.to_empty(device="cpu").load_state_dict(decoder.state_dict())

    logits, gradients = compute_logits_and_gradients(backbone, decoder, image_size)
    repeated = compute_logits_and_gradients(backbone, loaded_decoder, image_size)

    assert logits.shape == (2, 3, image_size, image_size)
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    torch.testing.assert_close(repeated, (logits, gradients), rtol=0, atol=0)


@pytest.mark.parametrize("backbone_name", ["test_vit", "test_convnext"])
@pytest.mark.parametrize("name", DECODERS)
def test_decoder_gives_fp32_logits_under_autocast_on_other_pyramids(name, backbone_name):
    image_size = get_image_size(name, 32)
    backbone = create_backbone(backbone_name, image_size)
    model = MultiTaskModel(backbone, {"decoder": create_decoder(name, backbone, 2)}).eval()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        logits = model(generate_images(image_size)[:1], ["decoder"])["decoder"]
    assert (logits.shape, logits.dtype) == ((1, 2, image_size, image_size), torch.float32)
    assert logits.isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SMP_DECODERS if name not in ("dpt", "pspnet")])
def test_smp_decoder_has_the_weights_of_the_smp_model_on_a_resnet(name):
    import segmentation_models_pytorch as smp

    reference = smp.create_model(name, "resnet18", encoder_weights=None, classes=2).eval()
    decoder = create_decoder(name, create_backbone("resnet18", 128), 2).eval()
    decoder.decoder.load_state_dict(reference.decoder.state_dict())
    decoder.output.load_state_dict(reference.segmentation_head.state_dict())
    assert not list(decoder.adapter.parameters())
    if reference.encoder.output_stride == 32:
        features = reference.encoder(torch.randn(1, 3, 128, 128))
        expected = reference.decoder(features)
        torch.testing.assert_close(
            decoder.decoder(decoder.adapter(features, 128)), expected, rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("decoder_class", [PlainDecoder, LastMapDecoder])
def test_create_decoder_resizes_the_logits_of_a_users_class(decoder_class):
    backbone = create_backbone("test_resnet", 40)
    decoder = create_decoder(decoder_class, backbone, 4)
    with torch.autocast("cpu", torch.bfloat16):
        logits = decoder(backbone(generate_images(40), all_levels=True), 40)
    assert (logits.shape, logits.dtype) == ((2, 4, 40, 40), torch.float32)
    assert decoder.needs_all_levels == (decoder_class is PlainDecoder)

"""The feature maps of a backbone: the last alone, and all levels."""

import copy

import pytest
import timm
import torch
from torch import nn

from stagesweep.models import Backbone, FeatureInfo, create_backbone


class ListModel(nn.Module):
    """Returns maps of strides 4, 4 and 16."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 5, 1), nn.Conv2d(5, 6, 4, 4)]
        )

    def forward(self, x):
        outputs = []
        for layer in self.layers:
            x = layer(x)
            outputs.append(x)
        return outputs


class TokenModel(nn.Module):
    """Has four blocks on 4x4 tokens, and a position embedding with the shape of a feature map."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 8, 8)
        self.positions = nn.Embedding(64, 6)
        self.blocks = nn.ModuleList(nn.Linear(6, 6) for _ in range(4))

    def forward(self, x):
        x = self.stem(x).flatten(2).mT + self.positions(torch.arange(64)[None])[:, :16]
        for block in self.blocks:
            x = block(x)
        return x


def build_sequential_model():
    """Return a model with maps of strides 2, 4 and 8, of which it returns only the last."""
    layers = []
    for in_channels, out_channels in [(3, 4), (4, 5), (5, 6)]:
        layers += [nn.Conv2d(in_channels, out_channels, 3, 2, 1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def assert_levels(backbone, image_size, expected_levels):
    expected_info = [(3, 1), *expected_levels]
    images = torch.randint(0, 256, (2, image_size, image_size, 3), dtype=torch.uint8)
    levels = backbone(images, all_levels=True)
    [last_map] = backbone(images)
    assert backbone.get_feature_info(all_levels=True) == expected_info
    assert backbone.get_feature_info() == [FeatureInfo(*expected_info[-1])]
    assert [level.shape for level in levels] == [
        (2, channels, image_size // stride, image_size // stride)
        for channels, stride in expected_info
    ]
    assert torch.equal(levels[-1], last_map)
    assert backbone.level_count == len(expected_levels)


def test_backbone_maps_tokens_to_their_image_positions():
    backbone = create_backbone("test_vit", 64, options={"depth": 0})
    black = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    with_patch = black.clone()
    with_patch[:, :16, 32:48] = 255
    difference = (backbone(with_patch)[-1] - backbone(black)[-1]).abs().sum(1)[0]
    assert difference.nonzero().tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("name", "expected_info"),
    [
        ("resnet18", [(64, 2), (64, 4), (128, 8), (256, 16), (512, 32)]),
        ("mobilenetv3_small_100", [(16, 2), (16, 4), (24, 8), (48, 16), (576, 32)]),
        ("swin_tiny_patch4_window7_224", [(96, 4), (192, 8), (384, 16), (768, 32)]),
        ("dermvit", [(96, 4), (192, 8), (384, 16), (768, 32)]),
    ],
)
def test_backbone_returns_one_level_for_each_resolution(name, expected_info):
    assert_levels(create_backbone(name, 64), 64, expected_info)


def test_backbone_taps_each_quarter_of_a_plain_vit():
    backbone = create_backbone("test_vit", 64, options={"depth": 8})
    assert_levels(backbone, 64, [(64, 16)] * 4)
    image, *taps, _ = backbone(torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8), True)
    _, expected_taps = backbone.model.forward_intermediates(image, indices=[1, 3, 5])
    torch.testing.assert_close(taps, expected_taps, rtol=0, atol=0)


def test_backbone_starts_its_levels_with_the_normalised_image():
    backbone = Backbone(ListModel(), 32)
    image, *_ = backbone(torch.full((1, 32, 32, 3), 255, dtype=torch.uint8), all_levels=True)
    assert image[0, :, 0, 0].tolist() == pytest.approx([2.249, 2.429, 2.640], abs=1e-3)


def test_backbone_finds_the_levels_of_a_model_that_returns_one_map():
    backbone = Backbone(build_sequential_model(), 32)
    assert_levels(backbone, 32, [(4, 2), (5, 4), (6, 8)])
    backbone_copy = copy.deepcopy(backbone)
    image, *levels = backbone_copy(torch.zeros(1, 32, 32, 3, dtype=torch.uint8), all_levels=True)
    assert torch.equal(levels[1], backbone.model[:4](image))
    levels[0].sum().backward()
    assert backbone_copy.model[0].weight.grad is not None
    assert backbone.model[0].weight.grad is None


def test_backbone_takes_no_position_embedding_for_a_level():
    assert_levels(Backbone(TokenModel(), 32), 32, [(6, 8)] * 4)


@pytest.mark.parametrize("build_model", [build_sequential_model, ListModel])
def test_backbone_gives_the_same_levels_when_compiled(build_model):
    backbone = Backbone(build_model(), 32)
    images = torch.randint(0, 256, (2, 32, 32, 3), dtype=torch.uint8)
    expected = backbone(images, True)
    compiled = torch.compile(backbone, backend="eager", dynamic=False)
    for _ in range(2):
        torch.testing.assert_close(compiled(images, True), expected)
    torch.compiler.reset()


def test_backbone_takes_levels_from_a_list_output():
    assert_levels(Backbone(ListModel(), 32), 32, [(5, 4), (6, 16)])


def test_backbone_has_one_level_for_a_tensor_output():
    assert_levels(Backbone(nn.Conv2d(3, 5, 16, 16), 32), 32, [(5, 16)])


def test_backbone_ignores_intermediates_that_bypass_forward_features():
    model = timm.create_model("test_resnet", num_classes=0)
    forward_features = model.forward_features
    model.forward_features = lambda inputs: forward_features(inputs) + 1
    assert_levels(Backbone(model, 64), 64, [(32, 2), (32, 4), (48, 8), (192, 16), (96, 32)])


def test_get_feature_info_preserves_mode_statistics_and_rng():
    backbone = create_backbone("test_resnet", 32, options={"drop_path_rate": 0.5}).train()
    backbone.model.bn1.eval()
    expected_modes = [module.training for module in backbone.modules()]
    expected_state = copy.deepcopy(backbone.state_dict())
    expected_rng_state = torch.get_rng_state()

    assert len(backbone.get_feature_info(all_levels=True)) == 6

    assert [module.training for module in backbone.modules()] == expected_modes
    torch.testing.assert_close(backbone.state_dict(), expected_state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), expected_rng_state)

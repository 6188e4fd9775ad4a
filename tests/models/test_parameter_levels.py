import pytest
import torch
from torch import nn

from stagesweep.models import Backbone, create_backbone
from stagesweep.models.parameter_levels import list_level_parameters


@pytest.mark.parametrize(
    ("name", "options", "level_count", "prefixes"),
    [
        ("test_resnet", {}, 1, ("conv1.", "bn1.")),
        ("test_resnet", {}, 3, ("conv1.", "bn1.", "layer1.", "layer2.")),
        ("test_resnet", {}, 5, ("",)),
        ("test_convnext", {}, 2, ("stem.", "stages.0.", "stages.1.")),
        ("test_vit", {"depth": 8}, 1, ("cls_", "pos_", "patch_", "blocks.0.", "blocks.1.")),
        ("test_vit", {}, 4, ("",)),
    ],
)
def test_list_level_parameters_names_what_computes_the_first_levels(
    name, options, level_count, prefixes
):
    backbone = create_backbone(name, 64, options=options)
    names = [name for name, _ in backbone.model.named_parameters()]
    expected = {f"model.{name}" for name in names if name.startswith(prefixes)}
    assert list_level_parameters(backbone, level_count) == expected


def test_list_level_parameters_leaves_a_frozen_backbone_unchanged():
    model = nn.Sequential(nn.Conv2d(3, 4, 2, 2), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 2, 2))
    backbone = Backbone(model, 32).train().requires_grad_(False)
    with torch.no_grad():
        names = list_level_parameters(backbone, 1)
    assert names == {"model.0.weight", "model.0.bias", "model.1.weight", "model.1.bias"}
    assert not any(parameter.requires_grad for parameter in backbone.parameters())
    assert model[1].training
    assert model[1].num_batches_tracked == 0

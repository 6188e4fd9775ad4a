"""A backbone under a decoder and a classifier."""

import pytest
import torch

from stagesweep.models import (
    CascadedClassifier,
    MultiTaskModel,
    create_backbone,
    create_decoder,
)


def generate_images(image_size):
    return torch.randint(0, 256, (2, image_size, image_size, 3), dtype=torch.uint8)


def build_model(backbone, decoder):
    classifier = CascadedClassifier(backbone.get_feature_info(), 7)
    return MultiTaskModel(backbone, {"decoder": decoder, "classifier": classifier})


def assert_output_shapes(outputs, image_size):
    assert list(outputs) == ["decoder", "classifier"]
    assert outputs["decoder"].shape == (2, 1, image_size, image_size)
    assert outputs["classifier"].classes.shape == (2, 7)
    assert outputs["classifier"].binary.shape == (2, 2)


def backpropagate_outputs(outputs):
    all_logits = (outputs["decoder"], *outputs["classifier"])
    sum(logits.square().mean() for logits in all_logits).backward()


@pytest.mark.parametrize(
    ("name", "image_size", "map_shape"),
    [
        ("resnet18", 72, (512, 3, 3)),
        ("convnext_atto", 96, (320, 3, 3)),
        ("swin_tiny_patch4_window7_224", 64, (768, 2, 2)),
        ("vit_tiny_patch16_224", 48, (192, 3, 3)),
        ("deit_tiny_distilled_patch16_224", 32, (192, 2, 2)),
        ("mobilenetv3_small_100", 64, (576, 2, 2)),
    ],
)
def test_multitask_model_runs_both_heads_on_any_backbone(name, image_size, map_shape):
    backbone = create_backbone(name, image_size)
    model = build_model(backbone, create_decoder(None, backbone))
    images = generate_images(image_size)
    assert [level.shape[1:] for level in backbone(images)] == [map_shape]
    assert_output_shapes(model(images, list(model.heads)), image_size)


@pytest.mark.parametrize(
    ("name", "image_size", "map_shape"),
    [
        ("dermvit", 72, (768, 3, 3)),
        pytest.param("swin_large_patch4_window7_224", 224, (1536, 7, 7), marks=pytest.mark.slow),
    ],
)
def test_forward_heads_gives_every_parameter_a_gradient(name, image_size, map_shape):
    backbone = create_backbone(name, image_size, options={"drop_path_rate": 0})
    model = build_model(backbone, create_decoder(None, backbone)).train()
    features = backbone(generate_images(image_size))
    outputs = model.forward_heads(features, list(model.heads), image_size)
    backpropagate_outputs(outputs)
    first_parameter = next(backbone.parameters())
    initial_value = first_parameter.clone()
    torch.optim.Adam(model.parameters(), fused=True).step()
    assert features[-1].shape[1:] == map_shape
    assert_output_shapes(outputs, image_size)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert not torch.equal(first_parameter, initial_value)


@pytest.mark.parametrize("name", ["test_resnet", "dermvit"])
def test_multitask_model_trains_a_multi_level_decoder(name):
    backbone = create_backbone(name, 72, options={"drop_path_rate": 0})
    model = build_model(backbone, create_decoder("unet", backbone)).train()
    images = generate_images(72)

    outputs = model(images, list(model.heads))
    backpropagate_outputs(outputs)

    assert backbone.level_count >= 4
    assert model.needs_all_levels(["classifier", "decoder"])
    assert not model.needs_all_levels(["classifier"])
    assert_output_shapes(outputs, 72)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    single_level_logits = model(images, ["classifier"])["classifier"]
    assert torch.equal(outputs["classifier"].classes, single_level_logits.classes)

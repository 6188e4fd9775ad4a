import pytest
import torch
from torch import nn
from torch.nn import functional

from stagesweep.models import Backbone, MultiTaskModel, create_backbone, create_decoder
from stagesweep.models.kernels import rewrite_for_cpu

# A small member of each of these timm model files, with an image size where 64 does not fit.
TIMM_FAMILIES = """
cait_xxs24_224 coat_tiny convit_tiny convnext_atto cpubone_nano crossvit_tiny_240 cs3darknet_s
csatv2:128 cspnext_tiny davit_tiny deit_tiny_distilled_patch16_224 densenet121 dla46x_c dpn48b
edgenext_xx_small efficientformer_l1 efficientformerv2_s0 efficientnet_b0 efficientvit_b0
efficientvit_m0:128 emo_1m ese_vovnet19b_slim_dw eva02_tiny_patch14_224:56 fasternet_t0 fastvit_t8
focalnet_tiny_srf gcvit_xxtiny gernet_s ghostnet_050 gmlp_ti16_224 hardcorenas_a hgnetv2_b0
hiera_tiny_224 hrnet_w18_small iformer_t inception_next_atto inception_v3:107 lcnetv2_small
legacy_seresnet18 legacy_xception levit_128s:128 lowformer_b0 mambaout_femto maxvit_pico_rw_256
mobilenetv3_small_050 mobilevit_xxs mvitv2_tiny nest_tiny nf_regnet_b0 poolformer_s12 pvt_v2_b0
regnetx_002 repghostnet_050 repvit_m0_9 resnest14d resnet10t resnetv2_18 rexnet_100 sequencer2d_s
shvit_s1:128 skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224
swinv2_tiny_window8_256 tiny_vit_5m_224 tinynext_t tnt_s_patch16_224 twins_pcpvt_small vgg11_bn
visformer_tiny vit_relpos_small_patch16_224 vit_tiny_patch16_224 vit_tiny_r_s16_p8_224
xcit_nano_12_p16_224
"""


def assert_unet_trains(backbone, image_size):
    """Assert that a gradient reaches every level, and that the last map is the classifier's."""
    torch.manual_seed(0)
    decoder = create_decoder("unet", backbone, 2)
    model = MultiTaskModel(backbone, {"decoder": decoder}).to(memory_format=torch.channels_last)
    rewrite_for_cpu(model, False, torch.float32)
    images = torch.randint(0, 256, (2, image_size, image_size, 3), dtype=torch.uint8)
    with torch.no_grad():
        assert torch.equal(backbone(images[:1], all_levels=True)[-1], backbone(images[:1])[-1])
    model.train()
    features = backbone(images, all_levels=True)
    for level in features[1:]:
        level.retain_grad()
    logits = decoder(features, image_size)
    logits.square().mean().backward()
    assert logits.shape == (2, 2, image_size, image_size)
    assert all(level.grad.any() for level in features[1:])
    assert all(parameter.grad.isfinite().all() for parameter in decoder.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("entry", TIMM_FAMILIES.split())
def test_unet_trains_on_each_timm_family(entry):
    name, _, size = entry.partition(":")
    image_size = int(size or 64)
    backbone = create_backbone(name, image_size)
    assert backbone.is_spatial
    assert backbone.level_count >= 2
    assert_unet_trains(backbone, image_size)


@pytest.mark.parametrize(
    ("name", "image_size", "options"),
    [
        ("test_resnet", 16, {}),
        ("test_resnet", 45, {}),
        ("test_convnext", 71, {}),
        ("test_vit", 48, {}),
        ("test_vit", 35, {"patch_size": 7}),
        ("test_vit", 16, {"patch_size": 2, "depth": 2}),
    ],
)
def test_unet_trains_at_any_image_size_and_patch_size(name, image_size, options):
    assert_unet_trains(create_backbone(name, image_size, options=options), image_size)


@pytest.mark.parametrize("stride", [1, 2, 16])
def test_unet_trains_on_a_backbone_with_one_map(stride):
    assert_unet_trains(Backbone(nn.Conv2d(3, 5, stride, stride), 32), 32)


def test_unet_learns_single_pixels_on_a_coarse_backbone():
    torch.manual_seed(0)
    backbone = Backbone(nn.Conv2d(3, 8, 7, 7), 15)
    model = MultiTaskModel(backbone, {"decoder": create_decoder("unet", backbone)}).train()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(80):
        masks = torch.rand(4, 15, 15) < 0.5
        images = (masks[..., None] * 255).expand(-1, -1, -1, 3).to(torch.uint8)
        logits = model(images, ["decoder"])["decoder"][:, 0]
        functional.binary_cross_entropy_with_logits(logits, masks.float()).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert ((logits > 0) == masks).float().mean() > 0.97

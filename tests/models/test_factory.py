"""Creation of a backbone by name, and its effects on the calling process."""

import logging
import subprocess
import sys

import pytest

from stagesweep.models import BackboneError, create_backbone

IMPORT_SCRIPT = """
import warnings, timm, torch
expected_filters = list(warnings.filters)
import stagesweep.models, stagesweep.models.kernels
stagesweep.models.create_backbone("test_resnet", 32)
assert warnings.filters == expected_filters
assert timm.is_model("dermvit")
"""


def test_create_backbone_accepts_overlapping_patches_at_any_multiple_of_their_stride():
    assert create_backbone("pvt_v2_b0", 64).get_feature_info()[-1].stride == 32


@pytest.mark.parametrize(
    ("name", "image_size", "message"),
    [
        ("resnet188", 64, "resnet18"),
        ("test_vit", 72, "divisible by patch size"),
        ("swin_tiny_patch4_window7_224", 70, "multiple of 4"),
        ("convnext_atto", 16, "size of 16"),
    ],
)
def test_create_backbone_rejects_an_invalid_name_or_image_size(name, image_size, message):
    with pytest.raises(BackboneError, match=message):
        create_backbone(name, image_size)


def test_create_backbone_prefers_the_users_function_to_timms_model(tmp_path):
    module = tmp_path / "nets.py"
    module.write_text("import torch\ndef resnet18(): return torch.nn.Conv2d(3, 5, 16, 16)")
    assert create_backbone("resnet18", 32, module=module).get_feature_info()[-1].channels == 5
    assert create_backbone("resnet34", 32, module=module).get_feature_info()[-1].channels == 512


@pytest.mark.parametrize("logger_name", ["timm", "huggingface_hub"])
def test_create_backbone_restores_logger_levels(caplog, logger_name):
    caplog.set_level(logging.INFO, logger_name)
    create_backbone("test_resnet", 32)
    assert logging.getLogger(logger_name).level == logging.INFO
    with pytest.raises(BackboneError):
        create_backbone("test_resnet", 32, options={"unknown_option": 1})
    assert logging.getLogger(logger_name).level == logging.INFO


def test_models_package_registers_dermvit_and_preserves_warnings_filters():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True)

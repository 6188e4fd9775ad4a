"""`plan` rejects a backbone, decoder, image size and batch size that cannot train together."""

from unittest import mock

import pytest
import torch
from helpers.shapes import EXCLUSIVE_CLASSES, generate_exclusive_classes
from helpers.specs import make_plan, make_spec
from helpers.sweeps import run_jobs

from stagesweep.data import InputError
from stagesweep.sweeps import plan
from stagesweep.trainables.store.tensors import load_tensors

DECODER_FILE = """
import torch
from torch import nn

class Decoder(nn.Module):
    def __init__(self, feature_info, channel_count):
        super().__init__()
        self.scale = torch.linspace(1, 2, 2)[1]
        self.output = nn.Conv2d(feature_info[1].channels, channel_count, 1)

    def forward(self, features):
        return {}
"""
VALID_OUTPUT = "self.output(features[1]) * self.scale"


def write_decoder(directory, expression=VALID_OUTPUT):
    (directory / "decoder.py").write_text(DECODER_FILE.format(expression))
    return f"{directory}/decoder.py:Decoder"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model.decoder": "pan"},
            "'pan' cannot be trained on 'test_resnet' at an image_size of 32",
        ),
        ({"arms.cls-first.model": {"decoder": "fnp"}}, "Did you mean fpn"),
        ({"model.decoder": "unte"}, "Did you mean unet"),
        (
            {"model.decoder": "deeplabv3plus", "data.image_size": 64, "train.micro_batch": 1},
            "segmentation stage would pass one image at a time through the decoder 'deeplabv3plus'",
        ),
        ({"train.freeze": {"levels": 6}}, "freeze.levels is 6, but must be at most 5"),
    ],
)
def test_plan_rejects_a_model_that_cannot_train(lesions, changes, message):
    with pytest.raises(InputError, match=message):
        plan(make_spec(lesions), changes=changes)


def test_plan_rejects_a_batch_of_one_for_a_replayed_decoder(lesions):
    changes = {"model.decoder": "deeplabv3plus", "data.image_size": 64}
    changes["stages.multiclass"] = {"micro_batch": 1}
    spec = make_spec(lesions, arms={"only": ["segmentation", "multiclass"]})
    plan(spec, changes=changes)
    changes["stages.multiclass"]["replay"] = {"segmentation": 1}
    with pytest.raises(InputError, match="multiclass stage would pass one image at a time"):
        plan(spec, changes=changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"train.freeze": {"levels": 5}},
        {"train.freeze": "backbone", "train.batch_size": 1},
        {"model.decoder": "unet", "data.image_size": 33, "train.batch_size": 1},
    ],
)
def test_plan_accepts_a_model_at_the_limits(lesions, changes):
    spec = make_spec(lesions, arms={"only": ["segmentation"]})
    assert plan(spec, changes=changes).pending_stages


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "self.output(features[1])[:, 0]",
            r"shape \[B, channel_count, H, W\], here \[2, 1, H, W\]",
        ),
        ("[self.output(features[1])]", "must return a tensor, not a list"),
        ("self.output(features[9])", r"\(line 12\): IndexError"),
        ("self.output(features[1].relu_())", "in-place"),
        ("self.output(features[1]).detach()", "does not require grad"),
    ],
)
def test_plan_rejects_a_users_decoder_once_an_edit_breaks_it(
    lesions, tmp_path, expression, message
):
    plan(make_spec(lesions), changes={"model.decoder": write_decoder(tmp_path)})
    with pytest.raises(InputError, match=f"Decoder cannot be trained on 'test_resnet'.*{message}"):
        plan(make_spec(lesions), changes={"model.decoder": write_decoder(tmp_path, expression)})


def test_get_profile_is_cached_for_each_channel_count(lesions, tmp_path):
    def get_decoder_bytes(data, changes):
        sweep_plan = make_plan(data, changes=changes, arms={"only": ["segmentation"]})
        return sweep_plan.get_profile(sweep_plan.get_stages("only", 0)[0]).decoder_bytes

    changes = {"data.mask_classes": EXCLUSIVE_CLASSES, "data.positive": ["no red"]}
    four_channel_bytes = get_decoder_bytes(generate_exclusive_classes(tmp_path), changes)
    one_channel_bytes = get_decoder_bytes(lesions, {})
    assert four_channel_bytes - one_channel_bytes == 3 * (32 + 1) * 4
    with mock.patch("stagesweep.trainables.model_measurement.measure_model") as measure_model:
        assert get_decoder_bytes(lesions, {}) == one_channel_bytes
    measure_model.assert_not_called()


@pytest.mark.parametrize("decoder", ["unet", "linknet", "user"])
def test_trainer_repeats_a_decoder_and_passes_it_on(lesions, tmp_path, decoder):
    changes = {"model.decoder": write_decoder(tmp_path) if decoder == "user" else decoder}
    arms = {"only": ["segmentation", "multiclass"]}
    checkpoints = []
    for name in ("first", "second"):
        sweep_plan = make_plan(lesions, tmp_path / name, changes, arms=arms)
        jobs = sweep_plan.list_jobs("only", 0)
        run_jobs(sweep_plan, jobs)
        files = sweep_plan.store.get_stage_files(jobs[-1].stage.directory_name)
        checkpoints.append(load_tensors(files.weights_path)[0])
    assert any(key.startswith("heads.decoder.") for key in checkpoints[0])
    torch.testing.assert_close(*checkpoints, rtol=0, atol=0)

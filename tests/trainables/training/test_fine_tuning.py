"""Each fine-tuning setting against a reference, and resuming with all of them."""

import copy
import shutil
from unittest import mock

import pytest
import timm
import torch
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from helpers.training import (
    are_weights_equal,
    copy_weights,
    create_trainer,
    finish_training,
    load_best_weights,
)
from safetensors.torch import load_file
from timm.optim import param_groups_layer_decay
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from stagesweep.data.loader import iterate_training_batches
from stagesweep.data.targets import LABEL
from stagesweep.models import Backbone, create_backbone
from stagesweep.trainables.train_config import TrainConfig
from stagesweep.trainables.training.freezing import Freezer
from stagesweep.trainables.training.layer_decay import compute_lr_scales

ARMS = {"only": ["multiclass"]}


class TwoLevelNetwork(nn.Module):
    """A user's backbone, whose layers are not registered in the order of their use."""

    def __init__(self):
        super().__init__()
        self.coarse = nn.Conv2d(4, 4, 3, 2)
        self.coarse_norm = nn.BatchNorm2d(4, affine=False)
        self.fine = nn.Conv2d(3, 4, 3, 2)
        self.fine_norm = nn.BatchNorm2d(4, affine=False)

    def forward(self, images):
        fine = self.fine_norm(self.fine(images))
        return [fine, self.coarse_norm(self.coarse(fine))]


def list_changed_names(before, after):
    return {name for name, value in before.items() if not torch.equal(value, after[name])}


def record_steps(trainer, read_value):
    """Finish the training, and return `read_value(optimizer)` after each optimiser step."""
    values = []
    with register_optimizer_step_post_hook(lambda each, *_: values.append(read_value(each))):
        finish_training(trainer)
    return values


@pytest.mark.parametrize(
    ("schedule", "epoch_factors"),
    [("constant", [1, 1]), ("exponential", [1, 0.95]), ("cosine", [1, 0.505])],
)
def test_trainer_warms_up_each_step_and_records_the_last_rate(
    lesions, tmp_path, schedule, epoch_factors
):
    train = {"epochs": 2, "batch_size": 16, "lr": 1e-3, "warmup_epochs": 1.5, "schedule": schedule}
    trainer = create_trainer(make_plan(lesions, tmp_path, train=train, arms=ARMS))
    rates = record_steps(trainer, lambda optimizer: 1000 * optimizer.param_groups[0]["lr"])
    warmup_factors = [1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1, 1, 1]
    assert rates == pytest.approx([f * epoch_factors[i // 4] for i, f in enumerate(warmup_factors)])
    assert [1000 * record["lr"] for record in trainer.history] == [rates[3], rates[7]]


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext"])
def test_compute_lr_scales_matches_timm_on_the_model_with_its_classifier(name):
    model = timm.create_model(name)
    groups = param_groups_layer_decay(model, layer_decay=0.5)
    expected = {each: group["lr_scale"] for group in groups for each in group["params"]}
    scales = compute_lr_scales(create_backbone(name, 32), 0.5)
    assert min(scales.values()) < 0.5
    for key, scale in scales.items():
        assert scale == expected[model.get_parameter(key.removeprefix("backbone.model."))]


def test_compute_lr_scales_follows_the_levels_of_a_users_backbone():
    scales = compute_lr_scales(Backbone(TwoLevelNetwork(), 32), 0.5)
    assert scales["backbone.model.fine.weight"] == 0.25
    assert scales["backbone.model.coarse.weight"] == 0.5


def test_trainer_with_layer_decay_scales_only_the_backbones_updates(lesions, tmp_path):
    train = {"epochs": 1, "batch_size": 99, "optimizer": "sgd", "lr": 1, "weight_decay": 0.1}
    updates = {}
    for decay in (1, 0.5):
        plan = make_plan(
            lesions, tmp_path / str(decay), train={**train, "layer_decay": decay}, arms=ARMS
        )
        trainer = create_trainer(plan)
        initial = copy_weights(trainer.model)
        final = copy_weights(finish_training(trainer).model)
        updates[decay] = {name: final[name] - initial[name] for name in initial}
    scales = compute_lr_scales(trainer.model.backbone, 0.5)
    for name, _ in trainer.model.named_parameters():
        scale = scales[name] if name.startswith("backbone.") else 1
        torch.testing.assert_close(
            updates[0.5][name], scale * updates[1][name], atol=1e-4, rtol=0.01
        )


@pytest.mark.parametrize(
    ("freeze", "expected_modules"),
    [
        ("backbone", set()),
        ({"levels": 2}, {"layer2", "layer3", "layer4"}),
    ],
)
def test_trainer_keeps_frozen_weights_and_statistics_under_weight_decay_and_ema(
    lesions, tmp_path, freeze, expected_modules
):
    train = {"epochs": 2, "optimizer": "adamw", "weight_decay": 1, "ema_decay": 0.9}
    plan = make_plan(lesions, tmp_path, train={**train, "freeze": freeze}, arms=ARMS)
    trainer = create_trainer(plan)
    initial = copy_weights(trainer.model)
    changed = list_changed_names(initial, load_best_weights(plan, finish_training(trainer).stage))
    assert {
        name.split(".")[2] for name in changed if name.startswith("backbone.")
    } == expected_modules
    assert {name for name in initial if name.startswith("heads.")} <= changed


def test_trainer_unfreezes_after_the_frozen_epochs_and_stops_no_earlier(lesions, tmp_path):
    train = {"epochs": 9, "freeze": {"epochs": 3}, "patience": 1, "lr": 1e-12}
    trainer = create_trainer(make_plan(lesions, tmp_path, train=train, arms=ARMS))
    initial = copy_weights(trainer.model.backbone)
    requires_grad = []
    trainer.model.backbone.register_forward_hook(
        lambda _, __, features: requires_grad.append(features[-1].requires_grad)
    )
    for _ in range(3):
        trainer.run_epoch()
    assert are_weights_equal(initial, copy_weights(trainer.model.backbone))
    assert not any(requires_grad)  # so no backward pass reaches the backbone
    assert not trainer.is_done
    trainer.run_epoch()
    assert any(requires_grad)
    assert "model.bn1.running_mean" in list_changed_names(
        initial, copy_weights(trainer.model.backbone)
    )


def test_freezer_covers_parameterless_norms_and_keeps_the_users_own_freezing():
    network = TwoLevelNetwork()
    network.fine.bias.requires_grad_(False)
    backbone = Backbone(network, 32)
    freezer = Freezer(backbone, TrainConfig(freeze={"levels": 1, "epochs": 1}))
    backbone.train()
    freezer.apply_epoch(0)
    assert (network.fine_norm.training, network.coarse_norm.training) == (False, True)
    freezer.apply_epoch(1)
    assert (network.fine.weight.requires_grad, network.fine.bias.requires_grad) == (True, False)


def test_trainer_validates_and_saves_the_moving_average(lesions, tmp_path):
    changes = [
        "train.epochs=2",
        "train.ema_decay=0.4",
        "train.snapshots=[2]",
        "train.precision=fp32",
    ]
    plan = make_plan(lesions, tmp_path, changes, arms={"only": ["segmentation", "multiclass"]})
    run_jobs(plan, plan.list_training_jobs("only", 0)[:1])
    trainer = create_trainer(plan, stage_index=1)
    initial = copy_weights(trainer.model)
    validated = []
    trainer.model.backbone.register_forward_hook(
        lambda module, *_: (
            None if module.training else validated.append(copy_weights(trainer.model))
        )
    )

    averages = [initial]
    for step, weights in enumerate(record_steps(trainer, lambda _: copy_weights(trainer.model))):
        decay = min(0.4, (1 + step) / (10 + step))
        averages.append(
            {
                name: decay * averages[-1][name] + (1 - decay) * value
                if value.is_floating_point()
                else value
                for name, value in weights.items()
            }
        )

    files = plan.store.get_stage_files(trainer.stage.directory_name)
    best = load_best_weights(plan, trainer.stage)
    torch.testing.assert_close(validated[-1], averages[-1])
    torch.testing.assert_close(load_file(files.get_snapshot_path(2)), averages[-1])
    torch.testing.assert_close(best, averages[4 * trainer.best_record["epoch"]])
    assert are_weights_equal(weights, copy_weights(trainer.model))
    assert not any(name.startswith("heads.decoder.") for name in list_changed_names(initial, best))


def test_trainer_with_the_balanced_sampler_draws_each_class_equally_often(lesions, tmp_path):
    plan = make_plan(lesions, tmp_path, ["train.epochs=8", "train.sampler=balanced"], arms=ARMS)
    labels = []

    def record_labels(*arguments):
        for batch in iterate_training_batches(*arguments):
            labels.append(batch.targets[LABEL])
            yield batch

    target = "stagesweep.trainables.training.batch_source.iterate_training_batches"
    with mock.patch(target, record_labels):
        finish_training(create_trainer(plan))
    shares = torch.cat(labels).bincount() / len(torch.cat(labels))
    assert shares.tolist() == pytest.approx([0.25] * 4, abs=0.05)  # the data has 0.15 to 0.45


RESUMED_SETTINGS = {
    "ema": {"ema_decay": 0.9},
    "warm-up": {"warmup_epochs": 2.5},
    "freeze": {"freeze": {"epochs": 1}},
    "sgd": {"optimizer": "sgd"},
    "sampler": {"sampler": "balanced"},
    "replay on the same batch": {"replay": {"segmentation": 1}},
    "replay on an extra batch": {"replay": {"other": 0.5}},
}
RESUMED_SETTINGS["all"] = {
    **{name: value for each in RESUMED_SETTINGS.values() for name, value in each.items()},
    "freeze": {"epochs": 2, "levels": 2},
    "replay": {"segmentation": 1, "other": 0.5},
    "gradient_clip": 1,
    "layer_decay": 0.8,
    "micro_batch": 11,
}


@pytest.mark.parametrize("case", RESUMED_SETTINGS)
def test_trainer_resumes_to_the_bit_after_every_epoch(lesions, other_lesions, tmp_path, case):
    settings = RESUMED_SETTINGS[case]
    stages = {
        "other": {"task": "multiclass", "data": {"path": str(lesions)}},
        "multiclass": {"epochs": 3, **settings},
    }
    order = [*settings.get("replay", ()), "multiclass"]
    stages = {name: stage for name, stage in stages.items() if name in order}
    changes = ["model.dropout=0.3"]
    plan = make_plan(other_lesions, tmp_path, changes, stages=stages, arms={"only": order})
    run_jobs(plan, plan.list_training_jobs("only", 0)[:-1])
    reference = finish_training(create_trainer(plan, stage_index=-1))
    expected_best = copy.deepcopy(load_best_weights(plan, reference.stage))
    shutil.rmtree(plan.store.get_stage_files(reference.stage.directory_name).directory)

    for epoch in range(3):
        resumed = create_trainer(plan, stage_index=-1)
        assert len(resumed.history) == epoch
        resumed.run_epoch()
        resumed.save_state()
        resumed.close()

    assert are_weights_equal(copy_weights(reference.model), copy_weights(resumed.model))
    assert are_weights_equal(expected_best, load_best_weights(plan, resumed.stage))
    for name in ("lr", "train_loss", "validation"):
        assert [row[name] for row in resumed.history] == [row[name] for row in reference.history]

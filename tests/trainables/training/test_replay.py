"""Replay's gradients against a plain reference, and its validation."""

import copy
from collections import defaultdict
from unittest import mock

import pytest
import torch
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from helpers.training import create_trainer
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from stagesweep.data.loader import iterate_training_batches
from stagesweep.data.targets import LABEL, MASK

REPLAY_WEIGHT = 0.25


def make_replay_plan(lesions, tmp_path, earlier_stage, task, changes=()):
    """Return a plan with a trained first stage. The second takes one SGD step of rate 1."""
    stages = {
        "earlier": earlier_stage,
        task: {"replay": {"earlier": REPLAY_WEIGHT}, "optimizer": "sgd", "momentum": 0, "lr": 1},
    }
    train = {
        "epochs": 1,
        "batch_size": 99,
        "precision": "fp32",
        "loss": {"segmentation": "bce"},
        "loss_weights": {"binary": 0},
    }
    arms = {"only": ["earlier", task]}
    changes = ["model.dropout=0", *changes]
    plan = make_plan(lesions, tmp_path, changes, train=train, stages=stages, arms=arms)
    run_jobs(plan, plan.list_training_jobs("only", 0)[:1])
    return plan


def run_recorded_epoch(trainer):
    """Return the epoch's record, and its training batches by the ID of their split."""
    batches = defaultdict(list)

    def record_batches(split, *arguments):
        for batch in iterate_training_batches(split, *arguments):
            batches[split.id].append(batch)
            yield batch

    target = "stagesweep.trainables.training.batch_source.iterate_training_batches"
    with mock.patch(target, record_batches):
        return trainer.run_epoch(), batches


def compute_reference_losses(model, head_name, features, batch):
    output = model.heads[head_name](features, batch.images.shape[1])
    if head_name != "decoder":
        return cross_entropy(output.classes, batch.targets[LABEL], reduction="none")
    masks = batch.targets[MASK].float()
    return binary_cross_entropy_with_logits(output[:, 0], masks, reduction="none").mean((1, 2))


def assert_same_step(trainer, reference, loss):
    loss.backward()
    for name, parameter in reference.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        actual = parameter - trainer.model.get_parameter(name)
        torch.testing.assert_close(actual.cpu(), gradient.cpu(), atol=1e-3, rtol=0.01)


@pytest.fixture(autouse=True)
def hide_gpu(monkeypatch):
    """The references run on the CPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_replay_on_the_same_data_adds_the_earlier_loss_to_the_same_batch(lesions, tmp_path):
    plan = make_replay_plan(lesions, tmp_path, {"task": "segmentation"}, "multiclass")
    trainer = create_trainer(plan, stage_index=1)
    reference = copy.deepcopy(trainer.model).train()

    record, batches = run_recorded_epoch(trainer)

    [[batch]] = batches.values()
    features = reference.backbone(batch.images)
    own_loss, replayed_loss = (
        compute_reference_losses(reference, name, features, batch).mean()
        for name in trainer.stage.head_names
    )
    assert_same_step(trainer, reference, own_loss + REPLAY_WEIGHT * replayed_loss)
    assert record["train_loss"]["replay.segmentation.bce"] == pytest.approx(replayed_loss.item())
    assert {"multiclass.accuracy", "segmentation.iou"} <= record["validation"].keys()


@pytest.mark.parametrize(
    ("earlier_task", "task", "changes"),
    [
        ("segmentation", "multiclass", []),
        ("segmentation", "segmentation", []),
        ("multiclass", "multiclass", ["model.backbone=test_vit", "train.micro_batch=2"]),
    ],
)
def test_replay_on_other_data_normalises_and_backpropagates_both_batches_together(
    lesions, other_lesions, tmp_path, earlier_task, task, changes
):
    earlier_stage = {"task": earlier_task, "data": {"path": str(other_lesions)}}
    plan = make_replay_plan(lesions, tmp_path, earlier_stage, task, changes)
    trainer = create_trainer(plan, stage_index=1)
    stage = trainer.stage
    reference = copy.deepcopy(trainer.model).train()
    pass_sizes = []
    trainer.model.backbone.register_forward_pre_hook(
        lambda _, inputs: pass_sizes.append(len(inputs[0]))
    )

    record, batches = run_recorded_epoch(trainer)

    [own_batch], [replayed_batch] = batches[stage.data.train], batches[stage.parent.data.train]
    [own_head], [replayed_head] = stage.head_names[:1], stage.parent.head_names
    own_count = len(own_batch.images)
    [features] = reference.backbone(torch.cat([own_batch.images, replayed_batch.images]))
    if own_head == replayed_head:
        target = stage.tasks[0].target
        targets = {target: torch.cat([own_batch.targets[target], replayed_batch.targets[target]])}
        losses = compute_reference_losses(
            reference, own_head, [features], own_batch._replace(targets=targets)
        )
        own_losses, replayed_losses = losses[:own_count], losses[own_count:]
    else:
        own_losses = compute_reference_losses(
            reference, own_head, [features[:own_count]], own_batch
        )
        replayed_losses = compute_reference_losses(
            reference, replayed_head, [features[own_count:]], replayed_batch
        )
    loss = own_losses.mean() + REPLAY_WEIGHT * replayed_losses.mean()
    assert_same_step(trainer, reference, loss)
    assert record["train_loss"]["total"] == pytest.approx(loss.item(), rel=1e-4)
    assert max(pass_sizes) <= stage.train.micro_batch_size


def test_validator_scores_each_source_on_its_own_data_and_adds_their_losses(
    lesions, other_lesions, tmp_path
):
    earlier_stage = {"task": "multiclass", "data": {"path": str(other_lesions)}}
    # With these settings the second stage leaves the model as the first one validated it.
    changes = ["stages.multiclass.lr=1e-12", "stages.multiclass.freeze=backbone"]
    plan = make_replay_plan(lesions, tmp_path / "replay", earlier_stage, "multiclass", changes)
    trainer = create_trainer(plan, stage_index=1)
    expected = plan.store.get_stage_files(trainer.stage.parent.directory_name).read_result()
    plain_plan = make_replay_plan(
        lesions,
        tmp_path / "plain",
        earlier_stage,
        "multiclass",
        [*changes, "stages.multiclass.replay=null"],
    )
    plain = create_trainer(plain_plan, stage_index=1).run_epoch()["validation"]

    actual = trainer.run_epoch()["validation"]

    assert actual["multiclass_1.macro_auc"] == expected.validation["multiclass.macro_auc"]
    assert actual["multiclass.macro_auc"] == plain["multiclass.macro_auc"]
    assert actual["loss"] == pytest.approx(
        plain["loss"] + REPLAY_WEIGHT * expected.validation["loss"]
    )

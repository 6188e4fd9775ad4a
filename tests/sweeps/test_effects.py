"""`plan` rejects a setting that no stage would use."""

import re

import pytest
import timm
import torch
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep

from stagesweep.data import InputError
from stagesweep.sweeps import plan


@pytest.mark.parametrize(
    ("changes", "path"),
    [
        (["stages.binary.class_weights={melanoma: 50}"], "stages.binary.class_weights.melanoma"),
        (["arms={a: binary}", "train.class_weights={nevus: 2}"], "train.class_weights.nevus"),
        (["stages.segmentation.class_weights=inverse"], "stages.segmentation.class_weights"),
        (["stages.multiclass.loss_weights.segmentation=1"], "loss_weights.segmentation"),
        (["stages.binary.loss_weights.multiclass=2"], "stages.binary.loss_weights.multiclass"),
        (["arms.cls-first.stages.binary.loss_weights.dice=2"], "cls-first.stages.binary.loss"),
        (["arms={a: multiclass}", "train.loss_weights.dice=2"], "train.loss_weights.dice"),
        (["arms={a: joint}", "data.positive=null", "train.loss_weights.binary=2"], "binary"),
        (["data.group=image", "data.group_pattern=lesion"], "data.group_pattern"),
        (["stages.binary.lr=1", "arms.a={order: binary, train: {lr: 2}}"], "arms.a.train.lr"),
        (["arms={a: binary}", "stages.binary.lr=1", "train.lr=2"], "train.lr"),
        (["arms={a: joint}", "train.loss_weights={segmentation: 0, dice: 3}"], "dice"),
        (["train.lr_floor=0.5"], "train.lr_floor"),
        (["stages.binary={schedule: cosine, lr_decay: 0.5}"], "stages.binary.lr_decay"),
        (["stages.joint.lr=0.1"], "stages.joint"),
        (["stages.binary.snapshots=2"], "stages.binary.snapshots"),
        (["stages.multiclass.snapshots=[5]"], "stages.multiclass.snapshots"),
        (["arms={a: segmentation}", "model.dropout=0.2"], "model.dropout"),
        (["arms={a: multiclass}", "train.loss.segmentation=dice"], "train.loss.segmentation"),
        (["stages.binary.loss.multiclass=cross_entropy"], "stages.binary.loss.multiclass"),
        (
            ["arms={a: joint}", "data.positive=null", "train.loss.binary=cross_entropy"],
            "train.loss.binary",
        ),
        (
            ["arms={a: joint}", "train.loss_weights.segmentation=0", "train.loss.segmentation=bce"],
            "train.loss.segmentation",
        ),
        (
            ["stages.segmentation.loss.segmentation=bce", "train.loss.segmentation=dice"],
            "train.loss.segmentation",
        ),
        (["train.loss.segmentation=bce", "train.loss_weights.dice=2"], "train.loss_weights.dice"),
        (["arms={a: multiclass}", "model.decoder=sst"], "model.decoder"),
        (["arms.a={order: binary, model: {decoder: sst}}"], "arms.a.model.decoder"),
        (["search={space: {binary.class_weights.nevus: [1, 5]}}"], "search.space.binary"),
    ],
)
def test_plan_rejects_a_setting_without_effect(lesions, changes, path):
    with pytest.raises(InputError, match=f"{re.escape(path)}.*: it has no effect"):
        plan(make_spec(lesions), changes=changes)


@pytest.mark.parametrize(
    "changes",
    [
        ["train.class_weights={melanoma: 50}"],
        ["stages.binary.class_weights={positive: 5}"],
        ["train.loss_weights={multiclass: 2, dice: 0.5}", "train.snapshots=2"],
        ["stages.binary.schedule=cosine", "train.lr_floor=0.5", "train.lr_decay=0.5"],
        ["train.lr_floor=0.5", "search={space: {train.schedule: [constant, cosine]}}"],
        ["arms={a: multiclass}"],
        ["train.loss.segmentation=dice", "model.decoder=sst"],
        ["stages.multiclass.loss.binary=cross_entropy"],
    ],
)
def test_plan_accepts_a_setting_that_some_stage_uses(lesions, changes):
    assert plan(make_spec(lesions, stages={"segmentation": {"epochs": 2}}), changes=changes)


def test_plan_accepts_an_unused_setting_only_if_a_change_made_it_unused(lesions):
    spec = make_spec(lesions, stages={"segmentation": {"lr_decay": 0.5}})
    assert plan(spec, changes=["train.schedule=cosine"])
    spec["stages"]["binary"] = {"class_weights": {"nevus": 2}}
    with pytest.raises(InputError, match=r"problem:\n  stages\.binary\.class_weights[^\n]*$"):
        plan(spec, changes=["train.schedule=cosine"])


def test_plan_rejects_an_arm_from_scratch_that_inherits_weights(lesions, tmp_path):
    weights = timm.create_model("test_resnet", num_classes=0).state_dict()
    torch.save(weights, tmp_path / "w.pt")
    arms = {"a": "binary", "scratch": {"order": "binary", "model": {"pretrained": False}}}
    model = {"backbone": "test_resnet", "weights": str(tmp_path / "w.pt")}
    spec = make_spec(lesions, model=model, arms=arms)
    with pytest.raises(InputError, match="weights: null"):
        plan(spec)
    assert plan(spec, changes=["arms.scratch.model.weights=null"])


def test_report_lists_class_weights_only_for_the_stages_that_use_them(lesions, tmp_path):
    spec = make_spec(lesions, arms={"a": ["binary", "multiclass"]})
    report = finish_sweep(spec, tmp_path, ["train.class_weights={melanoma: 50}"]).report
    sentences = re.findall(r"Classes were weighted[^.]*\.", report.read_text())
    assert sentences == ["Classes were weighted by 50 for melanoma in the multiclass stage."]


@pytest.mark.parametrize("task", ["segmentation", "binary", "multiclass"])
def test_joint_stage_ignores_a_task_without_loss_weight(lesions, tmp_path, task):
    spec = make_spec(lesions, arms={"a": ["joint"]})
    changes = [f"train.loss_weights.{task}=0"]
    results = finish_sweep(spec, tmp_path, changes).results
    reported_tasks = {row.metric.partition(".")[0] for row in results.rows}
    assert reported_tasks == {"segmentation", "binary", "multiclass"} - {task}
    assert f"{task}." not in next(tmp_path.glob("stages/*/stage.json")).read_text()
    for key in ("train.select", "compare.metrics"):
        metric = "segmentation.iou" if task == "segmentation" else f"{task}.accuracy"
        with pytest.raises(InputError, match="there is no metric"):
            plan(spec, changes=[*changes, f"{key}={metric}"])

"""Training of one stage in the test's process: initial weights, losses and resuming."""

import numpy as np
import pytest
from helpers.files import flip_bit
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from helpers.training import (
    are_weights_equal,
    copy_weights,
    create_trainer,
    finish_training,
    load_best_weights,
)
from PIL import Image

MULTICLASS_ARM = {"only": ["multiclass"]}


def test_trainer_starts_from_the_parents_best_weights(lesions, tmp_path):
    # Early stopping ends the parent on an epoch that is not its best.
    plan = make_plan(lesions, tmp_path, ["train.epochs=50", "train.patience=1"])
    parent = create_trainer(plan, "cls-first")
    epoch_weights = []
    while not parent.is_done:
        parent.run_epoch()
        epoch_weights.append(copy_weights(parent.model))

    child_weights = copy_weights(create_trainer(plan, "cls-first", stage_index=1).model)

    assert parent.best_record["epoch"] == len(epoch_weights) - 1
    assert are_weights_equal(epoch_weights[-2], child_weights)
    assert not are_weights_equal(epoch_weights[-1], child_weights)


@pytest.mark.parametrize(
    ("task", "backbone"),
    [("segmentation", "test_resnet"), ("joint", "test_resnet"), ("joint", "resnet18")],
)
def test_trainer_resumes_to_bit_identical_weights(lesions, tmp_path, task, backbone):
    changes = [
        f"model.backbone={backbone}",
        "train.epochs=3",
        "model.dropout=0.3",
        "train.schedule=cosine",
        "train.optimizer=adamw",
    ]
    reference_plan = make_plan(lesions, tmp_path / "reference", changes, arms={"only": [task]})
    resumed_plan = make_plan(lesions, tmp_path / "resumed", changes, arms={"only": [task]})
    reference = finish_training(create_trainer(reference_plan))
    interrupted = create_trainer(resumed_plan)
    interrupted.run_epoch()
    interrupted.save_state()

    resumed = create_trainer(resumed_plan)

    assert len(resumed.history) == 1
    finish_training(resumed)
    assert are_weights_equal(copy_weights(reference.model), copy_weights(resumed.model))
    assert are_weights_equal(
        load_best_weights(reference_plan, reference.stage),
        load_best_weights(resumed_plan, resumed.stage),
    )
    assert not resumed_plan.store.get_stage_files(resumed.stage.directory_name).resume_path.exists()


def test_trainer_restarts_a_stage_whose_checkpoint_is_corrupt(lesions, tmp_path):
    plan = make_plan(lesions, tmp_path, ["train.epochs=3"], arms=MULTICLASS_ARM)
    interrupted = create_trainer(plan)
    interrupted.run_epoch()
    interrupted.save_state()
    flip_bit(plan.store.get_stage_files(interrupted.stage.directory_name).resume_path)
    assert create_trainer(plan).history == []


def test_trainer_shares_initial_heads_and_batches_between_arms_but_not_seeds(lesions, tmp_path):
    plan = make_plan(lesions, tmp_path)
    run_jobs(plan, plan.list_training_jobs("seg-first", 0)[:1])
    other_arm = create_trainer(plan, "seg-first", stage_index=1)
    trainer = create_trainer(plan, "cls-first")
    other_seed = create_trainer(plan, "cls-first", seed=1)
    head_weights = copy_weights(trainer.model.heads)
    backbone_weights = copy_weights(trainer.model.backbone)
    batch_seed = trainer.stage.derive_seed("batches", 3)
    assert are_weights_equal(head_weights, copy_weights(other_arm.model.heads))
    assert not are_weights_equal(head_weights, copy_weights(other_seed.model.heads))
    assert not are_weights_equal(backbone_weights, copy_weights(other_seed.model.backbone))
    assert batch_seed == other_arm.stage.derive_seed("batches", 3)
    assert batch_seed != other_seed.stage.derive_seed("batches", 3)


def test_trainer_weights_do_not_depend_on_test_images(lesions, own_lesions, tmp_path):
    original_plan = make_plan(lesions, tmp_path / "original", arms=MULTICLASS_ARM)
    for sample in make_plan(own_lesions).collection.splits["data"]["test"].samples:
        Image.open(sample.path).rotate(90).save(sample.path)
    rotated_plan = make_plan(own_lesions, tmp_path / "rotated", arms=MULTICLASS_ARM)
    expected_weights = copy_weights(finish_training(create_trainer(original_plan)).model)
    actual_weights = copy_weights(finish_training(create_trainer(rotated_plan)).model)
    assert are_weights_equal(expected_weights, actual_weights)


def test_run_epoch_reports_the_total_loss_as_the_weighted_sum_of_its_terms(lesions, tmp_path):
    change = "train.loss_weights={multiclass: 2, binary: 0.5, segmentation: 3, bce: 1, dice: 0.1}"
    plan = make_plan(lesions, tmp_path, [change], arms={"only": ["joint"]})
    losses = create_trainer(plan).run_epoch()["train_loss"]
    segmentation_loss = losses["bce"] + 0.1 * losses["dice"]
    expected_total = 2 * losses["multiclass"] + 0.5 * losses["binary"] + 3 * segmentation_loss
    assert losses["total"] == pytest.approx(expected_total, rel=1e-5)


def test_trainer_never_learns_a_class_of_weight_zero(builder, tmp_path):
    # Each class has its own colour channel, so the unweighted control separates them all.
    for channel, label in enumerate(("carcinoma", "melanoma", "nevus")):
        for index in range(20):
            pixels = builder.make_image()[..., None] + 120 * np.eye(3, dtype=np.uint8)[channel]
            builder.write_image(f"{label}/{label}{index}.png", pixels)
    changes = [
        "data.group=image",
        "train.epochs=15",
        "train.lr=0.01",
        "train.loss_weights.binary=0",
        "train.select=loss",
        "train.schedule=cosine",
        "train.augment=none",
    ]
    recalls = {}
    for name, class_weights in (("unweighted", "none"), ("zero_weight", "{nevus: 0}")):
        all_changes = [*changes, f"train.class_weights={class_weights}"]
        plan = make_plan(builder.root, tmp_path / name, all_changes, arms=MULTICLASS_ARM)
        last_record = finish_training(create_trainer(plan)).history[-1]
        recalls[name] = last_record["validation"]["multiclass.recall.nevus"]
    assert recalls["unweighted"] > 0.5
    assert recalls["zero_weight"] == 0


@pytest.mark.parametrize(
    ("schedule", "expected_factors"),
    [("constant", [1, 1, 1]), ("exponential", [1, 0.95, 0.9025]), ("cosine", [1, 0.7525, 0.2575])],
)
def test_trainer_follows_the_learning_rate_schedule(lesions, tmp_path, schedule, expected_factors):
    changes = ["train.epochs=3", "train.lr=1e-3", f"train.schedule={schedule}"]
    plan = make_plan(lesions, tmp_path, changes, arms=MULTICLASS_ARM)
    history = finish_training(create_trainer(plan)).history
    assert [1000 * record["lr"] for record in history] == pytest.approx(expected_factors)


def test_run_epoch_in_micro_batches_matches_whole_batches(lesions, tmp_path):
    changes = ["train.precision=fp32", "train.class_weights=inverse", "model.backbone=test_vit"]
    keys = {}
    records = {}
    for size in (16, 5):
        all_changes = [*changes, f"train.micro_batch={size}"]
        plan = make_plan(lesions, tmp_path / str(size), all_changes, arms=MULTICLASS_ARM)
        trainer = create_trainer(plan)
        keys[size] = trainer.stage.key
        records[size] = trainer.run_epoch()
    expected, actual = records[16], records[5]
    assert keys[16] != keys[5]
    assert actual["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-3)
    assert actual["validation"]["loss"] == pytest.approx(expected["validation"]["loss"], rel=1e-3)

"""Train the same stages on the fast path and eagerly, and compare their histories."""

import pytest

from .specs import make_plan
from .training import create_trainer, finish_training

# Without random warps, both paths see identical pixels.
BASE_CHANGES = ["train.epochs=3", "train.precision=fp32", "train.lr=1e-4", "train.augment=none"]


def make_plans(
    data_path, directory, changes=(), order=("multiclass",), compile_setting="graph", **sections
):
    """Return the plans of the eager and of the fast path, each with its own store."""
    sections.setdefault("arms", {"only": list(order)})
    return [
        make_plan(
            data_path,
            directory / flag,
            [*BASE_CHANGES, *changes, f"train.compile={flag}"],
            **sections,
        )
        for flag in ("false", compile_setting)
    ]


def train_arm(plan, arm="only", seed=0):
    """Return the finished trainer of each of the arm's stages."""
    indices = range(len(plan.arms[arm]))
    return [finish_training(create_trainer(plan, arm, index, seed)) for index in indices]


def list_losses(trainers):
    return [
        loss
        for trainer in trainers
        for record in trainer.history
        for loss in (*record["train_loss"].values(), record["validation"]["loss"])
    ]


def assert_same_training(expected_trainers, actual_trainers, graphs, tolerance=0):
    """Emulated graphs run the eager kernels. A GPU's kernels add in no fixed order."""
    tolerance = tolerance or (0.003 if graphs == "cuda" else 0)
    expected_losses = list_losses(expected_trainers)
    assert list_losses(actual_trainers) == pytest.approx(expected_losses, rel=tolerance, abs=0)


def list_warnings(caplog):
    """Return this package's messages. pytest also captures those of torch's compiler."""
    return [each.message for each in caplog.records if each.name.startswith("stagesweep")]

"""Plug-ins that pass the checks before training, and behave differently in it."""

import math
from contextlib import closing
from unittest import mock

import pytest
from helpers.shapes import generate_findings, generate_numeric_column
from helpers.specs import make_plan
from helpers.training import create_trainer, finish_training

from stagesweep.data import InputError
from stagesweep.trainables.evaluation.predictor import Predictor, TaskCheckpoints
from stagesweep.trainables.model_builder import read_source_result
from stagesweep.trainables.plugins.importer import import_file

TASK_SOURCE = """
from torch import nn
from stagesweep.trainables import *


class PixelHead(Head):
    needs_all_levels = True

    def __init__(self, class_count):
        super().__init__()
        self.layer = nn.Conv2d(3, max(class_count, 1), 1)

    def forward(self, features, image_size):
        logits = self.layer(features[0])
        return logits if logits.shape[1] == 1 else logits.mean((2, 3))


class Own({base}):
    def get_head_name(self, schema):
        return "own"

    def build_head(self, backbone, schema, config):
        return PixelHead(len(self.get_classes(schema)))
"""
METRIC_SOURCE = """
values = iter(())


def score(true, predicted):
    return next(values, 0.0)
"""


@pytest.mark.parametrize(
    ("base", "generate_data"),
    [
        ("ClassificationTask", generate_numeric_column),
        ("MultilabelTask", generate_findings),
        ("SegmentationTask", generate_numeric_column),
    ],
)
def test_predictor_runs_a_plugin_head_that_trained_in_half_precision(tmp_path, base, generate_data):
    data = generate_data(tmp_path / "data")
    (tmp_path / "own.py").write_text(TASK_SOURCE.format(base=base))
    plan = make_plan(
        data,
        tmp_path / "out",
        {"data.positive": None},
        stages={"own": {"task": f"{tmp_path}/own.py:Own"}},
        arms={"only": ["own"]},
    )

    with mock.patch(
        "stagesweep.trainables.training.device._is_bf16_faster_on_cpu", return_value=True
    ):
        stage = finish_training(create_trainer(plan)).stage
        weights_path = plan.store.get_stage_files(stage.directory_name).weights_path
        checkpoints = TaskCheckpoints(
            stage.tasks[0], stage.data.target_schema, stage.train, [weights_path]
        )
        [prediction] = Predictor(stage.model, 32, {"own": checkpoints})([data / "images/0000.png"])

    assert read_source_result(stage, plan.store).precision != "float32"
    assert [*prediction.probabilities, *prediction.soft_masks] == ["own"]


def create_selecting_trainer(directory, scores):
    """Return a trainer that selects on a metric whose value in each epoch is one of `scores`."""
    (directory / "metric.py").write_text(METRIC_SOURCE)
    plan = make_plan(
        generate_numeric_column(directory / "data"),
        directory / "out",
        {"data.positive": None, "train.epochs": len(scores), "train.select": "score"},
        metrics={"multiclass": f"{directory}/metric.py:score"},
        arms={"only": ["multiclass"]},
    )
    import_file(directory / "metric.py").values = iter(scores)
    return create_trainer(plan)


def test_trainer_skips_epochs_whose_selection_metric_is_undefined(tmp_path):
    trainer = finish_training(create_selecting_trainer(tmp_path, [math.nan, -5, math.inf]))

    assert len(trainer.history) == 3
    assert trainer.best_record["epoch"] == 2


def test_trainer_fails_if_the_selection_metric_is_undefined_in_every_epoch(tmp_path):
    trainer = create_selecting_trainer(tmp_path, [math.nan, math.nan])

    with closing(trainer), pytest.raises(InputError, match=r"multiclass\.score was not finite"):
        finish_training(trainer)

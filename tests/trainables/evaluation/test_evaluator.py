"""Overlap metrics of predicted masks, and the scores of a finished stage."""

import numpy as np
import pytest
import torch
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from sklearn.metrics import f1_score, jaccard_score
from torch import nn

from stagesweep.data.schema import Batch
from stagesweep.data.targets import MASK
from stagesweep.models import Backbone, Head, MultiTaskModel
from stagesweep.trainables.evaluation.evaluator import evaluate_split
from stagesweep.trainables.tasks import TASKS
from stagesweep.trainables.training.device import DeviceContext

CPU_CONTEXT = DeviceContext(
    torch.device("cpu"),
    torch.float32,
    is_auto_precision=False,
    torch_thread_count=1,
    loader_thread_count=1,
)


class ConstantDecoder(Head):
    """Returns the given logits for any features."""

    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def forward(self, features, image_size):
        return self.logits


@pytest.fixture(scope="module")
def validation_split(lesions):
    plan = make_plan(lesions, arms={"only": ["segmentation"]})
    [stage] = plan.get_stages("only", 0)
    return plan.splits[stage.data.validation]


def evaluate_masks(split, predicted_masks, true_masks):
    masks = torch.as_tensor(true_masks, dtype=torch.bool)
    images = torch.zeros(*masks.shape, 3, dtype=torch.uint8)
    batch = Batch(images, {MASK: masks}, {MASK: torch.ones(len(masks), dtype=torch.bool)})
    decoder = ConstantDecoder(torch.as_tensor(predicted_masks, dtype=torch.float32)[:, None] - 0.5)
    model = MultiTaskModel(Backbone(nn.Identity(), masks.shape[1]), {"decoder": decoder})
    return evaluate_split(model, split, [batch], CPU_CONTEXT, TASKS.values()).predictions


def test_evaluate_split_matches_scikit_learns_overlap_metrics(validation_split):
    image_count = len(validation_split)
    generator = np.random.default_rng(0)
    noise = generator.random((2, image_count, 9, 9))
    predicted_masks, true_masks = noise < generator.random((2, image_count, 1, 1))
    true_masks[[0, 1]] = False
    predicted_masks[[0, 2]] = False
    metrics = evaluate_masks(validation_split, predicted_masks, true_masks).compute_metrics()
    arguments = {
        "y_true": true_masks.reshape(image_count, -1),
        "y_pred": predicted_masks.reshape(image_count, -1),
        "average": "samples",
        "zero_division": 1,
    }
    assert metrics["segmentation.dice"] == pytest.approx(f1_score(**arguments))
    assert metrics["segmentation.iou"] == pytest.approx(jaccard_score(**arguments))


def test_evaluate_split_scores_an_empty_mask_one_only_for_an_empty_prediction(validation_split):
    empty = [[0, 0], [0, 0]]
    left = [[1, 0], [1, 0]]
    top = [[1, 1], [0, 0]]
    predictions = evaluate_masks(
        validation_split, [empty, empty, left, left], [empty, left, empty, top]
    )
    arrays = predictions.outputs["segmentation"].arrays
    assert arrays["dice"] == pytest.approx([1, 0, 0, 1 / 2])
    assert arrays["iou"] == pytest.approx([1, 0, 0, 1 / 3])
    assert arrays["empty"].tolist() == [1, 0, 0, 0]


def test_score_stage_reproduces_the_validation_of_the_best_epoch(lesions, tmp_path):
    plan = make_plan(lesions, tmp_path, ["train.epochs=3"], arms={"only": ["joint"]})
    run_jobs(plan, plan.list_jobs("only", 0))
    [stage] = plan.build_run_record("only", 0).stages
    result = plan.store.get_stage_files(stage.directory_name).read_result()
    split_id = stage.split_ids["binary"]["validation"]
    score = plan.store.get_score_files(stage.directory_name, split_id).read_score(result)
    validation_metrics = dict(result.validation)
    del validation_metrics["loss"]
    assert validation_metrics.items() < score.metrics.items()
    assert result.macs > result.parameters > 0

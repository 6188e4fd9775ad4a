import numpy as np
import pytest

from stagesweep.analysis import resample_groups
from stagesweep.analysis.statistics.bootstrap import DRAW_COUNT, bootstrap_metric
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.metrics import SampleOutputs


def make_predictions(scores):
    groups = [f"lesion{index // 4}" for index in range(len(scores))]
    return Predictions(groups, groups, {"segmentation": SampleOutputs({"iou": scores})})


def test_resample_groups_draws_whole_groups():
    weights = resample_groups(make_predictions(np.ones(200)).groups)
    assert (weights[:, 0] == weights[:, 3]).all()
    assert (weights.sum(1) == 200).all()


@pytest.mark.parametrize("group_count", [50, 1500])  # the draws of the latter come in two chunks
def test_bootstrap_metric_uses_the_same_draws_in_every_call(group_count):
    baseline, gains = np.repeat(np.random.default_rng(0).random((2, group_count)), 4, axis=1)
    [value], [base] = bootstrap_metric([make_predictions(baseline)], "segmentation.iou")
    runs = [make_predictions(baseline + 0.1), make_predictions(baseline + gains)]
    _, [constant, varying] = bootstrap_metric(runs, "segmentation.iou")
    assert value == pytest.approx(baseline.mean())
    assert len(np.unique(base)) == DRAW_COUNT
    assert constant - base == pytest.approx(0.1)
    assert (varying - base).std() == pytest.approx(gains.std() / group_count**0.5, rel=0.1)

"""The winners' plan and `best.yaml`, where the spec names parts that only the losers had."""

import pytest
from helpers.shapes import generate_numeric_column
from helpers.specs import make_spec

from stagesweep.sweeps import SweepPlan, load_spec, plan
from stagesweep.sweeps.best_spec import build_best_spec
from stagesweep.sweeps.search.winners import Winner, freeze_winners

SOURCE = """
from stagesweep.trainables import RegressionTask
class Area(RegressionTask): column = "area"
def bias(true, predicted): return (predicted - true).mean()
def squared(logits, targets): return (logits.softmax(1)[:, 0] - targets).square()
"""
LEARNING_RATES = {"multiclass.lr": [0.1]}
FINAL_METRICS = ["macro_f1", "segmentation.iou@final"]
CASES = {
    "weight of a losing loss": {
        "train.loss_weights": {"squared": 2},
        "search.space": {"train.loss.multiclass": ["focal", "my.py:squared"]},
    },
    "searched weight of a losing loss": {
        "search.space": {
            "train.loss.multiclass": ["focal", "my.py:squared"],
            "train.loss_weights.squared": [1, 2],
        }
    },
    "replay of a dropped stage": {
        "arms.dropped": ["other", "multiclass"],
        "stages.other.task": "segmentation",
        "train.replay": {"other": 1},
    },
    "select on a dropped task": {
        "arms.dropped": ["segmentation", "multiclass"],
        "stages.multiclass.select": FINAL_METRICS,
    },
    "select in a stage that is not last": {
        "arms.kept": ["multiclass", "segmentation"],
        "arms.dropped": ["segmentation", "multiclass"],
        "train.select": "loss",
        "stages.multiclass.select": FINAL_METRICS[1],
    },
    "metric of a dropped plug-in": {
        "arms.dropped": ["size", "multiclass"],
        "stages.size.task": "my.py:Area",
        "metrics.size": "my.py:bias",
        "train.loss_weights.size": 1,
    },
    "planned metric of a dropped task": {
        "arms.dropped": ["segmentation", "multiclass"],
        "compare.metrics": ["multiclass.accuracy", "segmentation.iou@final"],
        "compare.margin": {"segmentation.iou@final": 0.02},
    },
    "overridden freeze": {
        "arms.kept.train.freeze": {"levels": 1},
        "search.space": {"multiclass.freeze.levels": [2]},
    },
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    generate_numeric_column(root / "data")
    (root / "my.py").write_text(SOURCE)
    return root


@pytest.mark.parametrize("changes", CASES.values(), ids=CASES)
def test_build_best_spec_is_valid_and_has_the_compared_stages(directory, changes, monkeypatch):
    monkeypatch.chdir(directory)
    search = {"space": LEARNING_RATES, "objective": "multiclass.accuracy", "keep_arms": 1}
    spec = make_spec("data", arms={"kept": ["multiclass"]}, search=search)
    spec["data"] = {"path": "data", "image_size": 32}
    spaces = plan(load_spec(spec, changes)).searches
    winners = [Winner(each, next(each.iterate_grid()), each.arm == "kept") for each in spaces]
    compared = SweepPlan(freeze_winners(winners), base=spaces[0].plan)

    best = plan(build_best_spec(compared)).sweep

    assert list(best.arms) == ["kept"]
    assert best.build_run_record("kept", 0) == compared.build_run_record("kept", 0)

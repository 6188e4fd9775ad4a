"""Search spaces: the stages that each setting affects, and the searches that are rejected."""

import re
from dataclasses import replace

import pytest
from helpers.specs import make_plan, make_spec

from stagesweep.data import InputError
from stagesweep.sweeps import run
from stagesweep.sweeps.search.space_builder import build_search_spaces
from stagesweep.trainables.tasks import TASKS

SEARCH = {
    "trials": 8,
    "space": {
        "multiclass.loss_weights.binary": {"low": 0.05, "high": 4, "log": True},
        "multiclass.batch_size": [8, 16, 24],
    },
}


def test_build_search_spaces_finds_each_settings_first_stage_in_each_arm(lesions):
    space = {"multiclass.lr": [1, 2], "binary.lr": [3, 4], "segmentation.loss_weights.dice": [1, 2]}

    seg_first, cls_first = build_search_spaces(make_plan(lesions, search={"space": space}))

    assert seg_first.stage_indices == dict(zip(space, [2, 1, 0], strict=True))
    assert cls_first.stage_indices == {"multiclass.lr": 1, "binary.lr": 0}
    assert (seg_first.depth, cls_first.depth) == (3, 2)
    assert cls_first.trial_count == 4 + 1  # the spec's own values are not in the space
    grid = [(point["binary.lr"], point["multiclass.lr"]) for point in cls_first.iterate_grid()]
    assert grid == [(3, 1), (3, 2), (4, 1), (4, 2)]


def test_build_search_spaces_keeps_what_identifies_a_stored_study(lesions):
    space = {
        "multiclass.loss_weights.binary": [1, 2],
        "multiclass.batch_size": {"low": 8, "high": 24, "step": 8},
        "multiclass.select": ["macro_f1", None],
    }
    objective = {"multiclass.macro_f1": 1, "segmentation.iou": 0.5}

    arm, _ = build_search_spaces(
        make_plan(lesions, search={"space": space, "objective": objective})
    )

    assert arm.objective_digest == "370423d8f01f805b"
    assert list(map(repr, arm.distributions.values())) == [
        "CategoricalDistribution(choices=(1.0, 2.0))",
        "IntDistribution(high=24, log=False, low=8, step=8)",
        "CategoricalDistribution(choices=('macro_f1', None))",
    ]


def test_build_search_spaces_negates_a_metric_for_which_lower_is_better(lesions, monkeypatch):
    metrics = TASKS["multiclass"].metrics
    monkeypatch.setitem(metrics, "macro_f1", replace(metrics["macro_f1"], higher_is_better=False))
    objective = {"multiclass.macro_f1": 2, "multiclass.accuracy": 1}

    space, _ = build_search_spaces(make_plan(lesions, search=SEARCH | {"objective": objective}))

    assert space.objective == {"multiclass.macro_f1": -2, "multiclass.accuracy": 1}


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"space": {"joint.lr": [1, 2]}}, "no arm uses 'joint'"),
        ({"space": {"binary.loss_weights.dice": [0, 1]}}, "no arm uses this setting"),
        ({"space": {"train.lr_floor": [0, 1]}}, "no arm uses this setting"),
        ({"space": {"multiclass.batchsize": [8]}}, "Did you mean 'batch_size'?"),
        ({"space": {"train.lr": {"low": 1, "high": 0.1}}}, "low (1) must be less than high (0.1)"),
        ({"space": {"train.lr": {"low": 0, "high": 1, "log": True}}}, "a low above 0"),
        ({"space": {"train.batch_size": [0, 8]}}, "greater than or equal to 1"),
        ({"space": {"train.loss_weights.binary": [0, 1]}}, "its own loss no weight"),
        ({**SEARCH, "objective": "test.multiclass.accuracy"}, "is a test metric"),
        ({**SEARCH, "objective": "multiclass.accuracy@test"}, "is a test metric"),
        ({**SEARCH, "objective": "multiclass.cam_in_mask"}, "cannot guide a search"),
        ({**SEARCH, "sampler": "grid"}, "a grid takes choices"),
    ],
)
def test_run_rejects_an_invalid_search_before_training(lesions, tmp_path, search, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run(make_spec(lesions, search=search), tmp_path)
    assert not (tmp_path / "stages").exists()

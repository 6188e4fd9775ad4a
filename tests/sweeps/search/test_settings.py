"""Every setting can be searched: its values, its first stage, and its way into the winners."""

import csv
import json
import re
import shutil

import pytest
from helpers.local_executor import run_in_process
from helpers.specs import make_plan, write_spec_file

from stagesweep.data import InputError
from stagesweep.sweeps import SweepPlan, load_spec, plan
from stagesweep.sweeps.search.space_builder import build_search_spaces
from stagesweep.trainables.train_config import FreezeConfig, TrainConfig

ARMS = {"a": ["segmentation", "multiclass"]}
FOCAL = {"loss": {"multiclass": "focal"}}
# Each key's domain, the `train` values that it needs, and the first stage that it affects.
CASES = {
    "epochs": ({"low": 2, "high": 5}, {}, 0),
    "batch_size": ([8, 16], {}, 0),
    "micro_batch": ([4, None], {}, 0),
    "optimizer": (["adam", "sgd"], {}, 0),
    "momentum": ({"low": 0, "high": 0.9}, {"optimizer": "sgd"}, 0),
    "lr": ({"low": 1e-4, "high": 1, "log": True}, {}, 0),
    "weight_decay": ([0, 0.1], {}, 0),
    "schedule": (["constant", "cosine"], {}, 0),
    "lr_decay": ([0.5, 1], {}, 0),
    "lr_floor": ([0, 0.5], {"schedule": "cosine"}, 0),
    "warmup_epochs": ({"low": 0, "high": 2}, {}, 0),
    "gradient_clip": ([0, 1], {}, 0),
    "layer_decay": ({"low": 0.5, "high": 1}, {}, 0),
    "freeze": (["none", "backbone", {"levels": 2}, {"levels": 1, "epochs": 1}], {}, 0),
    "freeze.levels": ({"low": 0, "high": 3}, {}, 0),
    "freeze.epochs": ([0, 1, None], {}, 0),
    "ema_decay": ({"low": 0, "high": 0.99}, {}, 0),
    "loss.segmentation": (["bce", ["bce", "dice"], ["tversky", "focal"]], {}, 0),
    "loss.multiclass": (["cross_entropy", "focal"], {}, 1),
    "loss_weights.dice": ({"low": 0, "high": 2}, {}, 0),
    "loss_weights.focal": ([0.5, 1], FOCAL, 1),
    "class_weights": (["none", "inverse", {"melanoma": 2}], {}, 1),
    "label_smoothing": ({"low": 0, "high": 0.2}, {}, 1),
    "focal_gamma": ({"low": 0, "high": 3}, FOCAL, 1),
    "tversky_beta": ({"low": 0.3, "high": 0.9}, {"loss": {"segmentation": "tversky"}}, 0),
    "sampler": (["shuffle", "balanced"], {}, 1),
    "replay": ([None, {"segmentation": 2}], {}, 1),
    "replay.segmentation": ({"low": 0, "high": 2}, {}, 1),
    "augment": (["sst", "none"], {}, 0),
    "select": ([None, ["segmentation.iou@final", "multiclass.accuracy@final"]], {}, 1),
    "patience": ({"low": 1, "high": 3}, {}, 0),
    "validation_crop": ([False, True], {}, 0),
    "precision": (["auto", "fp32"], {}, 0),
}
UNHASHED_CASES = {"compile": [False, True], "snapshots": [0, 2], "log_images": [False, True]}
LOSS_SOURCE = """
def squared(logits, targets):
    return (logits.sigmoid() - targets.float()).square().flatten(1).mean(1)
"""


def build_space(data, space, train=None, **sections):
    train = {"epochs": 3, **(train or {})}
    sweep = make_plan(data, arms=ARMS, train=train, search={"space": space}, **sections)
    [search_space] = build_search_spaces(sweep)
    return search_space


def test_build_search_spaces_has_a_case_for_each_field_of_train_config():
    fields = {key.partition(".")[0] for key in (*CASES, *UNHASHED_CASES)}
    assert fields == TrainConfig.model_fields.keys()


@pytest.mark.parametrize("key", CASES)
def test_build_search_spaces_accepts_a_setting_for_all_stages_and_for_one(lesions, key):
    domain, train, first_index = CASES[key]
    stage_index = 0 if key in ("loss.segmentation", "loss_weights.dice", "tversky_beta") else 1
    stage_name = ARMS["a"][stage_index]
    for name, index in {f"train.{key}": first_index, f"{stage_name}.{key}": stage_index}.items():
        space = build_space(lesions, {name: domain}, train)

        assert space.stage_indices == {name: index}
        trials = [space.build_stages(values) for values in space.list_extreme_values()]
        assert len({stages[index].key for stages in trials}) == len(trials) > 1
        params = [space.settings[name].get_param(stages[index]) for stages in trials]
        assert params == [values[name] for values in space.list_extreme_values()]
        spec_values = {name: space.get_spec_value(name)}
        assert space.build_stages(spec_values)[-1].key == space.build_stages({})[-1].key


@pytest.mark.parametrize("key", UNHASHED_CASES)
def test_build_search_spaces_rejects_a_field_that_changes_no_weight(lesions, key):
    with pytest.raises(InputError, match="no arm uses this setting"):
        build_space(lesions, {f"train.{key}": UNHASHED_CASES[key]})


def test_build_search_spaces_finds_the_first_stage_of_conditional_settings(lesions):
    space = build_space(
        lesions,
        {
            "train.momentum": {"low": 0.5, "high": 0.95},
            "multiclass.optimizer": ["adam", "sgd"],
            "train.focal_gamma": [1, 3],
            "train.loss.binary": ["cross_entropy", "focal"],
            "train.loss_weights.binary": {"low": 0, "high": 1},
        },
        train={"loss_weights": {"binary": 0}},
    )

    assert space.stage_indices == dict.fromkeys(space.settings, 1)
    assert "train.momentum" in space.list_inactive_settings({})
    values = {
        "multiclass.optimizer": "sgd",
        "train.loss_weights.binary": 1,
        "train.loss.binary": "cross_entropy",
    }
    assert space.list_inactive_settings(values) == ["train.focal_gamma"]


def test_build_search_spaces_registers_the_splits_of_each_combination(lesions):
    sizes = {"data.image_size": [32, 48], "data.train_fraction": [0.5, 1]}
    space = build_space(
        lesions, sizes | {"model.decoder": ["sst", "unet"], "train.replay.segmentation": [0, 1]}
    )
    split_ids = set(space.plan.splits)

    trials = [space.build_stages(values) for values in space.iterate_grid()]

    assert space.stage_indices == dict(zip(space.settings, [0, 0, 0, 1], strict=True))
    assert len({stages[-1].key for stages in trials}) == space.trial_count == 16
    assert set(space.plan.splits) == split_ids
    assert {stages[0].key for stages in trials} <= {
        each.key for each in space.list_extreme_stages()
    }
    assert space.build_stages({})[-1].key in {stages[-1].key for stages in trials}


def test_plan_accepts_a_setting_of_the_spec_that_only_a_choice_uses(lesions, tmp_path):
    train = {"momentum": 0.5, "tversky_beta": 0.6, "loss_weights": {"tversky": 2}}
    space = {"train.optimizer": ["adam", "sgd"], "train.loss.segmentation": ["bce", "tversky"]}
    spec_path = write_spec_file(tmp_path, lesions, arms=ARMS, train=train, search={"space": space})

    [search_space] = plan(spec_path).searches

    stage, _ = search_space.build_stages(dict(zip(space, ["sgd", "tversky"], strict=True)))
    assert stage.hash_inputs["train"].items() >= {"momentum": 0.5, "tversky_beta": 0.6}.items()


def test_build_search_spaces_replaces_the_specs_freeze_with_a_choice(lesions):
    space = build_space(lesions, {"train.freeze": [{"levels": 2}]}, {"freeze": {"epochs": 1}})

    first_stage, _ = space.build_stages({"train.freeze": "levels=2"})

    assert first_stage.train.freeze_config == FreezeConfig(levels=2)
    assert space.get_spec_value("train.freeze") == "epochs=1"


def test_build_search_spaces_replaces_the_specs_replay_with_a_choice(lesions):
    arms = {"a": ["segmentation", "multiclass", "binary"]}
    search = {"space": {"binary.replay": ["multiclass"]}, "objective": "binary.accuracy"}
    sweep = make_plan(lesions, arms=arms, train={"replay": "segmentation"}, search=search)
    [space] = build_search_spaces(sweep)

    last_stage = space.build_stages(next(space.iterate_grid()))[-1]

    assert [earlier.task for earlier in last_stage.earlier_tasks] == ["multiclass"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"train.momentum": [0.5, 0.8]}, "as it needs `optimizer: sgd`"),
        ({"train.focal_gamma": [1, 3]}, "does not have focal"),
        ({"segmentation.label_smoothing": [0, 0.1]}, "no arm uses this setting"),
        ({"segmentation.replay.multiclass": [0, 1]}, "no earlier stage trains multiclass"),
        ({"train.replay.segmentaton": [0, 1]}, "Did you mean 'segmentation'?"),
        ({"train.loss_weights.dise": {"low": 0, "high": 1}}, "Did you mean 'dice'?"),
        ({"train.loss.multiclass": ["focal", "dice"]}, "multiclass has no loss 'dice'"),
        ({"train.loss.multiclass": ["focal", "missing.py:f"]}, "there is no such file"),
        ({"train.select": {"low": 0, "high": 1}}, "give a list of choices"),
        ({"train.freeze.levels": [1, 20]}, "freeze.levels"),
        ({"train.freeze": ["none"], "train.freeze.levels": [1]}, "Search only one of them"),
        ({"model.decoder": ["unet", "unett"]}, "not 'unett'"),
        ({"model.dropout": [0, 0.1]}, "one of model.decoder, data.image_size"),
        ({"data.image_size": {"low": 32, "high": 64}}, "a list of choices, not a range"),
        ({"data.image_size": [32, None]}, "null is not a valid choice"),
        ({"data.train_fraction": [0.5, 2]}, "less than or equal to 1"),
    ],
)
def test_plan_rejects_an_invalid_or_unused_choice(lesions, tmp_path, space, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(write_spec_file(tmp_path, lesions, arms=ARMS, search={"space": space}))


def test_study_digest_follows_a_choices_code_but_not_its_directory(lesions, tmp_path):
    def read_digest(directory):
        [space] = build_search_spaces(SweepPlan(load_spec(directory / "spec-in.yaml")))
        return space.study_digest

    original = tmp_path / "original"
    original.mkdir()
    (original / "my.py").write_text(LOSS_SOURCE)
    search = {"space": {"train.loss.segmentation": ["bce", "my.py:squared"]}}
    write_spec_file(original, lesions, arms=ARMS, search=search)
    moved = shutil.copytree(original, tmp_path / "moved")
    edited = shutil.copytree(original, tmp_path / "edited")
    (edited / "my.py").write_text(LOSS_SOURCE.replace("square()", "abs()"))

    assert read_digest(original) == read_digest(moved) != read_digest(edited)


def test_run_gives_the_winners_values_to_best_yaml_and_to_the_final_seeds(lesions, tmp_path):
    (tmp_path / "my.py").write_text(LOSS_SOURCE)
    space = {
        "data.image_size": [48],
        "data.train_fraction": [0.5],
        "model.decoder": ["unet"],
        "train.loss.segmentation": [["my.py:squared", "bce"]],
        "multiclass.freeze": [{"levels": 1}],
        "multiclass.replay.segmentation": [2],
        "train.lr": [0.001],
        "train.optimizer": ["adamw"],
        "train.momentum": [0.5],
    }
    # The spec's own values diverge, and so never win.
    train = {"epochs": 1, "batch_size": 8, "lr": 1e30, "optimizer": "sgd"}
    spec_path = write_spec_file(tmp_path, lesions, arms=ARMS, train=train, search={"space": space})
    out = tmp_path / "out"

    outcome = run_in_process(spec_path, out)

    assert not outcome.failures
    rows = list(csv.DictReader((out / "search.csv").read_text().splitlines()))
    assert [[row[name] for name in space] for row in rows] == [
        ["32", "1.0", "sst", "bce+dice", "none", "0.0", "1e+30", "sgd", "0.9"],
        ["48", "0.5", "unet", "my.py:squared+bce", "levels=1", "2.0", "0.001", "adamw", "0.5"],
    ]
    arm = load_spec(out / "best.yaml").arms["a"]
    assert (arm.data.image_size, arm.data.train_fraction, arm.model.decoder) == (48, 0.5, "unet")
    assert arm.train.momentum is None
    [run] = outcome.results.manifest.runs
    first, last = (
        json.loads((out / "stages" / name / "stage.json").read_text())
        for name in run.directory_names
    )
    assert (first["data"]["image_size"], first["model"]["decoder"]) == (48, "unet")
    assert first["train"]["loss_weights"].keys() == {"bce", "segmentation.squared"}
    assert last["train"]["freeze"]["levels"] == 1
    assert last["train"]["earlier_tasks"][0]["replay_weight"] == 2
    assert not plan(out / "best.yaml", out).pending_stages
    assert not plan(out / "spec.yaml", out).searches

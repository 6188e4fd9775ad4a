"""How `replay`, `select` with `@final` and an arm's `data` resolve to stages and keys."""

import pytest
from helpers.builders import DatasetBuilder
from helpers.specs import make_plan, make_spec
from helpers.sweeps import run_until_training

from stagesweep.data import InputError
from stagesweep.sweeps import load_spec, plan
from stagesweep.sweeps.spec.writer import write_spec

ORDERS = {"seg-first": ["segmentation", "multiclass"], "cls-first": ["multiclass", "segmentation"]}


def get_stages(data, changes, arm="seg-first", arms=ORDERS):
    return make_plan(data, changes=changes, arms=arms).get_stages(arm, 0)


def list_keys(data, changes, arm="seg-first"):
    return [stage.key for stage in get_stages(data, changes, arm)]


def list_source_weights(stage):
    return [{term.name: term.weight for term in source.loss_terms} for source in stage.sources]


def write_partial_annotations(root, mask_indices, label_indices):
    builder = DatasetBuilder(root, 0)
    rows = []
    for index in range(60):
        builder.write_image(f"images/{index}.png")
        mask = f"masks/{index}.png" if index in mask_indices else ""
        if mask:
            builder.write_mask(mask)
        label = ("melanoma", "carcinoma", "nevus")[index % 3] if index in label_indices else ""
        rows.append([f"images/{index}.png", mask, label, f"patient{index}"])
    builder.write_table("labels.csv", "image,mask,label,patient", rows)
    return root


def test_replay_changes_only_the_stages_after_its_task(lesions):
    changes = {"train.replay": {"segmentation": 1}}
    assert list_keys(lesions, changes, "cls-first") == list_keys(lesions, {}, "cls-first")
    first_key, second_key = list_keys(lesions, changes)
    assert first_key == list_keys(lesions, {})[0]
    assert second_key != list_keys(lesions, {})[1]
    assert second_key != list_keys(lesions, {"train.replay": {"segmentation": 2}})[1]
    assert second_key == list_keys(lesions, {"train.replay": "segmentation"})[1]


def test_replay_scales_the_losses_that_the_earlier_stage_used(lesions):
    earlier = {"loss": {"segmentation": ["bce", "tversky"]}, "loss_weights": {"tversky": 3}}
    changes = {"stages.segmentation": earlier, "train.replay": {"segmentation": 0.5}}
    replayed = {"replay.segmentation.bce": 0.5, "replay.segmentation.tversky": 1.5}
    stage = get_stages(lesions, changes)[1]
    assert list_source_weights(stage) == [{"multiclass": 1, "binary": 1, **replayed}]
    assert stage.selection_metrics == ["multiclass.accuracy"]


@pytest.mark.parametrize(
    ("mask_indices", "label_indices", "source_count"),
    [(range(50), range(60), 1), (range(20), range(60), 2), (range(60), range(50), 2)],
)
def test_replay_keeps_the_stages_own_samples(tmp_path, mask_indices, label_indices, source_count):
    data = write_partial_annotations(tmp_path / "data", mask_indices, label_indices)
    sample_names = []
    for changes in ({}, {"train.replay": {"segmentation": 1}}):
        sweep = make_plan(data, changes=changes, arms=ORDERS)
        stage = sweep.get_stages("seg-first", 0)[1]
        sample_names.append([sample.image for sample in sweep.splits[stage.data.train].samples])
    assert sample_names[0] == sample_names[1]
    assert len(stage.sources) == source_count


def test_replay_of_the_same_task_on_other_data_has_its_own_metric_prefix(lesions, tmp_path):
    other_data = write_partial_annotations(tmp_path / "data", range(60), range(60))
    changes = {
        "stages.other": {"task": "segmentation", "data": str(other_data)},
        "train.replay": {"other": 1},
        "train.select": ["segmentation.iou@final", "other.dice@final"],
    }
    first, second = get_stages(lesions, changes, "a", {"a": ["other", "segmentation"]})
    assert [source.data for source in second.sources] == [second.data, first.data]
    assert second.selection_metrics == ["segmentation.iou", "segmentation_1.dice"]


@pytest.mark.parametrize("weights", [{"joint": 1, "binary": 0}, {"binary": 0, "joint": 1}])
def test_replay_weight_of_a_task_overrides_that_of_its_stage(lesions, weights):
    arms = {"a": ["joint", "segmentation"]}
    stage = get_stages(lesions, {"train.replay": weights}, "a", arms)[1]
    assert [earlier.task for earlier in stage.earlier_tasks] == ["multiclass"]


@pytest.mark.parametrize("empty", [{}, []])
def test_replay_is_turned_off_by_an_empty_override(lesions, empty):
    changes = {"train.replay": "segmentation", "arms.seg-first.train.replay": empty}
    assert list_keys(lesions, changes) == list_keys(lesions, {})


@pytest.mark.parametrize("names", ["segmentation", ["segmentation", "binary"]])
def test_load_spec_keeps_the_other_names_of_a_replay_list(lesions, names):
    spec = load_spec(make_spec(lesions, train={"replay": names}), ["train.replay.binary=2"])
    assert spec.train.replay == {"segmentation": 1, "binary": 2}


def test_write_spec_keeps_a_freeze_without_limits(lesions, tmp_path):
    spec = load_spec(make_spec(lesions), ["train.freeze.levels=null"])
    write_spec(spec, tmp_path / "spec.yaml")
    assert load_spec(tmp_path / "spec.yaml").train.freeze_config == spec.train.freeze_config


def test_run_lists_the_images_of_the_largest_train_fraction_in_splits_csv(lesions, tmp_path):
    changes = {"data.train_fraction": 0.25, "arms.seg-first.data.train_fraction": 1}
    run_until_training(make_spec(lesions, arms=ORDERS), tmp_path / "arm", changes)
    run_until_training(make_spec(lesions, arms=ORDERS), tmp_path / "full")
    assert (tmp_path / "arm/splits.csv").read_text() == (tmp_path / "full/splits.csv").read_text()


def test_select_final_applies_to_each_arms_last_stage_only(lesions):
    changes = {"train.select": ["multiclass.accuracy@final", "segmentation.iou@final"]}
    for arm in ORDERS:
        first, last = get_stages(lesions, changes, arm)
        assert first.key == list_keys(lesions, {}, arm)[0]
        assert last.selection_metrics == ["multiclass.accuracy", "segmentation.iou"]
        assert list_source_weights(last)[1:] == [{}]


def test_stage_key_ignores_settings_that_have_no_effect(lesions):
    neutral_settings = {
        "warmup_epochs": 0,
        "layer_decay": 1,
        "ema_decay": 0,
        "freeze": "none",
        "sampler": "shuffle",
        "momentum": 0.5,
        "focal_gamma": 1,
        "replay": {"segmentation": 0},
    }
    changes = {f"train.{name}": value for name, value in neutral_settings.items()}
    assert list_keys(lesions, changes) == list_keys(lesions, {})
    label_changes = {"train.label_smoothing": 0.1, "train.sampler": "balanced"}
    assert list_keys(lesions, label_changes)[0] == list_keys(lesions, {})[0]
    frozen_keys = list_keys(lesions, {"train.freeze": "backbone"})
    assert list_keys(lesions, {"train.freeze": {"epochs": 9}}) == frozen_keys


def test_arm_data_equals_the_top_level_setting_and_keeps_the_test_images(lesions):
    settings = {"image_size": 48, "train_fraction": 0.5}
    sweep = make_plan(lesions, changes={"arms.seg-first.data": settings}, arms=ORDERS)
    top_level_changes = {f"data.{name}": value for name, value in settings.items()}
    keys = {arm: [stage.key for stage in sweep.get_stages(arm, 0)] for arm in ORDERS}
    assert keys["seg-first"] == list_keys(lesions, top_level_changes)
    assert keys["cls-first"] == list_keys(lesions, {}, "cls-first")
    scores = (
        sweep.build_run_record(arm, 0).find_score("multiclass.accuracy", "test") for arm in ORDERS
    )
    first_split, second_split = (sweep.splits[score.split_id] for score in scores)
    assert first_split.samples == second_split.samples
    assert len(sweep.hypotheses) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.replay": {"segmentaton": 1}}, "no task or stage 'segmentaton'. Did you mean"),
        ({"train.replay": {"binary": 1}}, "no earlier stage trains binary"),
        ({"arms.seg-first.stages.segmentation.replay": "multiclass"}, "no earlier stage trains"),
        ({"stages.multiclass.select": "segmentation.iou"}, "Write segmentation.iou@final"),
        ({"train.select": "segmentation.iuo@final"}, "no metric 'segmentation.iuo'"),
        ({"train.select": "multiclass.cam_in_mask@final"}, "no metric 'multiclass.cam_in_mask'"),
        ({"arms.seg-first.stages.segmentation.select": "segmentation.dice@final"}, "last stage"),
        ({"stages.multiclass.select": ["loss", "accuracy"]}, "different units"),
        ({"train.momentum": 0.5}, "needs `optimizer: sgd`"),
        ({"train.focal_gamma": 1}, "does not have focal"),
        ({"train.tversky_beta": 0.5}, "does not have tversky"),
        ({"train.loss_weights.tversky": 2}, "has no effect"),
        ({"train.loss_weights.tverski": 2}, "unknown key. Did you mean 'tversky'"),
        ({"stages.segmentation.label_smoothing": 0.1}, "class labels or findings"),
        ({"stages.segmentation.sampler": "balanced"}, "class labels or findings"),
        ({"train.freeze": "backbone", "train.layer_decay": 0.8}, "whole backbone is frozen"),
        ({"train.freeze": 2}, "must be backbone, none, {levels: N}"),
        ({"train.loss": {"multiclass": "tversky"}}, "multiclass has no loss 'tversky'"),
        ({"train.loss": {"multiclass": "losses:focal"}}, "FILE.py:NAME"),
        ({"train.loss": {"multiclass": "absent.py:compute_loss"}}, "there is no such file"),
        ({"arms.seg-first.data.limit": 10}, "arms.seg-first.data.limit: unknown key"),
        ({"metrics": {"multiclass": "accuracy"}}, "takes FILE.py:FUNCTION"),
    ],
)
def test_plan_refuses_a_wrong_or_unused_setting(lesions, changes, message):
    with pytest.raises(InputError) as error:
        plan(make_spec(lesions, arms=ORDERS), changes=changes)
    assert message in str(error.value)

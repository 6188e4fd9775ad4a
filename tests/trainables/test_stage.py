"""A stage's key changes exactly when its weights can."""

import shutil

import pytest
from helpers.specs import make_plan
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stagesweep.trainables.model_config import ModelConfig
from stagesweep.trainables.stage import Stage, StageData
from stagesweep.trainables.train_config import TrainConfig

STAGE_SETTINGS = st.fixed_dictionaries(
    {"seed": st.integers(0, 2), "lr": st.sampled_from([1, 1e-3]), "epochs": st.integers(1, 2)}
)
LINEAGE_SETTINGS = st.lists(STAGE_SETTINGS, min_size=1, max_size=2)


def list_keys(plan, arm="seg-first"):
    return [stage.key for stage in plan.build_stages(plan.arms[arm], 0)]


def compare_keys(old_plan, new_plan, arm="seg-first"):
    """Return, for each stage of `arm`, whether its key differs between the plans."""
    key_pairs = zip(list_keys(old_plan, arm), list_keys(new_plan, arm), strict=True)
    return [old_key != new_key for old_key, new_key in key_pairs]


def make_stage(seed=0, parent=None, **train_settings):
    data = StageData(train="t", validation="v", image_size=64, classes=("a", "b"), positive=("b",))
    return Stage(
        name="multiclass",
        task="multiclass",
        model=ModelConfig(),
        train=TrainConfig(**train_settings),
        data=data,
        seed=seed,
        parent=parent,
    )


def compute_last_key(lineage_settings):
    stage = None
    for settings in lineage_settings:
        stage = make_stage(parent=stage, **settings)
    return Stage.model_validate_json(stage.model_dump_json()).key


@pytest.mark.parametrize(
    ("change", "expected_changes"),
    [
        ("stages.multiclass.lr=0.5", [False, False, True]),
        ("stages.binary.batch_size=4", [False, True, True]),
        ("train.loss_weights.multiclass=2", [False, False, True]),
        ("train.class_weights=inverse", [False, True, True]),
        ("train.loss_weights.dice=0", [True, True, True]),
        ("data.positive=[melanoma]", [False, True, True]),
        ("data.image_size=48", [True, True, True]),
        ("data.split.seed=1", [True, True, True]),
        ("train.lr_floor=0.5", [False, False, False]),
        ("stages.binary.micro_batch=4", [False, True, True]),
        ("train.micro_batch=16", [False, False, False]),
        ("train.snapshots=3", [False, False, False]),
        ("train.lr=0.003", [False, False, False]),
        ("resources.cpus_per_trial=2", [False, False, False]),
        ("stages.multiclass.select=accuracy", [False, False, False]),
    ],
)
def test_stage_key_changes_only_where_a_setting_has_an_effect(lesions, change, expected_changes):
    changed_plan = make_plan(lesions, changes=[change])
    assert compare_keys(make_plan(lesions), changed_plan) == expected_changes


def test_stage_key_ignores_paths_and_arm_names(lesions, own_lesions):
    moved_plan = make_plan(own_lesions, arms={"other": ["segmentation", "binary", "multiclass"]})
    assert list_keys(moved_plan, "other") == list_keys(make_plan(lesions))


def test_stage_key_changes_with_a_label(own_lesions):
    old_plan = make_plan(own_lesions)
    table_path = own_lesions / "labels.csv"
    table_path.write_text(table_path.read_text().replace(",nevus,", ",keratosis,", 1))
    assert compare_keys(old_plan, make_plan(own_lesions))[1:] == [True, True]


@pytest.mark.parametrize(
    ("split_name", "file_kind", "expected_changes"),
    [
        ("train", "image", [True, True, True]),
        ("validation", "mask", [False, False, True]),
        ("test", "image", [False, False, False]),
    ],
)
def test_stage_key_changes_with_a_file_that_the_stage_reads(
    own_lesions, tmp_path, split_name, file_kind, expected_changes
):
    old_plan = make_plan(own_lesions)
    sample = old_plan.collection.splits["data"][split_name].samples[0]
    path = sample.masks[0].path if file_kind == "mask" else sample.path
    shutil.copy2(path, tmp_path / "original")
    Image.open(path).rotate(180).save(path)
    shutil.copystat(tmp_path / "original", path)
    assert compare_keys(old_plan, make_plan(own_lesions), "cls-first") == expected_changes


def test_stage_key_ignores_groups_within_a_given_split_but_the_split_id_does_not(own_lesions):
    table_path = own_lesions / "labels.csv"
    header, *rows = table_path.read_text().split()
    split_names = {row: ("train", "validation", "test")[int(row[-5:]) % 3] for row in rows}
    score_ids = []
    # A row ends in its group's ID, so dropping the last digit merges groups.
    for row_end in (None, -1):
        lines = (f"{row[:row_end]}{name},{name}" for row, name in split_names.items())
        table_path.write_text("\n".join([f"{header},split", *lines]))
        run = make_plan(own_lesions).build_run_record("seg-first", 0)
        score_ids.append(run.find_score("multiclass.accuracy", "test"))
    old_id, new_id = score_ids
    assert old_id.directory_name == new_id.directory_name
    assert old_id.split_id != new_id.split_id


@given(LINEAGE_SETTINGS, LINEAGE_SETTINGS)
def test_stage_keys_are_equal_exactly_when_their_lineages_are(first, second):
    assert (compute_last_key(first) == compute_last_key(second)) == (first == second)


def test_stage_key_is_stable_across_versions():
    """If this fails, every existing store would train again. New settings must default to None."""
    assert make_stage().key == "819f48c5a9ecf235"

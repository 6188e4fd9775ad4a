"""Cross-validation, from the spec to the score files."""

import csv
from collections import Counter

import pytest
from helpers.local_executor import run_in_process
from helpers.specs import make_plan, make_spec
from helpers.sweeps import read_done_stages
from hypothesis import given, settings
from hypothesis import strategies as st

from stagesweep.data import InputError, generate_lesions
from stagesweep.sweeps import init, load_spec, plan
from stagesweep.sweeps.manifest_builder import build_manifest

ARMS = {
    "chain": ["segmentation", "multiclass"],
    "small": {"order": ["multiclass"], "data": {"train_fraction": 0.5, "image_size": 48}},
}
SEARCH = {"sampler": "grid", "space": {"multiclass.lr": [1e-3, 1e-2]}}


@pytest.fixture(scope="module")
def external_set(tmp_path_factory):
    return generate_lesions(tmp_path_factory.mktemp("external"), lesion_count=12, seed=1)


def list_groups(sweep, *split_ids):
    return {sample.group for split_id in split_ids for sample in sweep.splits[split_id].samples}


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@settings(max_examples=12)
@given(
    fold_count=st.integers(2, 6),
    split_seed=st.integers(0, 99),
    has_search=st.booleans(),
    data=st.data(),
)
def test_sweep_plan_tests_each_group_in_one_fold_and_never_with_a_model_that_saw_it(
    lesions, fold_count, split_seed, has_search, data
):
    seeds = data.draw(st.lists(st.integers(0, 20), min_size=fold_count, max_size=8, unique=True))
    changes = {"data.split": {"folds": fold_count, "seed": split_seed}}
    sections = {"search": SEARCH} if has_search else {}
    sweep = make_plan(lesions, changes=changes, arms=ARMS, seeds=seeds, **sections)
    tuning_groups = set()
    if has_search:
        stages = [stage for arm in ARMS for stage in sweep.build_stages(sweep.arms[arm], -1)]
        tuning_groups = list_groups(sweep, *(stage.data.validation for stage in stages))
        assert tuning_groups

    tested_by_fold = {}
    for run in build_manifest(sweep, seeds).runs:
        stages = sweep.get_stages(run.arm, run.seed)
        seen_ids = [each for stage in stages for each in (stage.data.train, stage.data.validation)]
        test_ids = [ids["test"] for stage in run.stages for ids in stage.split_ids.values()]
        tested = list_groups(sweep, *test_ids)
        assert run.fold == seeds.index(run.seed) % fold_count
        assert not tested & list_groups(sweep, *seen_ids)
        assert tested_by_fold.setdefault(run.fold, tested) == tested

    all_groups = {sample.group for sample in sweep.collection.datasets["data"].samples}
    test_counts = Counter(group for groups in tested_by_fold.values() for group in groups)
    assert len(all_groups) == 60
    assert test_counts == dict.fromkeys(all_groups - tuning_groups, 1)


def test_run_leaves_a_searchs_validation_groups_out_of_every_test_score(
    lesions, external_set, tmp_path
):
    arms = {"a": ["multiclass"], "b": {"order": ["multiclass"], "train": {"batch_size": 8}}}
    spec = make_spec(lesions, arms=arms, seeds=None, search=SEARCH)
    changes = {
        "data.split.folds": 3,
        "data.external.x": {"path": str(external_set), "shared_ids": False},
    }
    results = run_in_process(spec, tmp_path, changes).results
    validated_groups = [
        row["group"]
        for path in tmp_path.glob("scores/*/validation-*.csv")
        for row in read_rows(path)
        if path.parent.name == results.manifest.runs[0].stages[0].directory_name
    ]
    rows = [row for row in read_rows(tmp_path / "splits.csv") if row["source"] == "data"]
    tuning_groups = {row["group"] for row in rows if "0" in row["validation_folds"].split()}
    assert tuning_groups == set(validated_groups)
    assert tuning_groups == {row["group"] for row in rows if row["split"] == "validation"}

    assert [run.fold for run in results.manifest.runs] == [0, 1, 2] * 2
    for run in results.manifest.runs:
        tested = results.read_predictions(run, "multiclass.accuracy").groups
        assert (
            set(tested) == {r["group"] for r in rows if r["fold"] == str(run.fold)} - tuning_groups
        )
    assert len({run.find_score("multiclass", "x").split_id for run in results.manifest.runs}) == 1

    done_stages = read_done_stages(tmp_path)
    rerun = run_in_process(tmp_path / "best.yaml", tmp_path).results
    assert rerun.rows == results.rows
    assert read_done_stages(tmp_path) == done_stages


def test_run_applies_the_stopping_rule_fold_by_fold(lesions, tmp_path):
    frozen = {"order": ["segmentation"], "train": {"lr": 1e-12}}
    spec = make_spec(
        lesions,
        arms={"trained": ["segmentation"], "frozen": frozen},
        seeds={"min": 6, "max": 8},
        train={"epochs": 3, "batch_size": 8, "lr": 0.01},
    )
    results = run_in_process(spec, tmp_path, {"data.split.folds": 8}).results
    [comparison] = results.family.comparisons
    assert comparison.verdict == "better"
    assert comparison.n == comparison.decided_at < 8
    assert comparison.population_method == "folds"
    assert comparison.population_is_descriptive


def test_plan_refuses_a_stopping_rule_that_would_reuse_a_fold(lesions):
    with pytest.raises(InputError, match=r"seeds\.max is 8, but there are 5 folds"):
        plan(make_spec(lesions, seeds={"min": 5, "max": 8}), changes={"data.split.folds": 5})


def test_plan_names_the_folds_that_no_seed_runs(lesions):
    notes = make_plan(lesions, changes={"data.split.folds": 5}, seeds=3).notes
    assert any("Only 3 of the 5 folds are run" in note for note in notes)


def test_plan_names_the_fold_in_which_a_planned_metric_is_undefined(builder):
    rows = [(f"{i}.png", "rare" if i < 12 and i % 4 < 2 else "common", i, i % 4) for i in range(40)]
    for image, *_ in rows:
        builder.write_image(image)
    builder.write_table("labels.csv", "image,label,patient,fold", rows)
    spec = make_spec(builder.root, arms={"a": ["binary"]}, seeds=4)
    changes = {
        "data.positive": ["rare"],
        "data.split.folds": 4,
        "compare.metrics": "binary.macro_auc",
    }
    with pytest.raises(InputError, match=r"In fold 2: compare\.metrics: binary\.macro_auc is"):
        plan(spec, changes=changes)


@pytest.mark.parametrize(
    ("recipe", "column", "cells", "fold_count", "seed_count"),
    [
        ("quick", "site", "xy", 6, 6),
        ("finetune", "site", "xy", 8, 8),
        ("quick", "fold", "12345", 5, 5),
        ("quick", "split", ("train", "train", "val", "test", "train"), None, 6),
        ("dermvit", "site", "xy", None, 11),
    ],
)
def test_init_writes_as_many_folds_as_seeds_without_a_given_test_split(
    builder, tmp_path, recipe, column, cells, fold_count, seed_count
):
    rows = [(f"{i}.png", "abc"[i % 3], i, cells[i % len(cells)]) for i in range(30)]
    for image, *_ in rows:
        builder.write_image(image)
    builder.write_table("labels.csv", f"image,label,patient,{column}", rows)
    (tmp_path / "spec.yaml").write_text(init(builder.root, recipe))
    spec = load_spec(tmp_path / "spec.yaml")
    assert (spec.data.split.folds, spec.seeds) == (fold_count, seed_count)


def test_plan_names_the_folds_without_an_annotation_for_the_planned_metric(builder):
    rows = [(f"images/{i}.png", "ab"[i % 2], i, i % 5) for i in range(60)]
    for image, _, index, fold in rows:
        builder.write_image(image)
        if fold in (1, 2, 4):
            builder.write_mask(f"masks/{index}.png")
    builder.write_table("labels.csv", "image,label,patient,fold", rows)
    spec = make_spec(builder.root, arms={"a": ["segmentation"]}, seeds=5)
    with pytest.raises(InputError, match="cannot be scored in fold 0, 3, where no test image"):
        plan(spec, changes={"data.positive": None, "data.split.folds": 5})

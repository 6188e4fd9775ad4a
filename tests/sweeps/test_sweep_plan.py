import re
from collections import defaultdict
from dataclasses import FrozenInstanceError

import pytest
from helpers.specs import make_plan

from stagesweep.sweeps import SweepPlan, load_spec


def test_sweep_plan_keeps_each_lesion_in_one_split_across_tasks(lesions):
    plan = make_plan(lesions, arms={"all": ["segmentation", "binary", "multiclass", "joint"]})
    split_names_by_lesion = defaultdict(set)
    for split in plan.splits.values():
        for sample in split.samples:
            split_names_by_lesion[re.search(r"lesion\d+", sample.image)[0]].add(split.name)
    assert len(split_names_by_lesion) == 60
    assert {frozenset(names) for names in split_names_by_lesion.values()} == {
        frozenset([name]) for name in ("train", "validation", "test")
    }


def test_sweep_plan_is_immutable(lesions):
    plan = make_plan(lesions)
    with pytest.raises(FrozenInstanceError):
        plan.seeds = (5,)


def test_sweep_plan_reuses_the_data_of_its_base_and_builds_the_same_stages(lesions):
    base = make_plan(lesions)
    plan = SweepPlan(load_spec(base.spec, ["train.lr=0.5"]), base=base)
    expected = make_plan(lesions, changes=["train.lr=0.5"]).build_run_record("seg-first", 0)
    assert plan.collection is base.collection
    assert plan.build_run_record("seg-first", 0) == expected
    assert base.build_run_record("seg-first", 0) != expected

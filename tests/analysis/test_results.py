"""`Results` on stores whose stages and scores are written directly, without training."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.fake_results import write_fake_score, write_fake_stage
from helpers.specs import make_plan

from stagesweep.analysis import Results
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.tasks import TASKS

ARMS = {"high": ["segmentation"], "low": {"order": ["segmentation"], "train": {"lr": 0.1}}}


def make_results(data, out, seed_count, seeds):
    """Return the first `seed_count` of `seeds`, at each of which `high` has the greater IoU."""
    plan = make_plan(data, out, arms=ARMS, seeds=seeds)
    for seed in plan.seeds[:seed_count]:
        for arm, iou in (("high", 0.8 + seed / 100), ("low", 0.5)):
            [stage] = plan.get_stages(arm, seed)
            write_fake_stage(stage, plan.store)
            outputs = {"segmentation": SampleOutputs({"iou": np.array([iou])})}
            for split_id in plan.build_run_record(arm, seed).list_scored_splits(0):
                write_fake_score(stage, plan.store, split_id, Predictions(["a"], ["a"], outputs))
    return Results(plan.store, build_manifest(plan, plan.seeds[:seed_count]))


@pytest.mark.parametrize(("seed_count", "expected"), [(6, None), (7, None), (8, 8), (10, 8)])
def test_count_decisive_seeds_returns_the_first_rejection(lesions, tmp_path, seed_count, expected):
    results = make_results(lesions, tmp_path, seed_count, seeds={"min": 6, "max": 12})
    assert results.count_decisive_seeds() == expected


def test_count_decisive_seeds_returns_none_for_a_fixed_seed_count(lesions, tmp_path):
    assert make_results(lesions, tmp_path, 8, seeds=8).count_decisive_seeds() is None


@pytest.mark.parametrize(("higher_is_better", "expected"), [(True, "better"), (False, "worse")])
def test_family_follows_the_metrics_direction(
    lesions, tmp_path, monkeypatch, higher_is_better, expected
):
    metrics = TASKS["segmentation"].metrics
    monkeypatch.setitem(metrics, "iou", replace(metrics["iou"], higher_is_better=higher_is_better))
    [comparison] = make_results(lesions, tmp_path, 6, seeds=6).family.comparisons
    assert (comparison.a, comparison.verdict) == ("high", expected)

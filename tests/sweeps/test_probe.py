import torch
from helpers.emulated_graphs import emulate_cuda_graphs
from helpers.specs import make_spec

from stagesweep.data import generate_lesions
from stagesweep.sweeps import plan


def test_plan_probe_times_each_setting_that_changes_a_step_apart(lesions, tmp_path):
    settings = {
        "plain": {},
        "warm-up": {"warmup_epochs": 1},
        "ema": {"ema_decay": 0.9},
        "unfreezing": {"freeze": {"epochs": 1}},
        "replay": {"replay": {"earlier": 1}},
        "selection": {"select": "earlier.iou@final"},
    }
    arms = {
        name: {"order": ["earlier", "multiclass"], "stages": {"multiclass": {"epochs": 2, **train}}}
        for name, train in settings.items()
    }
    other_lesions = generate_lesions(tmp_path, lesion_count=30, seed=1)
    stages = {"earlier": {"task": "segmentation", "data": {"path": str(other_lesions)}}}
    result = plan(make_spec(lesions, stages=stages, arms=arms), probe=True)
    timed_keys = {timing.stage.key for timing in result.probe.timings}
    timed_arms = {arm for arm in arms if result.sweep.get_stages(arm, 0)[1].key in timed_keys}
    assert timed_arms == settings.keys() - {"warm-up"}


def test_plan_probe_times_the_path_that_will_run(lesions, monkeypatch):
    if not torch.cuda.is_available():
        emulate_cuda_graphs(monkeypatch)
    arms = {
        "eager": ["multiclass"],
        "graph": {"order": ["segmentation"], "train": {"compile": "graph", "batch_size": 4}},
    }
    probe = plan(make_spec(lesions, arms=arms), probe=True).probe
    assert [timing.step for timing in probe.timings] == ["eager", "CUDA graph, resident data"]
    assert probe.estimate_hours(1) > probe.total_seconds / 3600  # it includes the capture

from unittest import mock

import pytest
from helpers.specs import make_spec
from helpers.sweeps import run_jobs

from stagesweep.sweeps import run, workload
from stagesweep.sweeps.execution.resources import NodeResources
from stagesweep.sweeps.preflight import find_pending_work, load_sweep
from stagesweep.sweeps.workload import describe_workload, select_trials_per_gpu
from stagesweep.trainables.store import open_store

GB = 10**9
ARMS = {"a": ["binary", "multiclass"], "b": ["binary", "segmentation"]}


def load_work(data, store=None, **sections):
    return find_pending_work(*load_sweep(make_spec(data, **sections), store, (), False))


def mock_memory(monkeypatch, gpu_bytes):
    monkeypatch.setattr(workload, "list_shareable_gpu_bytes", lambda: gpu_bytes)
    monkeypatch.setattr(workload, "get_host_bytes", lambda _: 128 * GB)


def test_describe_workload_takes_the_largest_sizes_of_all_arms_and_stages(lesions):
    arms = {
        "a": {"order": ["binary"], "model": "resnet18"},
        "b": {"order": ["binary", "multiclass"], "data": {"image_size": 64}},
    }
    stages = {"multiclass": {"batch_size": 48, "micro_batch": 24}}
    work = load_work(lesions, arms=arms, stages=stages)
    sizes = describe_workload(work)
    assert sizes.backbone_bytes == pytest.approx(44.7e6, rel=0.01)
    assert sizes.pixel_count == 24 * 64**2
    assert {cache.image_size for cache in work.plan.caches} == {32, 64}
    assert sizes.image_cache_bytes == sum(cache.byte_count for cache in work.plan.caches)


def test_describe_workload_combines_the_limits_of_the_search_space(lesions):
    space = {"train.batch_size": [8, 40], "data.image_size": [32, 64]}
    search = {"space": space, "trials": 3}
    sizes = describe_workload(load_work(lesions, arms={"a": ["binary"]}, seeds=6, search=search))
    assert sizes.pixel_count == 40 * 64**2
    assert (sizes.min_parallel_stages, sizes.max_parallel_stages) == (3, 6)


def test_describe_workload_counts_the_pending_stages_whose_parent_is_done(lesions, tmp_path):
    store = open_store(tmp_path / "out")
    work = load_work(lesions, store, arms=ARMS, seeds=2)
    assert describe_workload(work).min_parallel_stages == 2  # both arms share their first stage
    run_jobs(work.plan, work.plan.list_training_jobs("a", 0)[:1])
    assert describe_workload(find_pending_work(work.plan, [])).min_parallel_stages == 3


def test_select_trials_per_gpu_does_not_pack_a_backbone_of_the_user(lesions, tmp_path, monkeypatch):
    mock_memory(monkeypatch, [80 * GB])
    module_path = tmp_path / "nets.py"
    module_path.write_text("import torch\ndef build(): return torch.nn.Conv2d(3, 8, 8, 8)")
    model = {"backbone": f"{module_path}:build", "pretrained": False}
    work = load_work(lesions, arms=ARMS, seeds=4, model=model)
    assert select_trials_per_gpu(work, NodeResources(16, 1)) == 1


@pytest.mark.parametrize(
    ("gpu_bytes", "gpu_count", "expected"),
    [
        pytest.param([80 * GB], 1, 8, id="one GPU"),
        pytest.param([80 * GB, 8 * GB], 2, 3, id="the GPU with the least memory"),
        pytest.param([], 1, 1, id="unknown to NVML"),
        pytest.param([80 * GB], 2, 1, id="Ray has other GPUs than NVML"),
    ],
)
def test_run_selects_trials_per_gpu_from_the_plan_and_the_machine(
    lesions, tmp_path, monkeypatch, gpu_bytes, gpu_count, expected
):
    def execute_jobs(_, *, select_trials_per_gpu, **__):
        assert select_trials_per_gpu(NodeResources(16, gpu_count)) == expected
        raise InterruptedError

    mock_memory(monkeypatch, gpu_bytes)
    with (
        mock.patch("stagesweep.sweeps.api.run.execute_jobs", execute_jobs),
        pytest.raises(InterruptedError),
    ):
        run(make_spec(lesions, arms=ARMS, seeds=8), tmp_path / "out", quiet=True)

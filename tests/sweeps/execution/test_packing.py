import pytest

from stagesweep.sweeps.execution.packing import Machine, Workload, count_trials_per_gpu

GB = 10**9
RESNET_18 = Workload(
    backbone_bytes=45_000_000,
    decoder_bytes=10_000_000,
    pixel_count=64 * 64**2,
    image_cache_bytes=220_000_000,
    max_parallel_stages=16,
    min_parallel_stages=16,
)
MACHINE = Machine(cpu_count=16, host_bytes=128 * GB, gpu_count=1, gpu_bytes=80 * GB)
SWIN_T = {"backbone_bytes": 110_000_000, "pixel_count": 32 * 224**2}
FOUR_GPUS = {"gpu_count": 4, "cpu_count": 64, "host_bytes": 512 * GB}


@pytest.mark.parametrize(
    ("workload", "machine", "expected"),
    [
        pytest.param({}, {}, 8, id="ResNet-18 at 64 px"),
        pytest.param({"pixel_count": 128 * 64**2}, {}, 8, id="ResNet-18 with 128 images"),
        pytest.param({"pixel_count": 32 * 224**2}, {}, 2, id="ResNet-18 at 224 px"),
        pytest.param(SWIN_T, {}, 1, id="Swin-T"),
        pytest.param(SWIN_T | {"pixel_count": 256 * 224**2}, {}, 1, id="at least one"),
        pytest.param({"backbone_bytes": 0}, {"cpu_count": 64}, 8, id="at most eight"),
        pytest.param({}, {"cpu_count": 7}, 3, id="cores"),
        pytest.param({}, {"host_bytes": 16 * GB}, 3, id="host memory"),
        pytest.param({}, {"host_bytes": 2 * GB}, 1, id="less host memory than the driver's"),
        pytest.param({}, {"gpu_bytes": 16 * GB}, 2, id="GPU memory"),
        pytest.param({"image_cache_bytes": 10 * GB}, {}, 3, id="image cache"),
        pytest.param({"decoder_bytes": GB}, {}, 3, id="decoder"),
        pytest.param(SWIN_T | {"backbone_bytes": 6_000_000}, {}, 4, id="activations"),
        pytest.param({"max_parallel_stages": 3}, {}, 3, id="parallel stages"),
        pytest.param({"min_parallel_stages": 1}, {}, 8, id="one GPU is never idle"),
        pytest.param({}, FOUR_GPUS, 4, id="stages are divided among GPUs"),
        pytest.param({"min_parallel_stages": 7}, FOUR_GPUS, 1, id="no GPU is left idle"),
        pytest.param({}, FOUR_GPUS | {"cpu_count": 16}, 2, id="cores of each GPU"),
        pytest.param({}, FOUR_GPUS | {"host_bytes": 40 * GB}, 2, id="host memory of each GPU"),
    ],
)
def test_count_trials_per_gpu_takes_the_smallest_limit(workload, machine, expected):
    arguments = (RESNET_18._replace(**workload), MACHINE._replace(**machine))
    assert count_trials_per_gpu(*arguments, cpus_per_trial=None) == expected


@pytest.mark.parametrize(("cpus_per_trial", "expected"), [(1, 8), (3, 2), (8, 1)])
def test_count_trials_per_gpu_divides_the_cores_by_cpus_per_trial(cpus_per_trial, expected):
    machine = MACHINE._replace(cpu_count=8)
    assert count_trials_per_gpu(RESNET_18, machine, cpus_per_trial) == expected

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import psutil
import pynvml
import pytest

from stagesweep.sweeps.execution import memory
from stagesweep.sweeps.execution.memory import get_host_bytes, list_shareable_gpu_bytes

GIB = 2**30


@dataclass
class MockGpu:
    uuid: str
    free: int
    name: str = "NVIDIA H100"
    compute_mode: int = pynvml.NVML_COMPUTEMODE_DEFAULT
    mig_mode: int = pynvml.NVML_DEVICE_MIG_DISABLE


@pytest.fixture
def gpus(monkeypatch):
    """Three GPUs behind a mock of NVML's functions."""
    devices = [MockGpu("GPU-aa11", 10), MockGpu("GPU-aa22", 20), MockGpu("GPU-bb33", 30)]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    with mock.patch.multiple(
        pynvml,
        nvmlInit=mock.Mock(),
        nvmlShutdown=mock.Mock(),
        nvmlDeviceGetCount=lambda: len(devices),
        nvmlDeviceGetHandleByIndex=lambda index: devices[index],
        nvmlDeviceGetUUID=lambda gpu: gpu.uuid,
        nvmlDeviceGetName=lambda gpu: gpu.name,
        nvmlDeviceGetMemoryInfo=lambda gpu: gpu,
        nvmlDeviceGetComputeMode=lambda gpu: gpu.compute_mode,
        nvmlDeviceGetMigMode=lambda gpu: [gpu.mig_mode, gpu.mig_mode],
    ):
        yield devices


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    """An empty cgroup file system, on a machine with 64 GiB and without SLURM."""
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_LIST_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.delenv("SLURM_MEM_PER_CPU", raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        (None, [10, 20, 30]),
        ("2, 0", [30, 10]),
        ("GPU-aa22,GPU-b", [20, 30]),
        ("GPU-aa", []),
        ("MIG-aa11", []),
        ("0,3", []),
        ("-1", []),
        ("", []),
    ],
)
def test_list_shareable_gpu_bytes_follows_cuda_visible_devices(
    gpus, monkeypatch, visible_devices, expected
):
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert list_shareable_gpu_bytes() == expected
    pynvml.nvmlShutdown.assert_called_once()


def test_list_shareable_gpu_bytes_needs_the_pci_order_to_index_different_models(gpus, monkeypatch):
    gpus[0].name = "NVIDIA T4"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert list_shareable_gpu_bytes() == []
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert list_shareable_gpu_bytes() == [10]


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("compute_mode", pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS),
        ("mig_mode", pynvml.NVML_DEVICE_MIG_ENABLE),
    ],
)
def test_list_shareable_gpu_bytes_is_empty_if_a_visible_gpu_cannot_be_shared(
    gpus, monkeypatch, attribute, value
):
    setattr(gpus[1], attribute, value)
    assert list_shareable_gpu_bytes() == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    assert list_shareable_gpu_bytes() == [10, 30]


@pytest.mark.parametrize(
    ("function_name", "error_code", "expected"),
    [
        ("nvmlInit", pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, []),
        ("nvmlDeviceGetMemoryInfo", pynvml.NVML_ERROR_NOT_SUPPORTED, []),
        ("nvmlDeviceGetMigMode", pynvml.NVML_ERROR_NO_PERMISSION, []),
        ("nvmlDeviceGetMigMode", pynvml.NVML_ERROR_NOT_SUPPORTED, [10, 20, 30]),
    ],
)
def test_list_shareable_gpu_bytes_handles_nvml_errors(gpus, function_name, error_code, expected):
    with mock.patch.object(pynvml, function_name, side_effect=pynvml.NVMLError(error_code)):
        assert list_shareable_gpu_bytes() == expected


def test_list_shareable_gpu_bytes_is_empty_without_pynvml(gpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert list_shareable_gpu_bytes() == []


@pytest.mark.parametrize(
    ("listing", "limits"),
    [
        ("0::/job/step", {"job/memory.max": 8 * GIB, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 8 * GIB}),
        ("5:cpu:/\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 8 * GIB}),
        ("4:memory:/docker/id", {"memory/memory.limit_in_bytes": 8 * GIB}),
    ],
    ids=["v2 ancestor", "v2 container", "v1 ancestor", "v1 container"],
)
def test_get_host_bytes_reads_the_cgroup_limit(cgroup_root, listing, limits):
    (cgroup_root / "cgroup").write_text(listing)
    for name, limit in limits.items():
        (cgroup_root / name).parent.mkdir(parents=True, exist_ok=True)
        (cgroup_root / name).write_text(f"{limit}\n")
    assert get_host_bytes(cpu_count=4) == 8 * GIB


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("SLURM_MEM_PER_NODE", "16384", 16 * GIB),
        ("SLURM_MEM_PER_NODE", "0", 64 * GIB),
        ("SLURM_MEM_PER_CPU", "2048", 8 * GIB),
    ],
)
def test_get_host_bytes_reads_the_slurm_limit(cgroup_root, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert get_host_bytes(cpu_count=4) == expected

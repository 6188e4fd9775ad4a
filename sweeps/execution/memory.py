"""The host and GPU memory granted to this process, read without torch or a CUDA context."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_CGROUP_LIST_PATH = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEBIBYTE = 2**20


def get_host_bytes(cpu_count: int) -> int:
    """Return the memory that the machine, its cgroups and a SLURM job of `cpu_count` allow."""
    limits = [psutil.virtual_memory().total, *_iter_cgroup_limits()]
    for name, multiplier in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cpu_count)):
        value = os.environ.get(name, "")
        if value.isdecimal() and int(value):  # `--mem=0` grants all of the node's memory
            limits.append(int(value) * multiplier * _MEBIBYTE)
    return min(limits)


def list_shareable_gpu_bytes() -> list[int]:
    """Return the free memory of each GPU in `CUDA_VISIBLE_DEVICES`.

    The list is empty if NVML cannot describe all of them, or if one admits only one process or is
    divided by MIG.
    """
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            try:
                handles = _list_visible_handles()
                if all(map(_is_shareable, handles)):
                    return [int(pynvml.nvmlDeviceGetMemoryInfo(each).free) for each in handles]
            finally:
                pynvml.nvmlShutdown()
    return []


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and of its ancestors, where SLURM sets them."""
    if not _CGROUP_LIST_PATH.exists():
        return
    for line in _CGROUP_LIST_PATH.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, file_name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, file_name = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        group_path = Path(group.lstrip("/"))
        for directory in (group_path, *group_path.parents):
            with suppress(OSError, ValueError):  # without a limit, it is missing or holds "max"
                yield int((root / directory / file_name).read_text())


def _list_visible_handles() -> list[Any]:
    """NVML ignores `CUDA_VISIBLE_DEVICES`. Returns no handle unless every entry names one GPU."""
    import pynvml

    handles = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        return handles
    # By default CUDA numbers the fastest model first, whereas NVML numbers by PCI bus.
    has_same_order = (
        os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or len(set(map(pynvml.nvmlDeviceGetName, handles))) == 1
    )
    visible_handles = []
    for entry in map(str.strip, visible_devices.split(",")):
        if entry.startswith("GPU-"):
            matches = [each for each in handles if pynvml.nvmlDeviceGetUUID(each).startswith(entry)]
        elif entry.isdecimal() and has_same_order:
            matches = handles[int(entry) : int(entry) + 1]
        else:
            return []
        if len(matches) != 1:
            return []
        visible_handles += matches
    return visible_handles


def _is_shareable(handle: Any) -> bool:
    import pynvml

    if pynvml.nvmlDeviceGetComputeMode(handle) != pynvml.NVML_COMPUTEMODE_DEFAULT:
        return False
    try:
        current_mode, _ = pynvml.nvmlDeviceGetMigMode(handle)
    except pynvml.NVMLError as error:
        return getattr(error, "value", None) == pynvml.NVML_ERROR_NOT_SUPPORTED  # it has no MIG
    return current_mode == pynvml.NVML_DEVICE_MIG_DISABLE

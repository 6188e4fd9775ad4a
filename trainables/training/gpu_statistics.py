"""The GPU's utilisation and memory, for TensorBoard."""

from contextlib import suppress

import pynvml
import torch


def read_gpu_statistics() -> dict[str, float]:
    """Return this process's reserved memory, and the whole card's recent utilisation."""
    statistics = {"gpu_memory_gb": torch.cuda.memory_reserved() / 1e9}
    with suppress(pynvml.NVMLError, RuntimeError):  # a MIG slice reports no utilisation
        statistics["gpu_utilization_percent"] = torch.cuda.utilization()
    return statistics

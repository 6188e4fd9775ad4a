"""The rule of `resources.trials_per_gpu: auto`.

Processes on one GPU are time-sliced, so packing only overlaps one trial's host work with another's
kernels. That gains much for a small training step, and nothing for a large one.
"""

from typing import NamedTuple

_MAX_TRIALS_PER_GPU = 8
_DEFAULT_CPUS_PER_TRIAL = 2
_STEP_COST_PER_GPU = 2e14
"""Backbone bytes times pixels. Swin-T at 224 px with 32 images is 1.8e14, so it runs alone."""
_HOST_BYTES_PER_PROCESS = 4e9
_CONTEXT_BYTES = 2e9
"""The CUDA context, the loaded kernels and the libraries' workspaces."""
_WEIGHT_COPY_COUNT = 16
"""Weights, gradients, moments, the moving average, the best weights, and copies for saving."""
_ACTIVATION_BYTES_PER_PIXEL = 10_000
"""Includes a CUDA graph's memory pool, which the eager steps cannot use."""
_IMAGE_CACHE_COPY_COUNT = 2
"""The images for training, and the resized batches for validation."""


class Workload(NamedTuple):
    """The sizes of a sweep. Each size is the largest among its stages."""

    backbone_bytes: int
    decoder_bytes: int
    pixel_count: int
    """Of one micro-batch."""
    image_cache_bytes: int
    max_parallel_stages: int
    min_parallel_stages: int
    """The stages that are ready when the search or the comparison starts, whichever has fewer."""


class Machine(NamedTuple):
    """What one machine grants to a sweep."""

    cpu_count: int
    host_bytes: int
    gpu_count: int
    gpu_bytes: int
    """The free memory of the GPU that has the least."""


def count_trials_per_gpu(workload: Workload, machine: Machine, cpus_per_trial: int | None) -> int:
    """Return how many trials share each GPU: the smallest of the limits, and at least 1."""
    host_trial_count = min(
        machine.cpu_count // (cpus_per_trial or _DEFAULT_CPUS_PER_TRIAL),
        machine.host_bytes // _HOST_BYTES_PER_PROCESS - 1,  # one share is for the driver and Ray
        # Ray fills one GPU before it uses the next, so too few stages would leave a GPU idle.
        workload.min_parallel_stages if machine.gpu_count > 1 else workload.max_parallel_stages,
    )
    step_cost = max(workload.backbone_bytes * workload.pixel_count, 1)
    trial_count = min(
        _MAX_TRIALS_PER_GPU,
        _STEP_COST_PER_GPU // step_cost,
        machine.gpu_bytes // _estimate_gpu_bytes(workload),
        host_trial_count // machine.gpu_count,
    )
    return max(int(trial_count), 1)


def _estimate_gpu_bytes(workload: Workload) -> float:
    """Return a conservative estimate of one trial's GPU memory."""
    return (
        _CONTEXT_BYTES
        + _WEIGHT_COPY_COUNT * (workload.backbone_bytes + workload.decoder_bytes)
        + _ACTIVATION_BYTES_PER_PIXEL * workload.pixel_count
        + _IMAGE_CACHE_COPY_COUNT * workload.image_cache_bytes
    )

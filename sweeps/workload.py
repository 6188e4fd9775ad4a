"""Applies the rule of `resources.trials_per_gpu: auto` to a sweep on this machine."""

from collections.abc import Sequence

from ..trainables.plugins.references import is_reference
from ..trainables.stage import Stage
from .execution.memory import get_host_bytes, list_shareable_gpu_bytes
from .execution.packing import Machine, Workload, count_trials_per_gpu
from .execution.resources import NodeResources
from .preflight import PendingWork


def select_trials_per_gpu(work: PendingWork, node: NodeResources) -> int:
    """Return the value of `auto` for `work` on this machine, which offers `node` to Ray."""
    gpu_bytes = list_shareable_gpu_bytes()
    if not gpu_bytes or len(gpu_bytes) != node.gpu_count:
        return 1
    workload = describe_workload(work)
    if workload is None:
        return 1
    host_bytes = get_host_bytes(node.cpu_count)
    machine = Machine(node.cpu_count, host_bytes, node.gpu_count, min(gpu_bytes))
    return count_trials_per_gpu(workload, machine, work.plan.spec.resources.cpus_per_trial)


def describe_workload(work: PendingWork) -> Workload | None:
    """Return the largest sizes in `work`, or `None` if the user's code defines part of a model.

    The activations of such a model can have any size. Each maximum is taken separately, as a
    search may combine them.
    """
    plan = work.plan
    stages = [stage for arm in plan.arms for stage in plan.get_stages(arm, 0)]
    stages += [stage for space in work.searches for stage in space.list_extreme_stages()]
    if any(stage.model.module or is_reference(stage.model.decoder or "") for stage in stages):
        return None
    profiles = list(map(plan.get_profile, stages))
    image_size = max(stage.data.image_size for stage in stages)
    return Workload(
        backbone_bytes=max(profile.backbone_bytes for profile in profiles),
        decoder_bytes=max(profile.decoder_bytes for profile in profiles),
        pixel_count=_find_max_micro_batch_size(stages) * image_size**2,
        image_cache_bytes=sum(cache.byte_count for cache in plan.caches),
        max_parallel_stages=plan.max_parallel_stages,
        min_parallel_stages=_count_ready_stages(work),
    )


def _find_max_micro_batch_size(stages: Sequence[Stage]) -> int:
    configs = [stage.train for stage in stages]
    return min(
        max(config.batch_size for config in configs),
        max(config.micro_batch or config.batch_size for config in configs),
    )


def _count_ready_stages(work: PendingWork) -> int:
    """Return how many stages are ready at the start of the comparison, or of the search."""
    pending_names = work.directory_names
    parents = [job.stage.parent for job in work.jobs]
    counts = [sum(not parent or parent.directory_name not in pending_names for parent in parents)]
    if work.searches:
        counts.append(sum(space.trial_count for space in work.searches))
        if keep_count := work.searches[0].config.keep_arms:
            counts.append(keep_count * len(work.seeds))
    return min(counts)

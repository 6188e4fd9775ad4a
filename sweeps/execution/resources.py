"""Allocation of the cluster's CPUs and GPUs to trials."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ...data.common.errors import InputError
from ...data.common.formatting import pluralize
from ...data.common.parallel import get_cpu_count

if TYPE_CHECKING:
    from ..spec.schema import ResourcesConfig

OBJECT_STORE_BYTES = 500_000_000
"""The size of Ray's object store on each node that stagesweep starts."""
_MAX_CPU_TRIALS_PER_NODE = 8
_RAY_RESOURCE_UNITS = 10_000
"""Ray stores a resource quantity as a multiple of 1/10,000."""


class NodeResources(NamedTuple):
    """The CPUs and GPUs that one node offers to Ray."""

    cpu_count: int
    gpu_count: int


@dataclass(frozen=True)
class TrialResources:
    """The resources of one trial."""

    thread_count: int
    cpus: float
    """The CPUs requested from Ray: less than 1 if a node runs more trials than it has cores."""
    gpus: float = 0

    def count_workers(self, nodes: Iterable[NodeResources]) -> int:
        """Return how many such trials fit on `nodes` at the same time."""
        return sum(map(self._count_node_workers, nodes))

    def describe_workers(self, nodes: Sequence[NodeResources]) -> str:
        """Return text such as `8 at a time on 8 GPUs of 2 nodes, with 6 cores each`."""
        used_nodes = [node for node in nodes if self._count_node_workers(node)]
        gpu_count = sum(node.gpu_count for node in used_nodes)
        hardware = []
        if gpu_count:
            hardware.append(pluralize(gpu_count, "GPU"))
        if len(used_nodes) > 1:
            hardware.append(f"{len(used_nodes)} nodes")
        description = f"{self.count_workers(nodes)} at a time"
        if hardware:
            description += f" on {' of '.join(hardware)}"
        return f"{description}, with {pluralize(self.thread_count, 'core')} each"

    def _count_node_workers(self, node: NodeResources) -> int:
        count = node.cpu_count / self.cpus
        if self.gpus:
            count = min(count, node.gpu_count / self.gpus)
        return int(count)


def get_local_resources() -> NodeResources:
    """Return the CPUs and GPUs granted to this process. Imports torch."""
    import torch

    return NodeResources(get_cpu_count(), torch.cuda.device_count())


def allocate_trial_resources(
    resources: "ResourcesConfig",
    max_parallel_stages: int,
    nodes: Sequence[NodeResources],
    select_trials_per_gpu: Callable[[NodeResources], int] | None = None,
) -> TrialResources:
    """Return the resources of each trial. If any node has a GPU, only such nodes are used.

    `max_parallel_stages` includes finished stages, so a resumed stage keeps its thread count.
    `select_trials_per_gpu` resolves `auto` for a single node. Without it, `auto` is 1.
    Raises `InputError` if no node has a CPU, or none has `resources.cpus_per_trial`.
    """
    cpu_nodes = [node for node in nodes if node.cpu_count]
    if not cpu_nodes:
        raise InputError("No node of the Ray cluster has a CPU to train on.")
    gpu_nodes = [node for node in cpu_nodes if node.gpu_count]
    max_cpu_count = max(node.cpu_count for node in gpu_nodes or cpu_nodes)
    if resources.cpus_per_trial and resources.cpus_per_trial > max_cpu_count:
        raise InputError(
            f"resources.cpus_per_trial is {resources.cpus_per_trial}, but a node has only "
            f"{max_cpu_count}."
        )
    if not gpu_nodes:
        return _allocate_cpu_trial(resources, max_parallel_stages, cpu_nodes)
    trials_per_gpu = resources.trials_per_gpu
    if trials_per_gpu == "auto":
        trials_per_gpu = select_trials_per_gpu(gpu_nodes[0]) if select_trials_per_gpu else 1
    return _allocate_gpu_trial(resources, trials_per_gpu, gpu_nodes)


def _allocate_cpu_trial(
    resources: "ResourcesConfig", max_parallel_stages: int, nodes: Sequence[NodeResources]
) -> TrialResources:
    trials_per_node = min(math.ceil(max_parallel_stages / len(nodes)), _MAX_CPU_TRIALS_PER_NODE)
    min_cpu_count = min(node.cpu_count for node in nodes)
    thread_count = resources.cpus_per_trial or max(1, min_cpu_count // trials_per_node)
    return TrialResources(thread_count, cpus=thread_count)


def _allocate_gpu_trial(
    resources: "ResourcesConfig", trials_per_gpu: int, nodes: Sequence[NodeResources]
) -> TrialResources:
    cpu_share = min(node.cpu_count / (node.gpu_count * trials_per_gpu) for node in nodes)
    thread_count = resources.cpus_per_trial or max(1, int(cpu_share))
    cpus = thread_count if thread_count > 1 else min(1, _round_down_share(cpu_share))
    return TrialResources(thread_count, cpus, gpus=_round_down_share(1 / trials_per_gpu))


def _round_down_share(share: float) -> float:
    """Round down to Ray's precision, so that the shares of one device sum to at most 1."""
    return math.floor(share * _RAY_RESOURCE_UNITS) / _RAY_RESOURCE_UNITS

"""Starts or joins Ray. The process must have the environment of `build_tuner_environment`."""

import time
from pathlib import Path

import ray

from ...data.common.errors import InputError
from .messages import JoinedNodes, RayOptions
from .parent_connection import ParentConnection
from .ray_compat import start_head_node, validate_ray_version
from .resources import OBJECT_STORE_BYTES, NodeResources, get_local_resources

_POLL_SECONDS = 0.2
_MAX_CAUSE_CHARACTERS = 400


def start_ray(options: RayOptions, scratch_directory: Path) -> None:
    """Join the cluster at `options.address`, or start a head node.

    Raises `InputError` for an untested version of Ray, or a cluster that cannot be joined.
    """
    validate_ray_version()
    if options.address:
        _join_cluster(options.address)
        return
    allocation = options.allocation
    if allocation and not allocation.includes_head:
        resources = NodeResources(cpu_count=0, gpu_count=0)
    else:
        resources = options.local_resources or get_local_resources()
    start_head_node(
        scratch_directory,
        allocation.head_ip_address if allocation else None,
        num_cpus=resources.cpu_count,
        num_gpus=resources.gpu_count,
        object_store_memory=OBJECT_STORE_BYTES,
    )


def wait_for_slurm_nodes(parent: ParentConnection) -> None:
    """Have the parent start the SLURM job's other nodes, and wait until all have joined."""
    head_address = ray.get_runtime_context().gcs_address
    while True:
        ip_addresses = {node["NodeManagerAddress"] for node in ray.nodes()}
        if parent.send_request(JoinedNodes(head_address, ip_addresses)):
            return
        time.sleep(_POLL_SECONDS)


def _join_cluster(address: str) -> None:
    try:
        ray.init(address=address)
    except Exception as error:  # a wrong token, another version and a timeout differ in type
        cause = " ".join(str(error).split())[:_MAX_CAUSE_CHARACTERS]
        raise InputError(f"Cannot join the Ray cluster at {address}: {cause}") from error

"""Tracks the cluster's live nodes, and checks each one before it is given work."""

import hashlib
import math
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...data.cache import ImageCache
from ...data.common.atomic_io import write_json
from ...data.common.errors import DiskFullError, InputError
from ...trainables.store import Store
from ...trainables.store.lock import read_lease
from .resources import NodeResources

_REFRESH_INTERVAL_SECONDS = 2
_RECENT_LOSS_SECONDS = 60
_WORKER_PACKAGES = ("data", "models", "trainables")


class _NodeCheck(NamedTuple):
    node_name: str
    future: ray.ObjectRef


class NodeMonitor:
    """Every method raises `InputError` if it finds that a node has failed its check."""

    def __init__(self, store: Store, lease: str, caches: Sequence[ImageCache]) -> None:
        """Wait until the current nodes have been checked and have built their image caches."""
        self._check_arguments = (_compute_code_version(), store, lease, caches)
        self._pending_checks: dict[str, _NodeCheck] = {}
        self._checked_ids = {ray.get_runtime_context().get_node_id()}
        self._live_nodes: dict[str, NodeResources] = {}
        self._refresh_time = -math.inf
        self._loss_time = -math.inf
        self._refresh_nodes(timeout=None)

    def list_nodes(self) -> list[NodeResources]:
        """Return the live nodes that have passed their check."""
        if time.monotonic() - self._refresh_time > _REFRESH_INTERVAL_SECONDS:
            self._refresh_nodes(timeout=0)
        return [node for node_id, node in self._live_nodes.items() if node_id in self._checked_ids]

    def has_recently_lost_node(self) -> bool:
        """Return whether a node left the cluster within `_RECENT_LOSS_SECONDS`."""
        self._refresh_nodes(timeout=0)
        return time.monotonic() - self._loss_time < _RECENT_LOSS_SECONDS

    def _refresh_nodes(self, timeout: float | None) -> None:
        """Update the node list, and wait up to `timeout` seconds for each pending check."""
        nodes = {
            node["NodeID"]: node
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        self._refresh_time = time.monotonic()
        if self._live_nodes.keys() - nodes.keys():
            self._loss_time = self._refresh_time
        self._live_nodes = {node_id: _get_resources(node) for node_id, node in nodes.items()}
        for node_id in nodes.keys() - self._checked_ids - self._pending_checks.keys():
            self._pending_checks[node_id] = self._start_check(nodes[node_id])
        for node_id, check in list(self._pending_checks.items()):
            ready_futures, _ = ray.wait([check.future], timeout=timeout)
            if ready_futures:
                del self._pending_checks[node_id]
                self._finish_check(node_id, check)

    def _start_check(self, node: Mapping[str, Any]) -> _NodeCheck:
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        task = ray.remote(_find_node_problem).options(num_cpus=0, scheduling_strategy=strategy)
        node_name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        return _NodeCheck(node_name, task.remote(*self._check_arguments))

    def _finish_check(self, node_id: str, check: _NodeCheck) -> None:
        try:
            problem = ray.get(check.future)
        except RayTaskError as error:
            cause = str(error.cause).strip().splitlines()[-1]
            problem = f"it cannot run this stagesweep ({cause}). Install the same one there."
        except RayError:  # the worker or the node died; a live node is checked again
            return
        if problem:
            raise InputError(f"Node {check.node_name} cannot work on this sweep: {problem}")
        self._checked_ids.add(node_id)


def _get_resources(node: Mapping[str, Any]) -> NodeResources:
    return NodeResources(int(node["Resources"]["CPU"]), int(node["Resources"].get("GPU", 0)))


def _find_node_problem(
    code_version: str, store: Store, lease: str, caches: Sequence[ImageCache]
) -> str | None:
    """Return why the node that this runs on cannot work on the sweep, or `None` if it can."""
    node_version = _compute_code_version()
    if node_version != code_version:
        return f"it has stagesweep {node_version}, and the driver has {code_version}."
    try:
        if read_lease(store) != lease:
            return f"it does not see {store.root}. Put --out on storage that all nodes share."
        probe_path = store.get_probe_path(ray.get_runtime_context().get_node_id())
        write_json(probe_path, lease)
        probe_path.unlink()
    except OSError as error:
        return f"it cannot write to {store.root}: {error.strerror}."
    try:
        for cache in caches:
            cache.load_images()
    except InputError as error:
        return f"it needs the same data under the same path, and a writable cache. {error}"
    except DiskFullError as error:
        return str(error)
    return None


def _compute_code_version() -> str:
    """Return the version with a hash of the workers' code, as checkouts can share a version."""
    root = Path(__file__).parents[2]
    paths = sorted(path for name in _WORKER_PACKAGES for path in (root / name).rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    return f"{version('stagesweep')}+{digest[:8]}"

"""The messages between the caller's process and the Tuner's process.

The caller first sends `RayOptions`, and after that only replies. The Tuner's process sends one
request at a time, and waits for the reply that the request's docstring describes.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ...data.cache import ImageCache
    from ...data.dataset_split import DatasetSplit
    from ...trainables.store import Store
    from .resources import NodeResources
    from .slurm import SlurmAllocation


class RayOptions(NamedTuple):
    """How the Tuner's process starts or joins Ray."""

    address: str | None
    """An existing cluster to join. If `None`, Ray is started."""
    allocation: "SlurmAllocation | None"
    local_resources: "NodeResources | None"
    """If `None`, the Tuner's process detects them."""


class SweepInputs(NamedTuple):
    """The arguments of the workers and of the node checks."""

    store: "Store"
    lease: str
    splits: Mapping[str, "DatasetSplit"]
    caches: Sequence["ImageCache"]


class JoinedNodes(NamedTuple):
    """Reply: whether all the nodes of the SLURM job have joined."""

    head_address: str
    ip_addresses: set[str]


class InputsRequest(NamedTuple):
    """Reply: the `SweepInputs`."""


class ResourceRequest(NamedTuple):
    """Reply: the `TrialResources` for these nodes."""

    nodes: list["NodeResources"]


class JobRequest(NamedTuple):
    """Reply: a job as JSON, or `None` if no job is ready or no worker is idle."""

    trial_id: str
    nodes: list["NodeResources"]


class StepResult(NamedTuple):
    """Reply: whether to run another step."""

    trial_id: str
    result_json: str


class WorkerDeath(NamedTuple):
    """Reply: `None`."""

    trial_id: str
    has_lost_node: bool


class TunerFailure(NamedTuple):
    """No reply: the caller raises `error`."""

    error: BaseException


type Request = JoinedNodes | InputsRequest | ResourceRequest | JobRequest | StepResult | WorkerDeath

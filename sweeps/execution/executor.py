"""Runs a `JobSource`'s jobs by answering the requests of the Tuner's process."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from ...data.cache import ImageCache
from ...data.common.atomic_io import DISK_FULL_ERRNOS
from ...data.common.errors import InputError
from ...data.dataset_split import DatasetSplit
from ...trainables.jobs import parse_job_result
from ...trainables.store import Store
from ...trainables.store.lock import issue_lease
from ...trainables.store.log_files import create_log_file
from ..spec.schema import ResourcesConfig
from .environment import build_tuner_environment
from .job_source import JobSource
from .messages import (
    InputsRequest,
    JobRequest,
    JoinedNodes,
    RayOptions,
    Request,
    ResourceRequest,
    StepResult,
    SweepInputs,
    WorkerDeath,
)
from .resources import NodeResources, TrialResources, allocate_trial_resources, get_local_resources
from .running_jobs import RunningJobs
from .signals import SigtermHandler
from .slurm import NodeLauncher, find_allocation
from .tuner_process import start_tuner_process


def execute_jobs(
    source: JobSource,
    *,
    store: Store,
    splits: Mapping[str, DatasetSplit],
    caches: Sequence[ImageCache],
    resources: ResourcesConfig,
    max_parallel_stages: int,
    select_trials_per_gpu: Callable[[NodeResources], int],
    address: str | None,
) -> None:
    """Run the jobs of `source` until none is left. The caller must hold the store's lock.

    With `address`, joins that Ray cluster. Otherwise starts one on the nodes of the current SLURM
    job, or on loopback. No process or scratch file remains afterwards. `select_trials_per_gpu`
    describes only this machine, so it is called only for a cluster on loopback.

    Raises `InputError` for an unusable cluster or node, `ChildProcessError` if the Tuner's process
    dies, `KeyboardInterrupt` on Ctrl-C and `SystemExit(143)` on SIGTERM. Before any exception
    leaves, the workers save their last epoch.
    """
    _validate_address(address)
    allocation = None if address else find_allocation()
    environment = build_tuner_environment(is_head=not address, is_multi_node=bool(allocation))
    allocate_resources = partial(
        allocate_trial_resources,
        resources,
        max_parallel_stages,
        select_trials_per_gpu=None if address or allocation else select_trials_per_gpu,
    )
    log_path = create_log_file(store.logs_directory)
    with SigtermHandler() as sigterm_handler, ExitStack() as stack:
        tuner = stack.enter_context(start_tuner_process(environment, log_path))
        launcher = NodeLauncher(allocation, environment, tuner.scratch_directory)
        stack.callback(launcher.stop_nodes)
        lease = stack.enter_context(issue_lease(store))
        inputs = SweepInputs(store, lease, splits, caches)
        handler = _RequestHandler(source, inputs, launcher, allocate_resources)
        try:
            # Counting GPUs needs torch. If it is loaded here, the child saves that import.
            local_resources = get_local_resources() if "torch" in sys.modules else None
            tuner.send_message(RayOptions(address, allocation, local_resources))
            while True:
                reply = handler.handle_request(tuner.receive_request())
                if handler.is_finished:
                    return
                tuner.send_message(reply)
        except BaseException as error:
            sigterm_handler.defer_exit()
            if getattr(error, "errno", None) not in DISK_FULL_ERRNOS:  # or no worker could save
                handler.running_jobs.stop_workers(store, lease)
            raise
        finally:
            sigterm_handler.defer_exit()


def _validate_address(address: str | None) -> None:
    if address and ("://" in address or address == "local"):
        raise InputError(
            f"--address {address}: give the head's HOST:PORT, or auto, and run this on a node of "
            "the cluster."
        )


class _RequestHandler:
    """Translates the Tuner's requests into calls of the `JobSource`."""

    _trial_resources: TrialResources
    """Set by the `ResourceRequest`, which precedes all `JobRequest`s."""

    def __init__(
        self,
        source: JobSource,
        inputs: SweepInputs,
        launcher: NodeLauncher,
        allocate_resources: Callable[[Sequence[NodeResources]], TrialResources],
    ) -> None:
        self.running_jobs = RunningJobs()
        self.is_finished = False
        self._source = source
        self._inputs = inputs
        self._launcher = launcher
        self._allocate_resources = allocate_resources
        self._worker_count = 0

    def handle_request(self, request: Request) -> object:
        """Return the reply to `request`."""
        match request:
            case JoinedNodes(head_address, ip_addresses):
                self._launcher.start_nodes(head_address)
                return self._launcher.have_nodes_joined(head_address, ip_addresses)
            case InputsRequest():
                return self._inputs
            case ResourceRequest(nodes):
                self._trial_resources = self._allocate_resources(nodes)
                return self._trial_resources
            case JobRequest(trial_id, nodes):
                self._update_worker_count(nodes)
                return self._start_job(trial_id)
            case StepResult(trial_id, result_json):
                return self._handle_result(trial_id, result_json)
            case WorkerDeath(trial_id, has_lost_node):
                job = self.running_jobs.pop_job(trial_id)
                self._source.handle_worker_death(job, has_lost_node)
                return None

    def _update_worker_count(self, nodes: Sequence[NodeResources]) -> None:
        # If all nodes are lost, one trial stays pending until another node joins.
        count = max(self._trial_resources.count_workers(nodes), 1)
        if count != self._worker_count:
            self._worker_count = count
            self._source.set_worker_count(count, self._trial_resources.describe_workers(nodes))

    def _start_job(self, trial_id: str) -> str | None:
        # No job is queued in Tune, so an idle worker gets the job with the top current priority.
        if len(self.running_jobs) >= self._worker_count:
            return None
        job = self._source.pop_job()
        if job is None:
            self.is_finished = not self.running_jobs
            return None
        self.running_jobs.add_job(trial_id, job)
        return job.model_dump_json()

    def _handle_result(self, trial_id: str, result_json: str) -> bool:
        result = parse_job_result(result_json)
        job = self.running_jobs.record_result(trial_id, result)
        should_continue = self._source.handle_result(job, result)
        if not should_continue:
            self.running_jobs.pop_job(trial_id)
        return should_continue

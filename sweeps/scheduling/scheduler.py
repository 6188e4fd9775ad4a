"""The pending jobs, and the order in which they run. It does no I/O and calls nothing back.

Groups share the jobs that they have in common. A job is ready once no ancestor is pending, and is
dropped when no group requires it. A failure removes only its own descendants.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...trainables.jobs import Job, JobId, TrainJob, get_training_job_id
from .controller import JobFailure, JobGroup

_CRITICAL_PATH_FACTOR = 1.5
# With more pending jobs the sweep cannot be near its end, so they are not scanned.
_MAX_SCANNED_JOBS_PER_WORKER = 80


class _Priority(NamedTuple):
    """Lower runs first."""

    group_priority: float
    negative_path_epochs: int
    """Minus the epochs of the job and of its longest chain of pending descendants."""


@dataclass
class _Node:
    job: Job
    priority: _Priority
    groups: list[JobGroup] = field(default_factory=list)
    is_running: bool = False
    epoch: int = 0


class JobScheduler:
    """`missing_keys` is always the keys of the ancestor stages that have no valid weights."""

    def __init__(self) -> None:
        self.failures: dict[JobId, JobFailure] = {}
        self.group_failures: dict[JobGroup, JobFailure] = {}
        """For each group that lost a job, a failure that caused it."""
        self._nodes: dict[JobId, _Node] = {}
        self._group_jobs: dict[JobGroup, set[JobId]] = defaultdict(set)
        # Ordered sets of the jobs that wait for each job.
        self._waiting: dict[JobId, dict[JobId, None]] = defaultdict(dict)
        self._ready_heap: list[tuple[_Priority, int, JobId]] = []
        self._arrival_counter = itertools.count()

    def __len__(self) -> int:
        return len(self._nodes)

    def submit_jobs(
        self, group: JobGroup, jobs: Iterable[Job], missing_keys: Container[str] = ()
    ) -> None:
        """Add `jobs` to `group`, with their pending or missing ancestors."""
        for job in jobs:
            self._add_job(group, job, missing_keys)

    def cancel_group(self, group: JobGroup) -> None:
        """Drop the jobs that only `group` requires. Running ones stay until they are requeued."""
        for job_id in self._group_jobs.pop(group, ()):
            node = self._nodes[job_id]
            node.groups.remove(group)
            if not node.groups and not node.is_running:
                self.finish_job(node.job)

    def pop_ready_job(self, worker_count: int = 1) -> Job | None:
        """Start the ready job with the lowest group priority, and then the longest path.

        Near the end the path alone decides, or the last runs would leave most workers idle.
        """
        node = self._find_critical_node(worker_count) or self._pop_ready_node()
        if node is None:
            return None
        node.is_running = True
        return node.job

    def record_epoch(self, job: Job, epoch: int) -> None:
        self._nodes[job.id].epoch = epoch

    def requeue_job(self, job: Job, missing_keys: Container[str] = ()) -> bool:
        """Return a job that stopped unfinished to the queue, or drop it if no group requires it.

        Returns false if it cannot run because an ancestor has failed; call `fail_job` then.
        """
        node = self._nodes[job.id]
        node.is_running = False
        if not node.groups:
            self.finish_job(job)
        return all(self._add_job(group, job, missing_keys) for group in node.groups)

    def finish_job(self, job: Job) -> list[JobGroup]:
        """Remove `job`, release the jobs that wait for it, and return its groups."""
        groups = self._remove_node(job.id)
        for job_id in self._waiting.pop(job.id, ()):
            if job_id in self._nodes:
                self._enqueue_node(self._nodes[job_id])
        return groups

    def fail_job(self, failure: JobFailure) -> list[JobGroup]:
        """Remove the failed job and its descendants, and return their groups."""
        self.failures[failure.job.id] = failure
        job_ids = dict.fromkeys(self._pop_subtree(failure.job.id))
        groups = dict.fromkeys(group for job_id in job_ids for group in self._remove_node(job_id))
        for group in groups:
            self.group_failures.setdefault(group, failure)
        return list(groups)

    def has_pending_jobs(self, group: JobGroup) -> bool:
        return bool(self._group_jobs.get(group))

    def list_groups(self, job: Job) -> list[JobGroup]:
        """Return the groups that require a pending `job`."""
        return list(self._nodes[job.id].groups)

    def list_remaining_epochs(self) -> list[tuple[TrainJob, int]]:
        """Return each pending training job, with the maximum of epochs that it has left."""
        return [
            (node.job, node.job.stage.train.epochs - node.epoch)
            for node in self._nodes.values()
            if isinstance(node.job, TrainJob)
        ]

    def _add_job(
        self, group: JobGroup, job: Job, missing_keys: Container[str], descendant_epochs: int = 0
    ) -> bool:
        """Return false if the job cannot run, because it or an ancestor has failed."""
        if job.id in self.failures:
            self.group_failures[group] = self.failures[job.id]
            return False
        path_epochs = descendant_epochs
        if isinstance(job, TrainJob):
            path_epochs += job.stage.train.epochs
        required = job.required_stage
        if required and (
            get_training_job_id(required) in self._nodes or required.key in missing_keys
        ):
            parent_job = TrainJob(stage=required, arm=job.arm, trial=job.trial)
            if not self._add_job(group, parent_job, missing_keys, path_epochs):
                return False
        priority = _Priority(group.priority, -path_epochs)
        node = self._nodes.setdefault(job.id, _Node(job, priority))
        node.priority = min(node.priority, priority)
        if job.id not in self._group_jobs[group]:
            self._group_jobs[group].add(job.id)
            node.groups.append(group)
        self._enqueue_node(node)
        return True

    def _enqueue_node(self, node: _Node) -> None:
        if not node.is_running and not self._defer_if_blocked(node.job):
            entry = (node.priority, next(self._arrival_counter), node.job.id)
            heapq.heappush(self._ready_heap, entry)

    def _pop_ready_node(self) -> _Node | None:
        # The heap keeps stale entries, and an ancestor may have been submitted since the push.
        while self._ready_heap:
            _, _, job_id = heapq.heappop(self._ready_heap)
            node = self._nodes.get(job_id)
            if node and not node.is_running and not self._defer_if_blocked(node.job):
                return node
        return None

    def _find_critical_node(self, worker_count: int) -> _Node | None:
        """Return the ready job with the longest path, if it nears a worker's remaining share."""
        if not self._ready_heap or self._ready_heap[0][0].group_priority < 0:
            return None
        if worker_count == 1 or len(self._nodes) > _MAX_SCANNED_JOBS_PER_WORKER * worker_count:
            return None
        ready_nodes = [
            node
            for node in self._nodes.values()
            if not node.is_running and not self._find_pending_ancestor(node.job)
        ]
        if not ready_nodes:
            return None
        node = min(
            ready_nodes,
            key=lambda node: (node.priority.negative_path_epochs, node.priority.group_priority),
        )
        path_epochs = -node.priority.negative_path_epochs
        worker_epochs = sum(epochs for _, epochs in self.list_remaining_epochs()) / worker_count
        return node if worker_epochs < _CRITICAL_PATH_FACTOR * path_epochs else None

    def _find_pending_ancestor(self, job: Job) -> JobId | None:
        """Return the nearest stage above the job that is still to train, and so may change."""
        stage = job.required_stage
        while stage and get_training_job_id(stage) not in self._nodes:
            stage = stage.parent
        return get_training_job_id(stage) if stage else None

    def _defer_if_blocked(self, job: Job) -> bool:
        """Make the job wait for its pending ancestor, and return whether it has one."""
        ancestor_id = self._find_pending_ancestor(job)
        if ancestor_id:
            self._waiting[ancestor_id][job.id] = None
        return ancestor_id is not None

    def _pop_subtree(self, job_id: JobId) -> Iterator[JobId]:
        if job_id in self._nodes:
            yield job_id
            for child_id in self._waiting.pop(job_id, ()):
                yield from self._pop_subtree(child_id)

    def _remove_node(self, job_id: JobId) -> list[JobGroup]:
        groups = self._nodes.pop(job_id).groups
        for group in groups:
            self._group_jobs[group].discard(job_id)
        return groups

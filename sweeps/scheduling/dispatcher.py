"""The executor's source of jobs, and the handling of their results."""

import errno

from ...trainables.jobs import EpochResult, Job, JobFailed, JobId, JobResult, is_final
from ...trainables.store import Store
from ...trainables.store.lock import write_running_stages
from ...trainables.store.records import FailureKind
from ..progress import ProgressDisplay
from .retry_policy import MAX_ATTEMPTS, RETRY_MESSAGES, RetryPolicy
from .sweep_controller import SweepController

_WORKER_DIED = JobFailed(
    kind=FailureKind.WORKER_DIED,
    cause=f"Its worker process died {MAX_ATTEMPTS} times without finishing an epoch. The system "
    "log shows whether it was killed for its memory use.",
)


class JobDispatcher:
    """A `JobSource` for one sweep."""

    def __init__(self, sweep: SweepController, store: Store, progress: ProgressDisplay) -> None:
        self._sweep = sweep
        self._coordinator = sweep.coordinator
        self._store = store
        self._progress = progress
        self._retry_policy = RetryPolicy()
        self._running_jobs: dict[JobId, Job] = {}
        self._worker_count = 1

    def set_worker_count(self, count: int, description: str) -> None:
        self._worker_count = count
        self._sweep.set_worker_count(count)
        self._progress.set_worker_count(count, description)

    def pop_job(self) -> Job | None:
        job = self._coordinator.pop_job(self._worker_count)
        if job:
            self._running_jobs[job.id] = job
            self._write_running_stages()
            self._progress.start_job(job)
        return job

    def handle_result(self, job: Job, result: JobResult) -> bool:
        """Return whether the job should run another step. Raises `OSError` for a full disk."""
        if isinstance(result, EpochResult):
            self._retry_policy.record_epoch(job.id, result.epoch)
            self._coordinator.report_epoch(job, result)
            # If this epoch pruned a trial, the next trial may require the same job.
            self._sweep.advance_sweep()
            self._progress.report_epoch(job, result)
        if isinstance(result, JobFailed):
            self._handle_failure(job, result)
        elif is_final(result):
            is_replacement = self._coordinator.has_replaced_weights(job)
            note = self._sweep.archive_results(job) if is_replacement else None
            self._coordinator.finish_job(job)
            self._release_job(job, None, note)
        elif self._coordinator.scheduler.list_groups(job):
            return True
        else:
            self._coordinator.requeue_job(job)
            self._release_job(job, "no longer needed" if job.trial is None else "pruned")
        return False

    def handle_worker_death(self, job: Job, has_lost_node: bool) -> None:
        self._handle_failure(job, _WORKER_DIED, has_lost_node)

    def _handle_failure(self, job: Job, result: JobFailed, has_lost_node: bool = False) -> None:
        if result.kind == FailureKind.DISK_FULL:
            raise OSError(errno.ENOSPC, result.cause)
        if self._retry_policy.record_failure(job.id, result.kind, has_lost_node):
            self._coordinator.requeue_job(job)
            self._release_job(job, f"{RETRY_MESSAGES[result.kind]}; trying again")
        else:
            self._coordinator.fail_job(job, result)
            self._release_job(job, f"failed: {result.cause}")

    def _release_job(self, job: Job, stop_reason: str | None, note: str | None = None) -> None:
        del self._running_jobs[job.id]
        self._sweep.advance_sweep()
        self._progress.end_job(job, stop_reason, note)
        self._write_running_stages()

    def _write_running_stages(self) -> None:
        names = (job.stage.directory_name for job in self._running_jobs.values())
        write_running_stages(self._store, names)

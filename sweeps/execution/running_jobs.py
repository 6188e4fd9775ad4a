"""The jobs that are on workers, and the wait for those workers to save when a sweep stops.

Both processes track them, so that either one can stop the workers if the other is killed.
"""

import json
import time
from dataclasses import dataclass

from ...trainables.jobs import EpochResult, Job, JobResult, TrainJob
from ...trainables.store import CorruptFileError, Store
from ...trainables.store.lock import read_lease, revoke_lease
from ...trainables.store.reading import read_tensor_metadata

_MIN_WAIT_SECONDS = 0.5
"""Twice the interval at which `StageTrainable` reads the lease."""
_SAVE_START_TIMEOUT_SECONDS = 10
_SAVE_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.1


@dataclass
class _RunningJob:
    job: Job
    reported_epoch: int = 0


class RunningJobs:
    """The running jobs by Tune's trial ID."""

    def __init__(self) -> None:
        self._jobs: dict[str, _RunningJob] = {}

    def __len__(self) -> int:
        return len(self._jobs)

    def __contains__(self, trial_id: str) -> bool:
        return trial_id in self._jobs

    def add_job(self, trial_id: str, job: Job) -> None:
        """Record that the trial `trial_id` runs `job`."""
        self._jobs[trial_id] = _RunningJob(job)

    def pop_job(self, trial_id: str) -> Job:
        """Remove and return the job of the trial `trial_id`."""
        return self._jobs.pop(trial_id).job

    def record_result(self, trial_id: str, result: JobResult) -> Job:
        """Record the epoch that `result` reports, if any, and return the trial's job."""
        running_job = self._jobs[trial_id]
        if isinstance(result, EpochResult):
            running_job.reported_epoch = result.epoch
        return running_job.job

    def stop_workers(self, store: Store, lease: str) -> None:
        """Revoke `lease`, and wait until each worker has saved its last epoch, or a timeout."""
        # Copied first, as the workers' exits make another thread remove their jobs.
        running_jobs = list(self._jobs.values())
        if read_lease(store) != lease:  # another run has taken over the store
            return
        revoke_lease(store)
        start_time = time.monotonic()
        if running_jobs:
            # A worker may have finished an epoch whose result has not arrived yet.
            time.sleep(_MIN_WAIT_SECONDS)
        for running_job in running_jobs:
            if isinstance(running_job.job, TrainJob):
                _wait_until_saved(running_job.job, running_job.reported_epoch, store, start_time)


def _wait_until_saved(job: TrainJob, epoch: int, store: Store, start_time: float) -> None:
    files = store.get_stage_files(job.stage.directory_name)
    while _count_saved_epochs(job, store) < epoch:
        # A worker that has not started to write within the shorter timeout is assumed dead.
        is_writing = bool(files.list_partial_files())
        timeout = _SAVE_TIMEOUT_SECONDS if is_writing else _SAVE_START_TIMEOUT_SECONDS
        if time.monotonic() - start_time > timeout:
            return
        time.sleep(_POLL_SECONDS)


def _count_saved_epochs(job: TrainJob, store: Store) -> int:
    files = store.get_stage_files(job.stage.directory_name)
    try:
        return len(json.loads(read_tensor_metadata(files.resume_path)["history"]))
    except (OSError, CorruptFileError):
        return job.stage.train.epochs if job.is_done(store) else 0

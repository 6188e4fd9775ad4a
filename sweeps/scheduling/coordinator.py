"""Connects the scheduler to the store and to the controllers, whose actions it applies.

A stage that is trained again and gets other weights invalidates its scores and descendants,
which are then submitted again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NamedTuple

from ...data.common.atomic_io import write_json
from ...trainables.jobs import EpochResult, Job, JobFailed, JobId, TrainJob, has_valid_weights
from ...trainables.store import Store
from ...trainables.store.records import FailureKind, FailureRecord, StageResult
from .controller import Action, CancelJobs, Controller, JobFailure, JobGroup
from .scheduler import JobScheduler


class _Submission(NamedTuple):
    controller: Controller
    jobs: Sequence[Job]


class _StartState(NamedTuple):
    """The store's state at the moment that a job started."""

    result: StageResult | None
    replacement_count: int


class JobCoordinator:
    def __init__(self, store: Store) -> None:
        self.scheduler = JobScheduler()
        self._store = store
        self._controllers: list[Controller] = []
        self._submissions: dict[JobGroup, _Submission] = {}
        self._start_states: dict[JobId, _StartState] = {}
        self._replacement_count = 0

    def add_controller(self, controller: Controller) -> None:
        self._controllers.append(controller)

    def poll_controllers(self) -> None:
        """Apply the controllers' actions until none has any."""
        for controller in self._controllers:
            while actions := controller.poll_actions(has_idle_worker=False):
                self._apply_actions(controller, actions)

    def pop_job(self, worker_count: int) -> Job | None:
        """Start the next job. If none is ready, the controllers may first add work."""
        job = self.scheduler.pop_ready_job(worker_count)
        while job is None and self._request_more_jobs():
            job = self.scheduler.pop_ready_job(worker_count)
        if job:
            files = self._store.get_stage_files(job.stage.directory_name)
            result = files.read_result() if isinstance(job, TrainJob) else None
            self._start_states[job.id] = _StartState(result, self._replacement_count)
            files.failure_path.unlink(missing_ok=True)
        return job

    def report_epoch(self, job: Job, result: EpochResult) -> None:
        self.scheduler.record_epoch(job, result.epoch)
        for group in self.scheduler.list_groups(job):
            if submission := self._submissions.get(group):
                controller = submission.controller
                self._apply_actions(controller, controller.handle_epoch(group, job, result))

    def has_replaced_weights(self, job: Job) -> bool:
        """Return whether a job that has just ended gave its stage other weights than it had."""
        previous = self._start_states[job.id].result
        if previous is None:
            return False
        result = self._store.get_stage_files(job.stage.directory_name).read_result()
        return result is not None and result.checksum != previous.checksum

    def finish_job(self, job: Job) -> None:
        self._store.get_stage_files(job.stage.directory_name).failure_path.unlink(missing_ok=True)
        is_replacement = self.has_replaced_weights(job)
        if is_replacement:
            self._replacement_count += 1
        groups = self.scheduler.finish_job(job)
        # After a replacement during this job, its own result may be stale too.
        if self._start_states.pop(job.id).replacement_count != self._replacement_count:
            for group in list(self._submissions) if is_replacement else groups:
                self._submit_missing_jobs(group)
        self._end_groups(groups)

    def requeue_job(self, job: Job) -> None:
        """Queue a job that stopped unfinished, if it is still required."""
        if not self.scheduler.requeue_job(job, _find_missing_ancestors([job], self._store)):
            cause = "The weights that it starts from could not be trained again."
            self.fail_job(job, JobFailed(kind=FailureKind.MISSING_WEIGHTS, cause=cause))

    def fail_job(self, job: Job, result: JobFailed) -> None:
        record = FailureRecord(result.cause, result.traceback, result.kind)
        files = self._store.get_stage_files(job.stage.directory_name)
        write_json(files.failure_path, asdict(record))
        self._end_groups(self.scheduler.fail_job(JobFailure(job, result.cause, result.kind)))

    def _request_more_jobs(self) -> bool:
        """Offer an idle worker to each controller that has no failing group."""
        failed_groups = self._submissions.keys() & self.scheduler.group_failures.keys()
        failing_controllers = [self._submissions[group].controller for group in failed_groups]
        for controller in self._controllers:
            if controller in failing_controllers:
                continue
            if actions := controller.poll_actions(has_idle_worker=True):
                self._apply_actions(controller, actions)
                return True
        return False

    def _apply_actions(self, controller: Controller, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, CancelJobs):
                self._submissions.pop(action.group, None)
                self.scheduler.cancel_group(action.group)
            else:
                self._submissions[action.group] = _Submission(controller, action.jobs)
                self._submit_missing_jobs(action.group)
                self._end_groups([action.group])

    def _submit_missing_jobs(self, group: JobGroup) -> None:
        store = self._store.create_cached_view()
        missing_jobs: list[Job] = []
        for job in self._submissions[group].jobs:
            if isinstance(job, TrainJob):
                if not job.is_done(store):
                    missing_jobs.append(job)
            elif split_ids := job.list_missing_splits(store):
                missing_jobs.append(job.model_copy(update={"split_ids": split_ids}))
        self.scheduler.submit_jobs(
            group, missing_jobs, _find_missing_ancestors(missing_jobs, store)
        )

    def _end_groups(self, groups: Iterable[JobGroup]) -> None:
        for group in groups:
            # An earlier group's end may have cancelled this one.
            if group in self._submissions and not self.scheduler.has_pending_jobs(group):
                controller = self._submissions.pop(group).controller
                failure = self.scheduler.group_failures.get(group)
                self._apply_actions(controller, controller.handle_group_end(group, failure))


def _find_missing_ancestors(jobs: Iterable[Job], store: Store) -> set[str]:
    """Return the keys of the stages above `jobs` that have no valid weights."""
    required_stages = (job.required_stage for job in jobs if job.required_stage)
    ancestors = {stage.key: stage for required in required_stages for stage in required.lineage}
    return {key for key, stage in ancestors.items() if not has_valid_weights(stage, store)}

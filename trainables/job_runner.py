"""Runs one job at a time in a worker, a step for each epoch. It needs no Ray."""

import functools
import gc
import importlib
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..data.dataset_split import DatasetSplit
from .failures import describe_failure
from .jobs import EpochResult, EvaluateJob, Job, JobCompleted, JobResult, TrainJob, is_final
from .plugins.loading import validate_plugin_files
from .store import CorruptFileError, Store

if TYPE_CHECKING:
    from .training.trainer import Trainer

logger = logging.getLogger(__name__)


class JobRunner:
    """For a worker process only: the first job calls `gc.freeze` and configures the allocator."""

    job: Job

    def __init__(self, store: Store, splits: Mapping[str, DatasetSplit], thread_count: int) -> None:
        self.store = store
        self._splits = splits
        self._thread_count = thread_count
        self._trainer: Trainer | None = None
        self._is_memory_limited = False

    def start_job(self, job: Job) -> None:
        """Replace the current job. The new one finds its own state in the store."""
        self.close()
        self.job = job
        self._is_memory_limited = False

    def run_step(self) -> JobResult:
        """Run one epoch of the job, or all of its scoring.

        An error is returned as `JobFailed`, as raising it would cost the warm worker.
        """
        try:
            result = self.advance_job()
        except Exception as error:
            if isinstance(error, CorruptFileError) and error.path.suffix == ".safetensors":
                error.path.unlink(missing_ok=True)
            result = describe_failure(error, self.job)
        if is_final(result):
            self.close()
        return result

    def advance_job(self) -> JobResult:
        """Like `run_step`, but errors are raised."""
        _initialize_process()
        import torch

        try:
            return self._run_job()
        except torch.OutOfMemoryError:
            if self._is_memory_limited:
                raise
        # Outside the handler, whose traceback holds the failed step's tensors.
        self._limit_memory()
        return self._run_job()

    def save_state(self) -> None:
        """Write the last finished epoch now. Another thread may call this in mid-epoch."""
        if trainer := self._trainer:
            trainer.save_state()

    def close(self) -> None:
        if self._trainer:
            self._trainer.close()
            self._trainer = None
            gc.collect()  # frees the device's memory before the next job allocates it

    def _run_job(self) -> JobResult:
        if isinstance(self.job, EvaluateJob):
            return self._run_scoring(self.job)
        return self._run_epoch(self.job)

    def _limit_memory(self) -> None:
        """Resume the job without the graphs, data and checkpoints that are kept on the GPU."""
        from .fast_path.engine_cache import release_device_memory

        logger.warning(
            "%s ran out of GPU memory. It is retried eagerly, after the worker has released its "
            "graphs and resident data. A lower train.micro_batch needs less memory.",
            self.job.title,
        )
        self.save_state()
        self.close()
        release_device_memory()
        self._is_memory_limited = True
        self.job = self.job.model_copy(update={"stage": self.job.stage.disable_fast_path()})

    def _run_scoring(self, job: EvaluateJob) -> JobResult:
        from .evaluation.scoring import score_stage

        validate_plugin_files(job.stage.plugins)
        splits = [self._splits[split_id] for split_id in job.list_missing_splits(self.store)]
        if splits:
            planned_splits = [self._splits[split_id] for split_id in job.planned_split_ids]
            score_stage(job.stage, splits, self.store, self._thread_count, planned_splits)
        return JobCompleted()

    def _run_epoch(self, job: TrainJob) -> JobResult:
        from .training.trainer import Trainer

        if self._trainer is None:
            validate_plugin_files(job.stage.plugins)
            # An earlier worker may have died between finishing the stage and reporting it.
            if job.is_done(self.store):
                return JobCompleted()
            self._trainer = Trainer(job, self._splits, self.store, self._thread_count)
        record = self._trainer.run_epoch()
        return EpochResult(
            epoch=record["epoch"],
            seconds=record["seconds"],
            validation=self._trainer.best_record["validation"],
            selection=self._trainer.best_record["selection"],
            is_last=self._trainer.is_done,
        )


@functools.cache
def _initialize_process() -> None:
    """Import torch with GC disabled, then freeze its objects to keep later collections fast."""
    gc.disable()
    try:
        importlib.import_module(".training.trainer", __package__)
        gc.freeze()
    finally:
        gc.enable()
    from ..models.kernels import retain_freed_memory

    retain_freed_memory()

"""The two jobs that a worker runs, training a stage and scoring one, and their results."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from .stage import Stage
from .store import Store
from .store.manifest import format_seed
from .store.records import FailureKind, ScoreRecord, StageResult

type JobId = tuple[str, ...]


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")


class _StageJob(_Message):
    stage: Stage
    arm: str
    """Like `trial`, it only labels the job in TensorBoard and the progress display."""
    trial: int | None = None

    @property
    def position(self) -> int:
        """The stage's position in its order, counted from 1."""
        return len(self.stage.lineage)

    @property
    def title(self) -> str:
        owner = self.arm if self.trial is None else f"{self.arm}, trial {self.trial}"
        return f"{owner}, {format_seed(self.stage.seed)}, {self.position}. {self.stage.name}"


class TrainJob(_StageJob):
    type: Literal["train"] = "train"
    snapshots: tuple[int, ...] = ()
    """The epochs whose weights are kept."""

    @property
    def id(self) -> JobId:
        return get_training_job_id(self.stage)

    @property
    def required_stage(self) -> Stage | None:
        """The stage whose weights this job loads."""
        return self.stage.parent

    def is_done(self, store: Store) -> bool:
        """Return whether the store has the stage's weights, history and snapshots."""
        result = read_valid_result(self.stage, store)
        if result is None:
            return False
        files = store.get_stage_files(self.stage.directory_name)
        # Early stopping may have ended the stage before some of the snapshots.
        epochs = (epoch for epoch in self.snapshots if epoch <= result.epochs)
        paths = (files.weights_path, files.history_path, *map(files.get_snapshot_path, epochs))
        return all(path.exists() for path in paths)


class EvaluateJob(_StageJob):
    type: Literal["evaluate"] = "evaluate"
    split_ids: tuple[str, ...]
    planned_split_ids: tuple[str, ...] = Field(default_factory=lambda fields: fields["split_ids"])
    """It stays whole in a copy with fewer `split_ids`, as thresholds need the validation split."""
    required_metrics: tuple[str, ...] = ()
    """Keys that a score of an earlier `METRIC_SET_VERSION` must have, as a search reads them."""

    @property
    def id(self) -> JobId:
        return (self.stage.key, *self.split_ids)

    @property
    def required_stage(self) -> Stage:
        return self.stage

    @property
    def title(self) -> str:
        return f"{super().title} (scoring)"

    def list_missing_splits(self, store: Store) -> tuple[str, ...]:
        """Return those of `split_ids` that the stage's present weights have not been scored on.

        That includes those whose score lacks newer built-in metrics.
        """
        result = read_valid_result(self.stage, store)
        if result is None:
            return self.split_ids
        missing_ids = []
        for split_id in self.split_ids:
            files = store.get_score_files(self.stage.directory_name, split_id)
            score = files.read_score(result, self.stage.plugins)
            if score is None or (score.lacks_metrics and self._needs_update(score, store)):
                missing_ids.append(split_id)
        return tuple(missing_ids)

    def _needs_update(self, score: ScoreRecord, store: Store) -> bool:
        """Deleted weights are trained again only for `required_metrics`."""
        lacks_required = any(name not in score.metrics for name in self.required_metrics)
        return lacks_required or has_valid_weights(self.stage, store)


class EpochResult(_Message):
    type: Literal["epoch"] = "epoch"
    epoch: int
    seconds: float
    validation: dict[str, float]
    """Of the best epoch so far, as is `selection`."""
    selection: float
    is_last: bool


class JobCompleted(_Message):
    """A scoring job ended, or a stage turned out to need no training."""

    type: Literal["completed"] = "completed"


class JobFailed(_Message):
    type: Literal["failed"] = "failed"
    kind: FailureKind
    cause: str
    traceback: str = ""


Job = TrainJob | EvaluateJob
JobResult = EpochResult | JobCompleted | JobFailed

_DEFERRED = ConfigDict(defer_build=True)
_JOB_ADAPTER = TypeAdapter(Annotated[Job, Field(discriminator="type")], config=_DEFERRED)
_RESULT_ADAPTER = TypeAdapter(Annotated[JobResult, Field(discriminator="type")], config=_DEFERRED)


def parse_job(text: str) -> Job:
    return _JOB_ADAPTER.validate_json(text)


def parse_job_result(text: str) -> JobResult:
    return _RESULT_ADAPTER.validate_json(text)


def get_training_job_id(stage: Stage) -> JobId:
    return (stage.key,)


def is_final(result: JobResult) -> bool:
    return not isinstance(result, EpochResult) or result.is_last


def read_valid_result(stage: Stage, store: Store) -> StageResult | None:
    """Return the stage's result, unless it is missing or descends from replaced weights."""
    directory_names = [ancestor.directory_name for ancestor in stage.lineage]
    results = store.read_lineage(directory_names)
    return results[-1] if len(results) == len(directory_names) else None


def has_valid_weights(stage: Stage, store: Store) -> bool:
    weights_path = store.get_stage_files(stage.directory_name).weights_path
    return weights_path.exists() and read_valid_result(stage, store) is not None

"""The types of the store's JSON files. Their field names are the file format."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NotRequired, TypedDict

METRIC_SET_VERSION = 2
"""Increment this to give existing stores a new metric on their next run."""


class FailureKind(StrEnum):
    OUT_OF_MEMORY = "out_of_memory"
    DIVERGED = "diverged"
    WORKER_DIED = "worker_died"
    MISSING_WEIGHTS = "missing_weights"
    IO_ERROR = "io_error"
    DISK_FULL = "disk_full"
    ERROR = "error"


class StoreMarker(TypedDict):
    format: int
    restricted: NotRequired[bool]
    """The root's permissions were set once, and are the user's to change from then on."""


class StageIdentity(TypedDict):
    """`stage.json`: the inputs of the stage's key."""

    version: int
    task: str
    model: dict[str, Any]
    train: dict[str, Any]
    data: dict[str, Any]
    seed: int
    parent: str | None


class EpochRecord(TypedDict):
    """A row of `history.json`."""

    epoch: int
    lr: float
    train_loss: dict[str, float]
    validation: dict[str, float]
    images_per_second: float
    seconds: float
    selection: float


@dataclass(frozen=True)
class StageResult:
    """`result.json`. A checksum is `None` for weights that version 0.1.0 wrote."""

    best_epoch: int
    epochs: int
    validation: dict[str, float]
    seconds: float
    parameters: int
    macs: int
    bytes: int
    device: str
    precision: str
    threads: int
    node: str
    gpus: str
    process: int
    started: float
    ended: float
    versions: dict[str, str]
    checksum: str | None = None
    parent_checksum: str | None = None
    """Of the exact weights that the stage started from."""
    step: str | None = None
    """How its last training step ran: `eager`, or the variant of its CUDA graph."""
    gpu_bytes: int | None = None
    """The GPU memory that the worker had reserved at the stage's end."""

    def matches_checksum(self, weights_checksum: str) -> bool:
        """A result without a checksum is taken to describe the weights beside it."""
        return self.checksum in (None, weights_checksum)


@dataclass(frozen=True)
class StageBackup:
    """A second copy of a done stage's records, so that losing one costs no training."""

    identity: StageIdentity
    history: list[EpochRecord]
    result: StageResult


@dataclass(frozen=True)
class ScoreRecord:
    images: int
    empty_masks: int
    metrics: dict[str, float]
    weights_checksum: str | None = None
    """The `StageResult.checksum` of the weights that were scored."""
    metrics_digest: str | None = None
    """`Plugins.hash_metrics` of `metrics`, which identifies the code of the plug-ins among them."""
    metric_set_version: int = 1
    """The `METRIC_SET_VERSION` that it was written with."""

    @property
    def lacks_metrics(self) -> bool:
        """Whether built-in metrics were added since. The ones that it has are still valid."""
        return self.metric_set_version < METRIC_SET_VERSION


class MetricKind(StrEnum):
    BUILT_IN = "built_in"
    PER_IMAGE = "per_image"
    """The user's function of two masks, whose values are in the predictions."""
    PER_SPLIT = "per_split"
    """The user's function of a whole split, which has to run for each bootstrap draw."""


@dataclass(frozen=True)
class MetricRecord:
    display_name: str
    higher_is_better: bool
    unit: str
    kind: MetricKind


@dataclass(frozen=True)
class TaskRecord:
    """What a report needs of a task with user code, so that it need not run that code."""

    target: str
    primary_metric: str
    report_metric_names: tuple[str, ...]
    is_explainable: bool
    metrics: dict[str, MetricRecord]


@dataclass(frozen=True)
class FailureRecord:
    cause: str
    traceback: str = ""
    kind: FailureKind = FailureKind.ERROR


class TrialStage(TypedDict):
    name: str
    folder: str
    seed: int
    position: int
    epochs: int


class TrialRecord(TypedDict):
    trial: int
    state: str
    value: float | None
    settings: dict[str, Any]
    stages: list[TrialStage]
    epochs_planned: int
    terms: NotRequired[dict[str, float]]
    """A complete trial's value of each metric of the objective, without its weight."""
    inactive_settings: NotRequired[list[str]]
    """Those of `settings` that the trial's other values leave without an effect."""


class ArmSearchRecord(TypedDict):
    arm: str
    study: str
    planned: int
    space: dict[str, dict[str, Any]]
    trials: list[TrialRecord]
    best: int | None
    kept: bool | None
    """`None` until the search is finished."""
    importances: dict[str, float]
    epochs_trained: int
    epochs_whole: int
    deferred_metrics: NotRequired[list[str]]
    """The objective's terms that are read at its last stage, not at their own."""


class SearchRecord(TypedDict):
    """`search.json`."""

    objective: dict[str, float]
    minimized_metrics: NotRequired[list[str]]
    """The objective's metrics for which lower is better."""
    sampler: str
    seeds: int
    arms: list[ArmSearchRecord]

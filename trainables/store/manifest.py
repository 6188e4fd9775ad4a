"""`sweep.json`: which stages make up each run, and what was planned for them.

With it, `status` and `report` need neither the spec nor the data. Aliases are the stored names.
"""

import os
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import Field

from ...data.common.atomic_io import write_json
from ...data.common.config import resolve_path
from ..metric_names import split_final_suffix
from ..plugins.references import Plugins
from .layout import Store
from .reading import CorruptFileError, get_type_adapter, read_record
from .records import TaskRecord

_PathComponent = Annotated[str, Field(pattern=r"^[\w+-]+$")]


class PlanLog(TypedDict):
    """What is needed to tell whether the plan changed after test results existed."""

    evaluated_plans: list[dict[str, str]]
    """For each earlier plan that gave test results, the digest of each of its parts."""
    inherited_changes: list[str]
    """The changes that version 0.1.0 recorded, without the plans behind them."""
    test_score_count: int
    """The store's number of test scores when this plan was first written."""


class PlanRecord(TypedDict):
    compare: dict[str, Any]
    seeds: list[int]
    min_seeds: int | None
    arms: dict[str, str]
    """The digest of each arm's stages."""
    metric_digests: NotRequired[list[str]]
    """The code digests of the plug-ins among the planned metrics."""
    search: NotRequired[dict[str, Any] | None]
    log: NotRequired[PlanLog]


class DataRecord(TypedDict):
    sources: list[dict[str, Any]]
    """For each source its layout, grouping, classes and counts."""
    notes: list[str]


class ArmDataRecord(TypedDict):
    image_size: int
    train_fraction: float
    other_settings: str
    """A digest that is equal for arms that differ in nothing but the fields above."""
    train_counts: NotRequired[dict[str, dict[str, Any]]]
    """By source, the training split's counts as in `DataRecord`, at the arm's `train_fraction`."""


class ScoreId(NamedTuple):
    directory_name: str
    split_id: str


@dataclass(frozen=True)
class StageRecord:
    """One stage of a run."""

    name: str
    directory_name: Annotated[_PathComponent, Field(alias="folder")]
    task_names: Annotated[dict[str, str], Field(alias="reports")]
    """The task behind each metric prefix that the stage reports."""
    split_ids: Annotated[dict[str, dict[str, _PathComponent]], Field(alias="sets")]
    """For each task, the ID of every split that has annotations for it, by the split's name."""
    base_split_ids: dict[str, str] = field(default_factory=dict)
    """For a split whose ID depends on the arm's `data`, its ID under the spec's top-level one."""

    @property
    def all_split_ids(self) -> set[str]:
        return {split_id for by_name in self.split_ids.values() for split_id in by_name.values()}

    def get_metric_splits(self, metric: str) -> dict[str, str]:
        """Return the ID of each split that `metric` is scored on, by the split's name."""
        return self.split_ids[self.task_names[get_metric_prefix(metric)]]


@dataclass(frozen=True)
class RunRecord:
    """One arm at one seed."""

    arm: str
    seed: int
    stages: Annotated[list[StageRecord], Field(alias="steps")]
    fold: int | None = None

    @property
    def directory_names(self) -> list[str]:
        return [stage.directory_name for stage in self.stages]

    def list_scored_splits(self, index: int) -> list[str]:
        """Return the split IDs of the stage at `index` and of every earlier one."""
        return sorted(set().union(*(stage.all_split_ids for stage in self.stages[: index + 1])))

    def find_metric_stage(self, metric: str) -> StageRecord | None:
        """Return the stage that defines the task and splits of `metric`: the last to report it."""
        prefix = get_metric_prefix(metric)
        return next((stage for stage in reversed(self.stages) if prefix in stage.task_names), None)

    def find_weights_stage(self, metric: str) -> StageRecord | None:
        """Return the stage whose weights `metric` scores: its own, or the last with `@final`."""
        stage = self.find_metric_stage(metric)
        _, is_final = split_final_suffix(metric)
        return self.stages[-1] if stage and is_final else stage

    def find_score(self, metric: str, split_name: str) -> ScoreId | None:
        """Return where `metric` on this split is stored, or `None` if the run does not have it."""
        stage = self.find_metric_stage(metric)
        weights_stage = self.find_weights_stage(metric)
        if stage is None or weights_stage is None:
            return None
        split_id = stage.get_metric_splits(metric).get(split_name)
        return ScoreId(weights_stage.directory_name, split_id) if split_id else None

    def find_base_split(self, metric: str, split_name: str) -> str | None:
        """Return an ID that is equal for runs that score `metric` on the same samples."""
        stage = self.find_metric_stage(metric)
        score_id = self.find_score(metric, split_name)
        if stage is None or score_id is None:
            return None
        return stage.base_split_ids.get(score_id.split_id, score_id.split_id)


@dataclass(frozen=True)
class SweepManifest:
    runs: list[RunRecord]
    plan: PlanRecord
    data: DataRecord
    provenance: dict[str, str]
    plan_changes: list[str] = field(default_factory=list)
    """The parts of the plan that were changed after test results existed."""
    arm_data: dict[str, ArmDataRecord] = field(default_factory=dict)
    plugins: Plugins = field(default_factory=Plugins)
    task_records: dict[str, TaskRecord] = field(default_factory=dict)
    """What the report needs of each task with user code, so that it need not run that code."""
    fold_count: int | None = None
    cross_validated_splits: list[str] = field(default_factory=list)

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(run.arm for run in self.runs))

    def is_cross_validated(self, split_name: str) -> bool:
        """Return whether each fold has its own samples in this split."""
        return split_name in self.cross_validated_splits


def read_manifest(store: Store) -> SweepManifest:
    """Return the store's manifest. Raises `CorruptFileError` if it is invalid or missing."""
    manifest = read_record(store.manifest_path, SweepManifest)
    if manifest is None:
        raise CorruptFileError(store.manifest_path)
    plugins = manifest.plugins.map_paths(
        lambda path: resolve_path(path, store.list_base_directories())
    )
    return replace(manifest, plugins=plugins)


def write_manifest(store: Store, manifest: SweepManifest) -> None:
    """Write the plug-ins' paths as relative ones, like the spec's, so that a project can move."""
    plugins = manifest.plugins.map_paths(lambda path: os.path.relpath(path, store.root))
    manifest = replace(manifest, plugins=plugins)
    values = get_type_adapter(SweepManifest).dump_python(manifest, by_alias=True)
    write_json(store.manifest_path, values)


def get_metric_prefix(metric: str) -> str:
    """Return the task's or stage's name that `metric` starts with. A bare prefix is accepted."""
    name, _ = split_final_suffix(metric)
    return name.partition(".")[0]


def format_seed(seed: int) -> str:
    """Return `seed 3`, or `tuning seed 1` for the search's negative seeds."""
    return f"seed {seed}" if seed >= 0 else f"tuning seed {-seed}"

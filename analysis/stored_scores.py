"""The scores and predictions of a store, whether its sweep is finished or not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from ..data.common.table_io import write_table
from ..trainables.evaluation.predictions import Predictions, read_predictions
from ..trainables.metric_names import FINAL_SUFFIX
from ..trainables.metrics import SECONDARY_METRICS
from ..trainables.plugins.task_records import read_task_table
from ..trainables.store import CorruptFileError, Store, open_existing_store
from ..trainables.store.manifest import (
    RunRecord,
    ScoreId,
    StageRecord,
    SweepManifest,
    read_manifest,
)
from ..trainables.store.records import ScoreRecord, SearchRecord, StageResult
from ..trainables.tasks import Task
from .config import CompareSettings
from .metric_info import MetricInfo, describe_sweep_metric, split_metric_name
from .statistics.family import Scores
from .statistics.folds import FoldDesign
from .statistics.sequential import SequentialDesign

if TYPE_CHECKING:
    import pandas


class ScoreRow(NamedTuple):
    """A row of `results.csv`: a task's score at the best checkpoint of its own stage.

    If `metric` ends in `@final`, the checkpoint is that of the arm's last stage.
    """

    arm: str
    seed: int
    split: str
    metric: str
    value: float


class TransferRow(NamedTuple):
    """A row of `transfer.csv`: a task's score after its own stage or a later one."""

    arm: str
    seed: int
    split: str
    position: int
    """The 1-based position in the run of the stage named `after`."""
    after: str
    metric: str
    value: float


@dataclass(frozen=True)
class StoredScores:
    """A view of the runs that `manifest` lists. Each file is read once, on first use."""

    store: Store
    manifest: SweepManifest
    _score_cache: dict[tuple[str, str], ScoreRecord | None] = field(
        default_factory=dict, repr=False
    )
    _prediction_cache: dict[ScoreId, Predictions] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, out: str | Path) -> Self:
        """Open the store at `out`. Raises `InputError` unless it holds a sweep."""
        store = open_existing_store(out)
        return cls(store, read_manifest(store))

    @cached_property
    def settings(self) -> CompareSettings:
        """The `compare` section of the sweep's spec."""
        return CompareSettings.model_validate(self.manifest.plan["compare"])

    @cached_property
    def task_table(self) -> dict[str, Task]:
        """Every task by name. Plug-ins are stand-ins, so that reading runs no user code."""
        return read_task_table(self.manifest)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """The task of each metric prefix, in the order of the stages."""
        return {
            prefix: self.task_table[task_name]
            for run in self.manifest.runs
            for stage in run.stages
            for prefix, task_name in stage.task_names.items()
        }

    @property
    def primary_metrics(self) -> list[str]:
        """The primary metric of each prefix."""
        return [f"{prefix}.{task.primary_metric}" for prefix, task in self.tasks.items()]

    @property
    def split(self) -> str:
        """The split that the verdicts refer to."""
        return self.settings.compared_split

    @property
    def reported_splits(self) -> list[str]:
        """`split`, followed by the other held-out splits."""
        held_out_splits = (row.split for row in self.rows if row.split != "validation")
        return list(dict.fromkeys((self.split, *held_out_splits)))

    @property
    def design(self) -> SequentialDesign | None:
        """The sequential design, or `None` if the seed count is fixed."""
        min_seeds = self.manifest.plan["min_seeds"]
        return SequentialDesign(self.manifest.plan["seeds"], min_seeds) if min_seeds else None

    @cached_property
    def folds(self) -> FoldDesign | None:
        """The fold of each seed, or `None` without folds. It applies to shared splits too."""
        if self.manifest.fold_count is None:
            return None
        fold_by_seed = {run.seed: run.fold for run in self.manifest.runs}
        return FoldDesign(fold_by_seed, self.manifest.fold_count)

    @cached_property
    def search(self) -> SearchRecord | None:
        """The summary of the hyperparameter search, or `None` if there is none."""
        return self.store.read_search() if self.manifest.plan.get("search") else None

    @cached_property
    def stage_results(self) -> dict[str, StageResult]:
        """The result of each completed stage that descends from its parent's current weights."""
        stage_results = {}
        for run in self.manifest.runs:
            lineage = self.store.read_lineage(run.directory_names)
            stage_results.update(zip(run.directory_names, lineage, strict=False))
        return stage_results

    @cached_property
    def rows(self) -> list[ScoreRow]:
        """The rows of `results.csv`, for the scores that exist."""
        return [row for run in self.manifest.runs for row in self._iter_rows(run)]

    @cached_property
    def transfer_rows(self) -> list[TransferRow]:
        """The rows of `transfer.csv`, for the scores that exist."""
        # If several stages report a metric, the later one's value replaces the earlier one's.
        rows = {}
        for run in self.manifest.runs:
            for position, weights_stage in enumerate(run.stages, 1):
                for stage in run.stages[:position]:
                    for split, metric, value in self._iter_scores(stage, weights_stage):
                        key = (run.arm, run.seed, split, position, weights_stage.name, metric)
                        rows[key] = TransferRow(*key, value)
        return list(rows.values())

    @cached_property
    def unfinished_runs(self) -> list[RunRecord]:
        """The runs that lack a stage's score on its own task, or a planned metric's score."""
        return [run for run in self.manifest.runs if not self._is_scored(run)]

    def table(self) -> "pandas.DataFrame":
        """Return `results.csv` as a tidy DataFrame: a row for each arm, seed, split and metric."""
        # Imported here, as it would double the time of a command that only prints scores.
        import pandas

        header, rows = self._list_table_rows()
        return pandas.DataFrame(rows, columns=header)

    def get_scores(self, split: str) -> Scores:
        """Return `scores[metric][arm][seed]` on the split named `split`."""
        return self._scores_by_split.get(split, {})

    def describe_metric(self, metric: str) -> MetricInfo:
        """Return the direction and the unit of a `metric` of `rows`, or of a search's trials."""
        # No run has a trial's task while the search is running, or if its arm was screened out.
        return describe_sweep_metric(metric, self.task_table | self.tasks)

    def has_later_stage(self, metric: str) -> bool:
        """Return whether some arm trains on after the stage of `metric`, so `@final` can differ."""
        stages = ((run.find_metric_stage(metric), run.stages[-1]) for run in self.manifest.runs)
        return any(stage and stage is not last_stage for stage, last_stage in stages)

    def read_score(self, directory_name: str, split_id: str) -> ScoreRecord | None:
        """Return the score of a stage's current weights on a split, if there is one."""
        key = (directory_name, split_id)
        if key not in self._score_cache:
            result = self.stage_results.get(directory_name)
            files = self.store.get_score_files(directory_name, split_id)
            plugins = self.manifest.plugins
            self._score_cache[key] = files.read_score(result, plugins) if result else None
        return self._score_cache[key]

    def read_predictions(
        self, run: RunRecord, metric: str, split: str | None = None
    ) -> Predictions | None:
        """Return the per-image predictions for `metric`, if `run` has that score.

        `split` defaults to the compared one. Raises `CorruptFileError` if the file is missing or
        truncated.
        """
        score_id = run.find_score(metric, split or self.split)
        if score_id is None or self.read_score(*score_id) is None:
            return None
        return self._read_prediction_file(score_id)

    def write_tables(self) -> None:
        """Write `results.csv` and `transfer.csv` to the store."""
        write_table(self.store.results_path, *self._list_table_rows())
        write_table(self.store.transfer_path, TransferRow._fields, self.transfer_rows)

    @cached_property
    def _scores_by_split(self) -> dict[str, Scores]:
        scores = {}
        for arm, seed, split, metric, value in self.rows:
            scores.setdefault(split, {}).setdefault(metric, {}).setdefault(arm, {})[seed] = value
        return scores

    def _list_table_rows(self) -> tuple[list[str], Sequence[tuple[object, ...]]]:
        """Return the header and the rows of `results.csv`, whose last column is the fold."""
        if self.folds is None:
            return list(ScoreRow._fields), self.rows
        fold_by_seed = self.folds.fold_by_seed
        rows = [
            (*row, fold_by_seed[row.seed] if self.manifest.is_cross_validated(row.split) else None)
            for row in self.rows
        ]
        return [*ScoreRow._fields, "fold"], rows

    def _read_prediction_file(self, score_id: ScoreId) -> Predictions:
        """Raises `CorruptFileError` unless the score and its predictions are complete."""
        if score_id not in self._prediction_cache:
            files = self.store.get_score_files(*score_id)
            score = self.read_score(*score_id)
            if score is None:
                raise CorruptFileError(files.metrics_path)
            files.validate_predictions(score)
            predictions = read_predictions(files.predictions_path, self.task_table)
            self._prediction_cache[score_id] = predictions
        return self._prediction_cache[score_id]

    def _is_scored(self, run: RunRecord) -> bool:
        has_own_scores = all(
            self.read_score(stage.directory_name, split_id)
            for stage in run.stages
            for split_id in stage.all_split_ids
        )
        return has_own_scores and not any(
            self._is_score_pending(run, metric) for metric in self.settings.metrics
        )

    def _is_score_pending(self, run: RunRecord, metric: str) -> bool:
        """Return whether the score of `metric` is missing, or was written before it existed."""
        score_id = run.find_score(metric, self.split)
        if score_id is None:
            return False
        score = self.read_score(*score_id)
        if score is None:
            return True
        prefix, name, _ = split_metric_name(metric)
        task = self.tasks[prefix]
        is_secondary = name in SECONDARY_METRICS.get(task.target_type, ())
        key = task.name + metric.removeprefix(prefix).removesuffix(FINAL_SUFFIX)
        return score.lacks_metrics and is_secondary and key not in score.metrics

    def _iter_rows(self, run: RunRecord) -> Iterator[ScoreRow]:
        """Yield the run's scores at each task's own stage, and then at the last one."""
        for suffix in ("", FINAL_SUFFIX):
            for stage in run.stages:
                prefixes = [p for p in stage.task_names if run.find_metric_stage(p) is stage]
                weights_stage = run.stages[-1] if suffix else stage
                for split, metric, value in self._iter_scores(stage, weights_stage):
                    if metric.partition(".")[0] in prefixes:
                        yield ScoreRow(run.arm, run.seed, split, metric + suffix, value)

    def _iter_scores(
        self, stage: StageRecord, weights_stage: StageRecord
    ) -> Iterator[tuple[str, str, float]]:
        """Yield split, metric and value for the tasks of `stage`, at `weights_stage`'s weights."""
        for prefix, task_name in stage.task_names.items():
            for split, split_id in stage.split_ids[task_name].items():
                score = self.read_score(weights_stage.directory_name, split_id)
                if score is None:
                    continue
                for name, value in score.metrics.items():
                    if name.startswith(f"{task_name}."):
                        yield split, prefix + name.removeprefix(task_name), value

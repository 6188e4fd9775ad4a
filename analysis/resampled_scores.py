"""One metric of every run on one split, recomputed from the saved predictions under resampling."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.common.errors import InputError
from ..data.targets import TargetType
from ..trainables.evaluation.predictions import Predictions
from ..trainables.metrics import METRICS
from ..trainables.store import CorruptFileError
from ..trainables.store.manifest import ScoreId
from ..trainables.tasks import Task
from .prediction_rows import pool_folds, select_rows
from .statistics.bootstrap import DRAW_COUNT, MIN_DRAW_COUNT, bootstrap_metric
from .statistics.group_support import count_group_support
from .statistics.population import GroupSupport

type RowSelector = Callable[[Predictions], np.ndarray]
"""From a split's predictions to an [N] bool mask, which is equal for all runs on that split."""

_PLUGIN_ERROR_NOTE = "the plug-in metric raises an error on the saved predictions"
_UNDEFINED_NOTE = "the metric is undefined on these images"
_UNTRUSTED_NOTE = (
    "the plug-in metric's file has changed or you have not run it, and reading a store runs no "
    "such code"
)


class Resample(NamedTuple):
    """[replicates] scores, and their [replicates, resamples] values."""

    values: np.ndarray
    draws: np.ndarray
    support: GroupSupport


class Unavailable(NamedTuple):
    """Why a score cannot be resampled, as a clause."""

    note: str


@dataclass
class ResampledScores:
    """The metric `name` of `task`, on the rows that `select` keeps. Results are cached."""

    task: Task
    name: str
    read_predictions: Callable[[ScoreId], Predictions]
    select: RowSelector | None = None
    draw_count: int = DRAW_COUNT
    _bootstraps: dict[ScoreId, Resample | Unavailable] = field(default_factory=dict)
    _masks: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def _metric(self) -> str:
        return f"{self.task.name}.{self.name}"

    @cached_property
    def _runs_user_code(self) -> bool:
        """A plug-in metric of masks is only a mean of stored scores."""
        is_built_in = self.name.partition(".")[0] in METRICS
        return not is_built_in and self.task.target_type != TargetType.MASK

    def bootstrap_scores(
        self, score_ids: Sequence[ScoreId]
    ) -> Mapping[ScoreId, Resample | Unavailable]:
        """Return the bootstrap of at least `score_ids`. Those on one split share its draws."""
        batches: defaultdict[object, dict[ScoreId, Predictions]] = defaultdict(dict)
        for score_id in score_ids:
            if score_id in self._bootstraps:
                continue
            try:
                predictions = self._read_rows(score_id)
            except _UnavailableError as error:
                self._bootstraps[score_id] = Unavailable(str(error))
                continue
            # While a store is scored again, its older files lack some arrays.
            array_names = frozenset(predictions.outputs[self.task.name].arrays)
            batches[score_id.split_id, array_names][score_id] = predictions
        for batch in batches.values():
            resamples = self._bootstrap_runs(list(batch.values()))
            self._bootstraps.update(zip(batch, resamples, strict=True))
        return self._bootstraps

    def jackknife_folds(self, fold_scores: Sequence[Sequence[ScoreId]]) -> Resample | Unavailable:
        """Return the metric on the pooled rows of the folds, and without each fold that has rows.

        `fold_scores` has each fold's seeds. The n-th seeds of all folds are one replicate.
        """
        try:
            folds = [list(map(self._read_rows, score_ids)) for score_ids in fold_scores]
            pools = pool_folds(folds, self.task.name)
            row_folds = np.repeat(np.arange(len(folds)), [len(runs[0].images) for runs in folds])
            omitted_folds = np.array([-1, *np.unique(row_folds)])  # the first row omits none
            weights = (row_folds != omitted_folds[:, None]).astype(float)
            for pool in pools:
                self._validate_metric(pool)
            scores = np.array([pool.compute_metric_draws(self._metric, weights) for pool in pools])
        except (_UnavailableError, InputError) as error:
            return Unavailable(str(error))
        return Resample(scores[:, 0], scores[:, 1:], count_group_support(pools[0], self._metric))

    def _bootstrap_runs(self, runs: Sequence[Predictions]) -> list[Resample | Unavailable]:
        # A user's function is called once for each draw and run.
        draw_count = MIN_DRAW_COUNT if self._runs_user_code else self.draw_count
        try:
            self._validate_metric(runs[0])
            values, draws = bootstrap_metric(runs, self._metric, draw_count)
        except _UnavailableError as error:
            return [Unavailable(str(error))] * len(runs)
        except InputError:
            return [Unavailable(_PLUGIN_ERROR_NOTE)] * len(runs)
        support = count_group_support(runs[0], self._metric)
        undefined = Unavailable(_UNTRUSTED_NOTE if self._runs_user_code else _UNDEFINED_NOTE)
        return [
            Resample(value[None], run_draws[None], support) if np.isfinite(value) else undefined
            for value, run_draws in zip(values, draws, strict=True)
        ]

    def _read_rows(self, score_id: ScoreId) -> Predictions:
        try:
            predictions = self.read_predictions(score_id)
        except CorruptFileError as error:
            raise _UnavailableError("a file of predictions is missing or corrupt") from error
        if self.task.name not in predictions.outputs:
            raise _UnavailableError("the saved predictions do not include this task")
        if self.select is None:
            return predictions
        if score_id.split_id not in self._masks:
            self._masks[score_id.split_id] = np.asarray(self.select(predictions), bool)
        return select_rows(predictions, self.task.name, self._masks[score_id.split_id])

    def _validate_metric(self, predictions: Predictions) -> None:
        """Raise `_UnavailableError` unless the metric can be computed from `predictions`."""
        if not predictions.images:
            raise _UnavailableError("no image is selected")
        outputs = predictions.outputs[self.task.name]
        weights = np.ones((1, len(predictions.images)))
        values = self.task.compute_metrics(outputs, weights, [self.name])
        if self.name not in values:
            raise _UnavailableError("the metric cannot be recomputed from the saved predictions")


class _UnavailableError(Exception):
    """Its message is the note of an `Unavailable`."""

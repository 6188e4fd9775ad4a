"""The sizes of all subgroups of a column, and an arm's scores in them without intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data.common.errors import InputError
from ..trainables.evaluation.predictions import Predictions
from ..trainables.metric_names import split_final_suffix
from ..trainables.metrics import SampleOutputs
from ..trainables.metrics.classes import find_labelled_samples
from ..trainables.metrics.regression import TRUE_OUTPUT
from ..trainables.store import CorruptFileError
from ..trainables.store.manifest import RunRecord
from ..trainables.tasks import Task
from .prediction_rows import pool_folds
from .results import Results
from .statistics.folds import FoldDesign, average_by_fold

type LevelFinder = Callable[[Predictions], np.ndarray]
"""Returns the [N] index of each row's subgroup, or -1 if it is unknown."""


@dataclass(frozen=True)
class RunPredictions:
    """The predictions behind the metric `name` of `task` on one split, as `[arm][seed]`."""

    task: Task
    name: str
    by_arm: Mapping[str, Mapping[int, Predictions]]
    folds: FoldDesign | None
    is_cross_validated: bool

    @classmethod
    def read(cls, results: Results, metric: str, split: str, runs: Iterable[RunRecord]) -> Self:
        """Read those of `runs` that are scored, and whose file is intact."""
        prefix, _, name = split_final_suffix(metric)[0].partition(".")
        task = results.tasks[prefix]
        by_arm = defaultdict(dict)
        for run in runs:
            with suppress(CorruptFileError):
                predictions = results.read_predictions(run, metric, split)
                if predictions and task.name in predictions.outputs:
                    by_arm[run.arm][run.seed] = predictions
        is_cross_validated = results.manifest.is_cross_validated(split)
        return cls(task, name, by_arm, results.folds, is_cross_validated)

    def count_rows(self, find_levels: LevelFinder) -> dict[int, tuple[int, int]]:
        """Return, by level, the images and groups that have the task's annotation in some run."""
        by_fold = {
            self.folds.fold_by_seed[seed] if self.folds else None: predictions
            for by_seed in self.by_arm.values()
            for seed, predictions in by_seed.items()
        }
        groups: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for predictions in by_fold.values():
            levels = find_levels(predictions)
            is_annotated = _find_annotated_rows(predictions.outputs[self.task.name])
            for row in np.flatnonzero(is_annotated & (levels >= 0)).tolist():
                groups[int(levels[row])][predictions.images[row]] = predictions.groups[row]
        return {
            level: (len(groups[level]), len(set(groups[level].values())))
            for level in sorted(groups)
        }

    def compute_means(self, arm: str, find_levels: LevelFinder, level_count: int) -> np.ndarray:
        """Return the [levels] means that `Results.estimate_scores` would, NaN where undefined."""
        by_seed = self.by_arm.get(arm)
        if not by_seed:
            return np.full(level_count, np.nan)

        def compute_scores(predictions: Predictions) -> np.ndarray:
            weights = find_levels(predictions) == np.arange(level_count)[:, None]
            scores = np.full(level_count, np.nan)
            has_rows = weights.any(1)
            outputs = predictions.outputs[self.task.name]
            with suppress(InputError):  # from a plug-in metric
                values = self.task.compute_metrics(outputs, weights[has_rows] * 1.0, [self.name])
                scores[has_rows] = values.get(self.name, np.nan)
            return scores

        if self.folds and self.is_cross_validated:
            fold_seeds = self.folds.group_seeds(by_seed).values()
            fold_runs = [[by_seed[seed] for seed in seeds] for seeds in fold_seeds]
            pools = pool_folds(fold_runs, self.task.name)
            return np.mean(list(map(compute_scores, pools)), 0)
        scores = {seed: compute_scores(predictions) for seed, predictions in by_seed.items()}
        return average_by_fold(scores, self.folds).mean(0)


def _find_annotated_rows(outputs: SampleOutputs) -> np.ndarray:
    if "labels" in outputs.arrays:
        return find_labelled_samples(outputs)
    # A mask task's first output is a score, which is NaN where the sample has no mask.
    values = outputs.arrays.get(TRUE_OUTPUT, next(iter(outputs.arrays.values())))
    return np.isfinite(values).reshape(len(values), -1).any(1)

"""Per-image predictions on a split: their table, and their metrics. Nothing here imports torch."""

import csv
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data.common.table_io import unescape_cell, write_table
from ...data.targets import TargetType
from ..metrics import SampleOutputs
from ..metrics.base import FEATURE_DISTANCE
from ..store import CorruptFileError
from ..tasks import TASKS, Task


class MaskPreview(NamedTuple):
    """A split's first [N, S, S, 3] images, with their [N, classes, S, S] bool masks."""

    images: np.ndarray
    true_masks: np.ndarray
    predicted_masks: np.ndarray


@dataclass(frozen=True)
class Predictions:
    images: Sequence[str]
    groups: Sequence[str]
    outputs: Mapping[str, SampleOutputs]
    """By task name, for each task that the model has a head for."""
    tasks: Mapping[str, Task] = field(default_factory=lambda: TASKS)
    """Has at least the tasks of `outputs`."""

    def list_tasks(self) -> list[Task]:
        """Return the tasks of `outputs`: built-in ones, finest first, and then plug-ins."""
        names = dict.fromkeys([*reversed(TASKS), *self.outputs])
        return [self.tasks[name] for name in names if name in self.outputs]

    def compute_metrics(self, tasks: Collection[Task] | None = None) -> dict[str, float]:
        """Return every metric of `tasks` that is defined here, as `<task>.<metric>`.

        The order is that of `results.csv`: mask metrics, those of the other tasks from the finest
        to the coarsest, and feature distances.
        """
        weights = np.ones((1, len(self.images)))
        metrics = {}
        for task in self.list_tasks():
            if tasks is not None and task not in tasks:
                continue
            for name, values in task.compute_metrics(self.outputs[task.name], weights).items():
                if np.isfinite(values[0]):
                    metrics[f"{task.name}.{name}"] = float(values[0])
        return {name: metrics[name] for name in sorted(metrics, key=self._get_sort_key)}

    def compute_metric_draws(self, metric: str, weights: np.ndarray) -> np.ndarray:
        """Return `<task>.<metric>` for each row of [draws, N] image weights."""
        task_name, _, name = metric.partition(".")
        return self.tasks[task_name].compute_metrics(self.outputs[task_name], weights, [name])[name]

    def _get_sort_key(self, metric: str) -> tuple[bool, bool]:
        task_name, _, name = metric.partition(".")
        task = self.tasks[task_name]
        return task.target_type != TargetType.MASK, task.get_metric(name).unit == FEATURE_DISTANCE


def write_predictions(predictions: Predictions, path: Path) -> None:
    """Write a CSV row for each image: the finest task first, then diagnostics and extra columns."""
    task_columns: dict[str, Sequence[object]] = {}
    for task in predictions.list_tasks():
        task_columns |= task.format_columns(predictions.outputs[task.name])
    names = sorted(task_columns, key=lambda name: name.partition(".")[0] not in predictions.outputs)
    for task in predictions.list_tasks():
        extra_columns = task.format_extra_columns(predictions.outputs[task.name])
        task_columns |= extra_columns
        names += extra_columns
    columns = [predictions.images, predictions.groups, *(task_columns[name] for name in names)]
    write_table(path, ["image", "group", *names], zip(*columns, strict=True))


def read_predictions(path: Path, task_table: Mapping[str, Task] = TASKS) -> Predictions:
    """Read the columns of `task_table`'s tasks. Raises `CorruptFileError` for other content."""
    try:
        columns = _read_columns(path)
        parsed = {name: task.parse_columns(columns) for name, task in task_table.items()}
        return Predictions(
            images=[unescape_cell(cell) for cell in columns["image"]],
            groups=[unescape_cell(cell) for cell in columns["group"]],
            outputs={name: outputs for name, outputs in parsed.items() if outputs},
            tasks=task_table,
        )
    except (KeyError, ValueError, csv.Error) as error:
        raise CorruptFileError(path, "Delete it, and run the sweep again to rebuild it.") from error


def _read_columns(path: Path) -> dict[str, np.ndarray]:
    """Return float32 for a column with a dot in its name, and escaped text for the others."""
    with path.open(encoding="utf-8", newline="") as file:
        names = [unescape_cell(name) for name in next(csv.reader(file), [])]
        dtype = np.dtype([(name, np.float32 if "." in name else object) for name in names])
        table = np.loadtxt(file, dtype, comments=None, delimiter=",", quotechar='"', ndmin=1)
    return {name: table[name] for name in names}

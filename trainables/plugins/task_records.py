"""Stored descriptions of the tasks with user code, and the stand-ins that a report reads them as.

A stand-in runs only code whose present content this user has run before.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from ...data.targets import TargetType, get_target_type
from ..metrics import METRICS, Metric, SampleOutputs
from ..metrics.overlap import create_mask_metric
from ..metrics.regression import TARGET_UNIT
from ..store.manifest import SweepManifest
from ..store.records import MetricKind, MetricRecord, TaskRecord
from ..tasks import TASKS, Task
from .loading import list_changed_references
from .references import Plugins, get_part_name, split_reference
from .task_table import BASE_CLASSES, load_metric
from .trust_markers import is_trusted


def describe_tasks(task_table: Mapping[str, Task], plugins: Plugins) -> dict[str, TaskRecord]:
    """Return the record of each task that is a plug-in or has plug-in metrics."""
    records = {}
    for name in dict.fromkeys([*plugins.tasks, *plugins.metrics]):
        task = task_table[name]
        added_names = [get_part_name(reference) for reference in plugins.metrics.get(name, ())]
        is_mask = task.target_type == TargetType.MASK
        added_kind = MetricKind.PER_IMAGE if is_mask else MetricKind.PER_SPLIT
        metrics = {
            metric_name: MetricRecord(
                metric.display_name,
                metric.higher_is_better,
                metric.unit,
                added_kind if metric_name in added_names else MetricKind.BUILT_IN,
            )
            for metric_name, metric in task.metrics.items()
        }
        report_names = tuple(dict.fromkeys([*task.report_metrics, *added_names]))
        records[name] = TaskRecord(
            task.target, task.primary_metric, report_names, task.is_explainable, metrics
        )
    return records


def read_task_table(manifest: SweepManifest) -> dict[str, Task]:
    """Return every task of a store by name, for reading its scores and predictions."""
    table = dict(TASKS)
    for name, record in manifest.task_records.items():
        if name in TASKS:
            task = type(TASKS[name])()
        else:
            task = BASE_CLASSES[get_target_type(record.target)]()
        task.name = name
        task.target = record.target
        task.primary_metric = record.primary_metric
        task.report_metric_names = record.report_metric_names
        task.is_explainable = record.is_explainable
        task.metrics = {
            metric_name: _read_metric(task, metric_name, metric_record, manifest.plugins)
            for metric_name, metric_record in record.metrics.items()
        }
        table[name] = task
    return table


def _read_metric(task: Task, name: str, record: MetricRecord, plugins: Plugins) -> Metric:
    match record.kind:
        case MetricKind.BUILT_IN:
            metric = METRICS[name]
            return replace(metric, unit=record.unit) if metric.unit == TARGET_UNIT else metric
        case MetricKind.PER_IMAGE:
            metric = create_mask_metric(name, name, _refuse_masks)
        case MetricKind.PER_SPLIT:
            metric = Metric(partial(_compute_if_trusted, task, name, plugins), name)
    return replace(
        metric,
        display_name=record.display_name,
        higher_is_better=record.higher_is_better,
        unit=record.unit,
    )


def _refuse_masks(*masks: object) -> NoReturn:
    raise TypeError("A stand-in's metric only averages the stored scores of each image.")


def _compute_if_trusted(
    task: Task, name: str, plugins: Plugins, outputs: SampleOutputs, weights: np.ndarray
) -> np.ndarray:
    """Return NaN for each draw if the metric's file has changed, or is not trusted."""
    reference = next(each for each in plugins.metrics[task.name] if get_part_name(each) == name)
    path, _ = split_reference(reference)
    if list_changed_references(plugins, [reference]) or not is_trusted(path):
        return np.full(len(weights), np.nan)
    metric = load_metric(reference, plugins.digests[reference], task.target_type)
    return metric.compute(outputs, weights)

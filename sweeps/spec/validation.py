"""Validation of a stage's settings against its data, before any training."""

from collections.abc import Mapping

from ...data.common.config import match_case_insensitive
from ...data.common.errors import InputError
from ...data.common.formatting import format_list
from ...data.dataset_split import DatasetSplit
from ...data.schema import Dataset
from ...data.targets import TargetType
from ...trainables.metric_names import FINAL_SUFFIX
from ...trainables.metrics.base import COEFFICIENT, FRACTION
from ...trainables.metrics.regression import UNITLESS
from ...trainables.stage import LOSS_METRIC, Stage
from ..metric_validation import MetricSource, resolve_metric_name, validate_metric_defined


def validate_stage(
    name: str, stage: Stage, dataset: Dataset, splits: Mapping[str, DatasetSplit]
) -> None:
    """Raise `InputError` unless `stage` can train on its splits, which `splits` has by ID.

    `name` is the stage's name in the spec, which may differ from the stored `stage.name`.
    """
    own_splits = {"train": splits[stage.data.train], "validation": splits[stage.data.validation]}
    for task in stage.tasks:
        task.validate_dataset(name, dataset, own_splits)
    if not any(task.is_available(stage.data.positive) for task in stage.tasks):
        raise InputError(
            f"The {name} stage needs {stage.tasks[0].required_setting}: some of "
            f"{format_list(stage.data.classes, 16)}."
        )
    if not stage.trained_tasks:
        raise InputError(
            f"loss_weights: the {name} stage gives its own loss no weight, so it would not learn. "
            "Set a weight that is meant for one stage under `stages`, not `train`."
        )
    _validate_selection_metrics(name, stage, splits)
    _validate_selection_units(name, stage)
    _validate_class_weights(stage)


def _validate_selection_metrics(
    name: str, stage: Stage, splits: Mapping[str, DatasetSplit]
) -> None:
    key = f"select of the {name} stage"
    sources = {}
    validation_splits = {}
    for source in stage.sources:
        for prefix, task in source.tasks.items():
            sources[prefix] = MetricSource(stage.task_table[task.name], source.data.target_schema)
            validation_splits[prefix] = splits[source.data.validation]
    for metric in stage.selection_metrics:
        if metric == LOSS_METRIC:
            continue
        prefix = metric.partition(".")[0]
        if prefix not in sources and any(prefix == each.task for each in stage.lineage[:-1]):
            raise InputError(
                f"{key}: there is no metric '{metric}' here, as an earlier stage trains {prefix}. "
                f"Write {metric}{FINAL_SUFFIX} to select the arm's last stage on it."
            )
        if resolve_metric_name(metric, sources, key) != metric:
            raise InputError(f"{key}: '{metric}' has the wrong letter case.")
        validate_metric_defined(metric, sources[prefix].task, validation_splits[prefix], key)


def _validate_selection_units(name: str, stage: Stage) -> None:
    """The mean of different units would follow whichever metric has the largest scale."""
    titles_by_unit = {}
    for metric in stage.selection_metrics:
        if metric == LOSS_METRIC:
            titles_by_unit[None] = metric
            continue
        unit = stage.get_metric(metric).unit
        scale = FRACTION if unit in (UNITLESS, COEFFICIENT) else unit
        titles_by_unit[scale] = f"{metric} ({unit})"
    if len(titles_by_unit) > 1:
        raise InputError(
            f"select of the {name} stage: {' and '.join(titles_by_unit.values())} have different "
            "units, so their mean would follow the one with the largest scale. List metrics of "
            "one unit, or only fractions and unitless ones such as r2."
        )


def _validate_class_weights(stage: Stage) -> None:
    weights = stage.train.class_weights
    if not isinstance(weights, dict) or not stage.has_target_type(TargetType.CLASS_LABEL):
        return
    # `train.class_weights` applies to every stage, so it may name the classes of any task.
    valid_names = [
        class_name
        for task in reversed(stage.task_table.values())
        if task.target_type == TargetType.CLASS_LABEL
        for class_name in task.get_classes(stage.data.target_schema)
    ]
    for class_name in weights:
        error_prefix = f"class_weights.{class_name}: there is no such class."
        match_case_insensitive(class_name, valid_names, error_prefix)

"""Validation of the metric names in a spec."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..data.common.config import match_case_insensitive
from ..data.common.errors import InputError
from ..data.dataset_split import DatasetSplit
from ..data.targets import TargetSchema
from ..trainables.metric_names import FINAL_SUFFIX, split_final_suffix
from ..trainables.tasks import Task


class MetricSource(NamedTuple):
    """What a metric prefix stands for: a task, on data with these targets."""

    task: Task
    schema: TargetSchema


def resolve_metric_name(
    metric: str,
    metric_sources: Mapping[str, MetricSource],
    key: str,
    include_diagnostics: bool = False,
) -> str:
    """Return `metric` in its canonical letter case. Raises `InputError`, naming the spec's `key`.

    `include_diagnostics` admits the metrics that are computed only after training.
    """
    valid_names = _list_metric_names(metric_sources, include_diagnostics)
    name, is_final = split_final_suffix(metric)
    error_prefix = f"{key}: there is no metric '{metric}' here."
    if name not in valid_names and (
        hint := _explain_invalid_name(name, metric_sources, valid_names)
    ):
        raise InputError(f"{error_prefix} {hint}")
    name = match_case_insensitive(name, valid_names, error_prefix)
    return f"{name}{FINAL_SUFFIX}" if is_final else name


def _list_metric_names(sources: Mapping[str, MetricSource], include_diagnostics: bool) -> list[str]:
    return [
        f"{prefix}.{name}"
        for prefix, (task, schema) in sources.items()
        for name in task.list_metrics(schema, include_diagnostics)
    ]


def _explain_invalid_name(
    name: str, sources: Mapping[str, MetricSource], valid_names: Sequence[str]
) -> str | None:
    """Return a hint for a name that is no typo: a diagnostic, or one that lacks its class."""
    prefix, _, measure = name.partition(".")
    if name in _list_metric_names(sources, include_diagnostics=True):
        return (
            "It is scored only after a stage is trained, so it cannot select an epoch. Use a "
            f"metric such as {prefix}.{sources[prefix].task.primary_metric}."
        )
    class_names = [each for each in valid_names if each.startswith(f"{name}.")]
    macro_name = f"{prefix}.macro_{measure}"
    if class_names and macro_name in valid_names:
        return f"Write {macro_name} for the mean over classes, or {class_names[-1]} for one class."
    return None


def validate_metric_defined(metric: str, task: Task, split: DatasetSplit, key: str) -> None:
    """Raise `InputError`, naming the spec's `key`, if `<prefix>.<name>` is undefined on `split`."""
    name = split_final_suffix(metric)[0].partition(".")[2]
    if cause := task.describe_undefined_metric(name, split):
        raise InputError(
            f"{key}: {metric} is undefined, as the {split.name} set {cause}. Choose another "
            "metric, or a split that has such images."
        )

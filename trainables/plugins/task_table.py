"""The tasks of a sweep: the built-in ones and the user's, with the user's metrics attached."""

import functools
import re

from ...data.common.errors import InputError
from ...data.common.formatting import format_list, suggest_name
from ...data.targets import TargetType
from ..losses import LOSSES
from ..metrics import METRICS, SECONDARY_METRICS, Metric
from ..metrics.base import PER_CLASS_SUFFIX
from ..metrics.overlap import PRESENT_OUTPUT
from ..tasks import STAGE_TASKS, TASKS, Task
from ..tasks.classification import ClassificationTask
from ..tasks.multilabel import MultilabelTask
from ..tasks.regression import RegressionTask
from ..tasks.segmentation import EMPTY_OUTPUT, SegmentationTask
from .loading import import_reference, translate_plugin_errors, validate_plugin_files
from .metric_functions import create_metric
from .references import Plugins, get_part_name

BASE_CLASSES: dict[TargetType, type[Task]] = {
    TargetType.SCALAR: RegressionTask,
    TargetType.CLASS_LABEL: ClassificationTask,
    TargetType.LABEL_SET: MultilabelTask,
    TargetType.MASK: SegmentationTask,
}
"""What a user's task derives from. A report reads its predictions through this class."""

# These are columns of the predictions, or keys of histories and of `loss_weights`.
_RESERVED_TASK_NAMES = {*STAGE_TASKS, *LOSSES, "image", "group", "loss", "total", "replay"}
_RESERVED_METRIC_NAMES = {"loss", EMPTY_OUTPUT, PRESENT_OUTPUT.removesuffix(PER_CLASS_SUFFIX)}


def load_task_table(plugins: Plugins) -> dict[str, Task]:
    """Return every task by name. Raises `InputError` for an invalid or changed plug-in.

    A part is loaded once for each digest, so a later edit of its file does not affect the result.
    """
    if not plugins.tasks and not plugins.metrics:
        return TASKS
    digests = plugins.digests
    table = dict(TASKS)
    for name, reference in plugins.tasks.items():
        table[name] = _load_task(name, reference, digests[reference])
    for task_name, references in plugins.metrics.items():
        if task_name not in table:
            raise InputError(
                f"metrics: there is no task '{task_name}'. {suggest_name(task_name, table)}"
            )
        for reference in references:
            task = table[task_name]
            _validate_metric_name(reference, task)
            metric = load_metric(reference, digests[reference], task.target_type)
            table[task_name] = task.add_metrics({get_part_name(reference): metric})
    return table


@functools.cache
def load_metric(reference: str, digest: str, target_type: TargetType) -> Metric:
    """Return the metric that `reference` names. Raises `InputError` unless it has `digest`."""
    validate_plugin_files(Plugins(digests={reference: digest}))
    return create_metric(reference, import_reference(reference), target_type)


@functools.cache
def _load_task(name: str, reference: str, digest: str) -> Task:
    if name in _RESERVED_TASK_NAMES or re.search(r"[.@]", name):
        raise InputError(
            f"stages.{name}: {reference} takes its stage's name, which must not be that of a "
            "built-in task, loss or column, nor contain '.' or '@'. Rename the stage."
        )
    validate_plugin_files(Plugins(digests={reference: digest}))
    task_class = import_reference(reference)
    base_classes = tuple(BASE_CLASSES.values())
    if not isinstance(task_class, type) or not issubclass(task_class, base_classes):
        names = format_list(base_class.__name__ for base_class in base_classes)
        raise InputError(f"{reference} is not a task. A task is a subclass of one of: {names}.")
    with translate_plugin_errors(reference, "is not a complete task"):
        task = task_class()
        task.name = name
        problem = _describe_invalid_names(task) or _describe_invalid_overrides(task)
    if problem:
        raise InputError(f"{reference} {problem}")
    return task


def _describe_invalid_names(task: Task) -> str | None:
    for attribute, names, valid_names in (
        ("primary_metric", (task.primary_metric,), task.metrics),
        ("report_metric_names", task.report_metric_names, task.metrics),
        ("default_losses", task.default_losses, task.losses),
    ):
        if isinstance(names, str):
            return f"sets {attribute} to a string. Write a tuple: ('{names}',)."
        for name in names:
            if name not in valid_names:
                hint = suggest_name(name, valid_names)
                return f"names '{name}' in {attribute}, which the task does not have. {hint}"
    return None


def _describe_invalid_overrides(task: Task) -> str | None:
    base_class = BASE_CLASSES[task.target_type]
    if not isinstance(task, base_class):
        return f"has a {task.target_type} as its target, so it must be a {base_class.__name__}."

    def is_overridden(name: str) -> bool:
        return getattr(type(task), name) is not getattr(base_class, name)

    for name in ("metrics", "format_columns", "parse_columns"):
        if is_overridden(name):
            return (
                f"overrides {name}, which a report needs without running the file. List further "
                "metrics in the spec's `metrics`."
            )
    shares_head = base_class.get_head_name is not Task.get_head_name
    if shares_head and is_overridden("build_head") and not is_overridden("get_head_name"):
        return "overrides build_head, and shares the built-in task's head. Override get_head_name."
    return None


def _validate_metric_name(reference: str, task: Task) -> None:
    name = get_part_name(reference)
    is_secondary = name in SECONDARY_METRICS[task.target_type]
    if name in task.metrics and not (is_secondary and task.metrics[name] is METRICS[name]):
        raise InputError(
            f"{reference}: the task {task.name} already has a metric '{name}'. Rename the function."
        )
    if name in _RESERVED_METRIC_NAMES or name.endswith(PER_CLASS_SUFFIX):
        raise InputError(f"{reference}: the metric name '{name}' is reserved. Rename the function.")

"""Validation of the names of tasks, losses and metrics in a spec, which needs its plug-ins."""

from collections.abc import Collection, Iterator, Mapping

from ...data.common.errors import InputError
from ...data.common.formatting import suggest_name
from ...trainables.metric_names import FINAL_SUFFIX
from ...trainables.plugins.references import get_part_name, is_reference
from ...trainables.tasks import STAGE_TASKS, Task
from ...trainables.train_config import TrainConfig
from ..metric_validation import MetricSource, resolve_metric_name
from .references import list_references
from .schema import Spec


def validate_names(spec: Spec, task_table: Mapping[str, Task]) -> None:
    """Raise `InputError` for an unknown name in any `loss`, `loss_weights` or `replay`."""
    weight_names = list_weight_names(spec, task_table.values())
    stage_names = [*task_table, *STAGE_TASKS]
    stage_names += [name for arm in spec.arms.values() for name in arm.order]
    for keys, config in iterate_train_sections(spec):
        path = ".".join(keys)
        validate_losses(f"{path}.loss", config, task_table)
        for name in dict(config.loss_weights):
            _require_name(name, weight_names, f"{path}.loss_weights.{name}: unknown key.")
        for name in config.replay or ():
            _require_name(name, stage_names, f"{path}.replay: there is no task or stage '{name}'.")
    for name in spec.metrics or ():
        _require_name(name, task_table, f"metrics: '{name}' is not a task.")


def validate_losses(key: str, config: TrainConfig, task_table: Mapping[str, Task]) -> None:
    """Raise `InputError`, naming the spec's `key`, unless each task has its `config.loss`."""
    for task_name, names in (config.loss or {}).items():
        _require_name(task_name, task_table, f"{key}: '{task_name}' is not a task.")
        losses = task_table[task_name].losses
        for name in names:
            if not is_reference(name):
                _require_name(name, losses, f"{key}: {task_name} has no loss '{name}'.")
            elif get_part_name(name) in losses:
                raise InputError(
                    f"{key}: {name} has the name of a built-in loss. Rename the function."
                )


def validate_final_selection(spec: Spec, sources: Mapping[str, MetricSource]) -> None:
    """Raise `InputError` for a `@final` entry of any `select` that no arm has."""
    for keys, config in iterate_train_sections(spec):
        key = ".".join((*keys, "select"))
        for name in config.select_names:
            if name.endswith(FINAL_SUFFIX) and resolve_metric_name(name, sources, key) != name:
                raise InputError(f"{key}: '{name}' has the wrong letter case.")


def list_weight_names(spec: Spec, tasks: Collection[Task]) -> list[str]:
    """Return the valid keys of `loss_weights`."""
    names = [task.name for task in tasks] + [name for task in tasks for name in task.losses]
    return [*names, *map(get_part_name, list_references(spec))]


def iterate_train_sections(spec: Spec) -> Iterator[tuple[tuple[str, ...], TrainConfig]]:
    """Yield each `train` section and each entry of `stages`, with the keys that lead to it."""
    scopes = [((), spec), *((("arms", name), arm) for name, arm in spec.arms.items())]
    for prefix, scope in scopes:
        yield (*prefix, "train"), scope.train
        for name, stage in scope.stages.items():
            yield (*prefix, "stages", name), stage


def _require_name(name: str, valid_names: Collection[str], problem: str) -> None:
    if name not in valid_names:
        raise InputError(f"{problem} {suggest_name(name, list(dict.fromkeys(valid_names)))}")

"""Resolution of `train.replay`, and of `@final` in `train.select`, against a stage's ancestors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..trainables.metric_names import split_final_suffix
from ..trainables.stage import Stage
from ..trainables.stage_parts import EarlierTask
from ..trainables.tasks import Task
from .plan_cache import PlanCache
from .spec.schema import ResolvedStage

type _TaskId = tuple[int, str]
"""A stage's index in its order, and the name of one of its tasks."""


class OrderEntry(NamedTuple):
    """A stage with its name in the spec, which the stored `stage.name` may differ from."""

    resolved: ResolvedStage
    stage: Stage

    @property
    def metric_tasks(self) -> dict[str, Task]:
        """The task behind each metric prefix that the stage reports.

        A multi-task stage reports under its tasks' names, so that it compares with sequential
        orders.
        """
        tasks = self.stage.trained_tasks
        if len(self.stage.tasks) > 1:
            return {task.name: task for task in tasks}
        return {self.resolved.name: tasks[0]} if tasks else {}


class AncestorFields(NamedTuple):
    """The fields of a `Stage` that refer to its ancestors' tasks."""

    earlier_tasks: tuple[EarlierTask, ...] = ()
    replayable_names: tuple[str, ...] = ()
    final_selection: tuple[str, ...] = ()


def resolve_earlier_tasks(
    order: Sequence[OrderEntry], is_last: bool, cache: PlanCache
) -> AncestorFields:
    """Return the fields for the last stage of `order`.

    `is_last` says whether that stage ends its arm, as only then do `@final` entries apply.
    """
    *ancestors, current = order
    replay = current.stage.train.replay or {}
    replayed = {name: _list_replayed_tasks(name, order, cache) for name in replay}
    # Task names come last, so that a task's weight overrides that of its whole stage.
    names = sorted(replay, key=lambda name: (name in cache.task_table, name))
    weights = {task_id: replay[name] for name in names for task_id in replayed[name]}
    weights = {task_id: weight for task_id, weight in weights.items() if weight}
    selected = list(_find_selected_metrics(order)) if is_last else []
    own_prefixes = {(len(ancestors), task.name): task.name for task in current.stage.trained_tasks}
    task_ids = {*weights, *(task_id for task_id, _ in selected)} - own_prefixes.keys()
    prefixes = dict(own_prefixes)
    earlier_tasks = []
    for index, task_name in sorted(task_ids, reverse=True):
        is_taken = task_name in prefixes.values()
        prefix = prefixes[index, task_name] = f"{task_name}_{index + 1}" if is_taken else task_name
        weight = weights.get((index, task_name), 0.0)
        shares_batch = bool(weight) and cache.can_share_batches(
            current.resolved, ancestors[index].resolved, task_name
        )
        earlier_tasks.append(EarlierTask(index, task_name, prefix, weight, shares_batch))
    selection = tuple(f"{prefixes[task_id]}.{metric_name}" for task_id, metric_name in selected)
    replayable_names = tuple(name for name in replay if replayed[name])
    return AncestorFields(tuple(earlier_tasks), replayable_names, selection)


def _list_replayed_tasks(name: str, order: Sequence[OrderEntry], cache: PlanCache) -> list[_TaskId]:
    """Return what the key `name` of `replay` adds to the loss of the last stage of `order`."""
    *ancestors, current = order
    own_task_names = {term.task.name for term in current.stage.loss_terms}
    dataset_name = cache.get_dataset_name(current.resolved)
    return [
        (index, task_name)
        for index, task_name in _find_named_tasks(name, ancestors)
        if task_name not in own_task_names
        or cache.get_dataset_name(ancestors[index].resolved) != dataset_name
    ]


def _find_named_tasks(name: str, entries: Sequence[OrderEntry]) -> list[_TaskId]:
    """Return the tasks of the last stage called `name`, or else the last task of that name."""
    if task_id := _find_metric_prefix(name, entries):
        return [task_id]
    fallback: list[_TaskId] = []
    for index, entry in reversed(list(enumerate(entries))):
        task_names = [task.name for task in entry.stage.trained_tasks]
        if entry.resolved.name == name:
            return [(index, task_name) for task_name in task_names]
        if name in task_names and not fallback:
            fallback = [(index, name)]
    return fallback


def _find_metric_prefix(prefix: str, entries: Sequence[OrderEntry]) -> _TaskId | None:
    for index, entry in reversed(list(enumerate(entries))):
        if task := entry.metric_tasks.get(prefix):
            return index, task.name
    return None


def _find_selected_metrics(order: Sequence[OrderEntry]) -> Iterator[tuple[_TaskId, str]]:
    """Yield each `@final` entry whose task the order has, with the metric's unprefixed name."""
    for name in order[-1].stage.train.select_names:
        metric, is_final = split_final_suffix(name)
        prefix, _, metric_name = metric.partition(".")
        if is_final and (task_id := _find_metric_prefix(prefix, order)):
            yield task_id, metric_name

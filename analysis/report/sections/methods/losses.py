"""A stage's losses, replay and selection criterion in words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .....data.common.formatting import join_words
from .....data.targets import TargetType
from .....trainables.stage import LOSS_METRIC
from .....trainables.tasks import TASKS, Task
from .....trainables.train_config import IMPLICIT_VALUES
from ....metric_info import describe_sweep_metric
from ..stage_descriptions import list_replayed_tasks
from .scopes import ArmStage
from .settings import get_schema

_LOSS_NAMES = {
    "bce": "cross-entropy",
    "cross_entropy": "cross-entropy",
    "dice": "soft Dice loss",
    "focal": "focal loss (gamma {focal_gamma:g})",
    "tversky": "Tversky loss (weight {tversky_beta:g} on false negatives)",
    "l1": "absolute error",
    "mse": "squared error",
}
_WEIGHTING_RULES = {
    "inverse": "by their inverse frequency",
    "sqrt_inverse": "by the square root of their inverse frequency",
}


class Term(NamedTuple):
    task: Task | None
    """`None` for one of a plug-in's several default losses, as the store lacks their names."""
    loss_name: str
    weight: float


def list_terms(stage: ArmStage, task_table: Mapping[str, Task]) -> list[Term]:
    """Return the stage's own loss terms, inverting `Task.get_term_name`."""
    defaults = {
        task.get_term_name(loss_name): (task, loss_name)
        for task in task_table.values()
        if task.name in TASKS
        for loss_name in task.default_losses
    }
    terms = []
    for name, weight in stage.identity["train"]["loss_weights"].items():
        task_name, _, loss_name = name.partition(".")
        fallback = (task_table[task_name], loss_name) if task_name in task_table else (None, name)
        terms.append(Term(*defaults.get(name, fallback), weight))
    return terms


def describe_loss(stage: ArmStage, task_table: Mapping[str, Task]) -> str:
    terms = list_terms(stage, task_table)
    train = IMPLICIT_VALUES | stage.identity["train"]
    has_several_tasks = len({term.task for term in terms}) > 1
    return " plus ".join(_describe_term(term, train, has_several_tasks) for term in terms)


def describe_class_weights(stage: ArmStage, task_table: Mapping[str, Task]) -> str | None:
    class_weights = stage.identity["train"].get("class_weights", "none")
    if not isinstance(class_weights, dict):
        return _WEIGHTING_RULES.get(class_weights)
    # The identity has all the weights, including those of a loss term that the stage lacks.
    schema = get_schema(stage)
    weighted_classes = {
        name.casefold()
        for task, _, _ in list_terms(stage, task_table)
        if task
        for name in task.list_weighted_classes(schema)
    }
    weights = [
        f"{weight:g} for {name}"
        for name, weight in class_weights.items()
        if name.casefold() in weighted_classes
    ]
    return f"by {join_words(weights)}" if weights else None


def describe_replay(stage: ArmStage) -> str | None:
    phrases = []
    for earlier in list_replayed_tasks(stage.identity["train"]):
        batch = "the same batches" if earlier.shares_batch else "a batch of its own at every step"
        phrases.append(
            f"the {earlier.task} loss of stage {earlier.stage_index + 1} (with weight "
            f"{earlier.replay_weight:g}, on {batch})"
        )
    return join_words(phrases) or None


def describe_selection(stage: ArmStage, task_table: Mapping[str, Task]) -> str:
    train = stage.identity["train"]
    tasks = dict(task_table)
    tasks |= {each["prefix"]: task_table[each["task"]] for each in train.get("earlier_tasks", ())}
    criteria = []
    for metric in train["select"]:
        info = None if metric == LOSS_METRIC else describe_sweep_metric(metric, tasks)
        criteria.append((info.name, info.lower_is_better) if info else ("loss", True))
    if len(criteria) == 1:
        name, lower_is_better = criteria[0]
        return f"the {'lowest' if lower_is_better else 'highest'} {name}"
    names = (f"negated {name}" if lower_is_better else name for name, lower_is_better in criteria)
    return f"the highest mean of {join_words(names)}"


def _describe_term(term: Term, train: Mapping[str, Any], names_task: bool) -> str:
    task, loss_name, weight = term
    if loss_name in _LOSS_NAMES:
        text = _LOSS_NAMES[loss_name].format_map(train)
    else:
        text = f"custom loss {loss_name}" if loss_name else "default loss"
    if task and task.target_type == TargetType.MASK and loss_name in ("bce", "cross_entropy"):
        text = f"pixel-wise {text}"
    if task and names_task:
        text = f"{text} of the {task.name} task"
    return f"the {text}" if weight == 1 else f"{weight:g} times the {text}"

"""Whether one setting of `train` affects one stage."""

from collections.abc import Collection

from ..data.targets import TargetType
from ..trainables.metric_names import FINAL_SUFFIX
from ..trainables.plugins.references import get_part_name
from ..trainables.stage import Stage
from ..trainables.tasks import Task

_REQUIRED_SCHEDULES = {"lr_decay": "exponential", "lr_floor": "cosine"}
_REQUIREMENTS = {
    "momentum": "it needs `optimizer: sgd`",
    "layer_decay": "the whole backbone is frozen",
    "sampler": "only a stage with class labels or findings can balance them",
    "label_smoothing": "it needs a built-in loss on class labels or findings",
    "focal_gamma": "`loss` does not have focal",
    "tversky_beta": "`loss` does not have tversky",
}
"""Why `Stage.uses_setting` may be false."""
_ENABLING_SETTINGS = {
    "lr_decay": {"schedule"},
    "lr_floor": {"schedule"},
    "momentum": {"optimizer"},
    "layer_decay": {"freeze"},
    "label_smoothing": {"loss"},
    "focal_gamma": {"loss"},
    "tversky_beta": {"loss"},
}


def describe_unused_setting(stage: Stage, key: str) -> str | None:
    """Return why the dotted `key` of `train` does not affect `stage`, or `None` if it does."""
    name, _, subkey = key.partition(".")
    if name in _REQUIRED_SCHEDULES:
        return _describe_other_schedule(stage, _REQUIRED_SCHEDULES[name])
    if name in _REQUIREMENTS:
        return None if stage.uses_setting(name) else _REQUIREMENTS[name]
    if name == "replay":
        return _describe_unused_replay(stage, subkey)
    if name == "select":
        return _describe_unused_selection(stage)
    if name == "loss":
        return _describe_unused_loss(stage, subkey)
    if name == "loss_weights":
        return _describe_unused_loss_weight(stage, subkey)
    if name == "class_weights":
        return _describe_unused_class_weight(stage, subkey)
    if name == "snapshots":
        return _describe_unused_snapshots(stage)
    if name == "log_images":
        has_masks = any(task.target_type == TargetType.MASK for task in stage.trained_tasks)
        return None if has_masks else "only a stage that segments logs masks"
    return None


def is_enabled_by_search(key: str, searched_keys: Collection[str], stage: Stage) -> bool:
    """Return whether a search over `searched_keys`, dotted keys of `train`, may use `key`."""
    name, _, subkey = key.partition(".")
    enabling_keys = _ENABLING_SETTINGS.get(name, set())
    if name == "loss":
        enabling_keys = {f"loss_weights.{subkey}"}
    if name == "loss_weights" and subkey not in stage.task_table:
        tasks = (task for task in stage.task_table.values() if subkey in task.default_losses)
        enabling_keys = {"loss", *(f"loss_weights.{task.name}" for task in tasks)}
    return any({each, each.partition(".")[0]} & enabling_keys for each in searched_keys)


def _describe_other_schedule(stage: Stage, required_schedule: str) -> str | None:
    if stage.train.schedule == required_schedule:
        return None
    return f"it needs `schedule: {required_schedule}`, and the schedule is {stage.train.schedule}"


def _describe_unused_replay(stage: Stage, name: str) -> str | None:
    if name in stage.replayable_names or (not name and stage.replayable_names):
        return None
    return f"no earlier stage trains {name or 'these tasks'}, or the stage has that loss already"


def _describe_unused_selection(stage: Stage) -> str | None:
    has_final = any(name.endswith(FINAL_SUFFIX) for name in stage.train.select_names)
    if has_final and not stage.final_selection:
        return f"{FINAL_SUFFIX} selects only the last stage of an arm that trains the task"
    return None


def _describe_unused_loss(stage: Stage, task_name: str) -> str | None:
    task = stage.task_table[task_name]
    if any(term.task == task for term in stage.loss_terms):
        return None
    if task not in stage.loss_tasks:
        return f"a {stage.task} stage has no {task.name} loss"
    if not task.is_available(stage.data.positive):
        return _describe_unavailable_task(task)
    return f"loss_weights gives the {task.name} loss a weight of 0"


def _describe_unused_loss_weight(stage: Stage, weight_name: str) -> str | None:
    """`weight_name` is a task's name, or that of one of a task's several losses."""
    train = stage.train
    tasks = [
        task
        for task in stage.loss_tasks
        if weight_name in (task.name, *map(get_part_name, train.get_losses(task)))
    ]
    if not tasks:
        term_names = (
            task.get_term_name(loss_name)
            for task in reversed(stage.loss_tasks)
            for loss_name in train.get_losses(task)
        )
        return f"the loss of a {stage.task} stage has only {', '.join(term_names)}"
    if not any(task.is_available(stage.data.positive) for task in tasks):
        return _describe_unavailable_task(tasks[0])
    has_task_weight = any(train.get_weight(task.name) for task in tasks)
    if weight_name not in stage.task_table and not has_task_weight:
        return f"loss_weights.{tasks[0].name} is 0"
    return None


def _describe_unavailable_task(task: Task) -> str:
    return f"there is no {task.name} loss without {task.required_setting}"


def _describe_unused_class_weight(stage: Stage, class_name: str) -> str | None:
    """An empty `class_name` stands for a weighting scheme such as `inverse`."""
    tasks = [
        term.task for term in stage.loss_terms if term.task.target_type == TargetType.CLASS_LABEL
    ]
    if not tasks:
        return f"a {stage.task} stage has no classification loss here"
    weighted_classes = [
        name for task in tasks for name in task.list_weighted_classes(stage.data.target_schema)
    ]
    if not class_name or class_name.casefold() in map(str.casefold, weighted_classes):
        return None
    valid_values = "inverse or sqrt_inverse"
    if weighted_classes:
        valid_values += f", or weights for {', '.join(weighted_classes)}"
    return (
        f"a {stage.task} stage has no loss over the class '{class_name}' here. Its "
        f"{tasks[0].name} loss takes {valid_values}"
    )


def _describe_unused_snapshots(stage: Stage) -> str | None:
    if not any(task.is_explainable for task in stage.trained_tasks):
        names = (name for name, task in stage.task_table.items() if task.is_explainable)
        return f"only a stage with a {' or '.join(names)} output keeps snapshots"
    if stage.train.snapshots and not stage.train.snapshot_epochs:
        return f"the stage has only {stage.train.epochs} epochs"
    return None

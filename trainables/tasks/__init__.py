"""The table of tasks, coarsest first. Nothing here imports torch."""

from ..parts import import_part
from .base import Task
from .joint import JOINT_NAME, JOINT_TASKS

_REFERENCES = [
    "segmentation:SEGMENTATION",
    "binary:BINARY",
    "multiclass:MULTICLASS",
    "multilabel:MULTILABEL",
]

TASKS: dict[str, Task] = {
    task.name: task for task in (import_part(__name__, reference) for reference in _REFERENCES)
}

STAGE_TASKS: dict[str, tuple[Task, ...]] = {
    **{name: (task,) for name, task in TASKS.items()},
    JOINT_NAME: JOINT_TASKS,
}
"""The tasks behind each value of a stage's `task`."""

__all__ = ["STAGE_TASKS", "TASKS", "Task"]

"""Which validation split gives the operating threshold for another split."""

from collections.abc import Iterable

from ...data.dataset_split import DatasetSplit
from ..stage import Stage
from ..tasks import Task


def select_validation_split(
    stage: Stage, task: Task, split: DatasetSplit, validation_splits: Iterable[DatasetSplit]
) -> DatasetSplit | None:
    """Return the one with the classes of `split`, or `None` if there is none.

    Of several, it is that of the same data set or, for an external set, the one on which `task`
    was trained last.
    """
    candidates = [
        each
        for each in validation_splits
        if (each.classes, each.positive) == (split.classes, split.positive)
    ]
    own_candidates = [each for each in candidates if each.cache.origin == split.cache.origin]
    candidates = own_candidates or candidates
    if len(candidates) < 2:
        return next(iter(candidates), None)
    return max(candidates, key=lambda each: _find_last_training(stage, task, each))


def _find_last_training(stage: Stage, task: Task, validation: DatasetSplit) -> int:
    """Return the index of the last ancestor that trained `task` with `validation`, or -1."""
    last_index = -1
    for index, ancestor in enumerate(stage.lineage):
        replayed = [stage.task_table[e.task] for e in ancestor.earlier_tasks if e.shares_batch]
        targets = sorted({each.target for each in (*ancestor.tasks, *replayed)})
        is_own_split = validation.select_annotated(targets).id == ancestor.data.validation
        if is_own_split and task in ancestor.loss_tasks:
            last_index = index
    return last_index

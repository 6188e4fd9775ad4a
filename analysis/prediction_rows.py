"""Selects and concatenates the rows of one task's predictions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ..trainables.evaluation.predictions import Predictions
from ..trainables.metrics import SampleOutputs


def select_rows(predictions: Predictions, task_name: str, mask: np.ndarray) -> Predictions:
    """Return the task's predictions for the rows of the [N] bool `mask`."""
    outputs = predictions.outputs[task_name]
    arrays = {name: values[mask] for name, values in outputs.arrays.items()}
    is_selected = mask.tolist()
    return replace(
        predictions,
        images=list(compress(predictions.images, is_selected)),
        groups=list(compress(predictions.groups, is_selected)),
        outputs={task_name: SampleOutputs(arrays, outputs.classes)},
    )


def pool_folds(fold_runs: Sequence[Sequence[Predictions]], task_name: str) -> list[Predictions]:
    """Return the rows of all folds for each n-th seed. A fold with fewer seeds repeats its own."""
    return [
        _concatenate_rows([runs[index % len(runs)] for runs in fold_runs], task_name)
        for index in range(max(map(len, fold_runs)))
    ]


def _concatenate_rows(parts: Sequence[Predictions], task_name: str) -> Predictions:
    """Return the task's predictions for the rows of all `parts`, with their common arrays."""
    outputs = [part.outputs[task_name] for part in parts]
    arrays = {
        name: np.concatenate([each.arrays[name] for each in outputs])
        for name in outputs[0].arrays
        if all(name in each.arrays for each in outputs)
    }
    return replace(
        parts[0],
        images=[image for part in parts for image in part.images],
        groups=[group for part in parts for group in part.groups],
        outputs={task_name: SampleOutputs(arrays, outputs[0].classes)},
    )

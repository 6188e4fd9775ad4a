"""Scores a split's predicted masks at each image's own resolution, while the model runs on."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...data.mask_encoding import snap_to_stored_values
from ...data.native_masks import CroppedMask, load_native_masks
from ...data.targets import TargetSchema
from ..metrics.mask_geometry import compare_masks
from ..metrics.native import NativeScores
from ..tasks import Task
from ..tasks.segmentation import average_class_scores
from .image_prediction import resize_soft_mask

_UNSCORED_ROW = (*[np.nan] * len(NativeScores._fields), False)


class NativeScorer:
    """Takes one task's logits in the split's order. At most two batches are in memory."""

    def __init__(
        self, task: Task, schema: TargetSchema, split: DatasetSplit, executor: Executor
    ) -> None:
        """`schema` is that of the head's training data, in which `predict` writes its masks."""
        self._task = task
        self._schema = schema
        self._samples = split.samples
        self._true_masks = load_native_masks(split)
        self._executor = executor
        self._rows: list[list[tuple[float, ...]]] = []
        self._pending_rows: Iterator[list[tuple[float, ...]]] = iter(())

    def submit_batch(self, logits: Tensor) -> None:
        soft_masks = self._task.compute_probabilities(logits, self._schema).contiguous().cpu()
        self._rows += self._pending_rows
        indices = range(len(self._rows), len(self._rows) + len(soft_masks))
        self._pending_rows = self._executor.map(self._score_sample, indices, soft_masks.numpy())

    def collect_outputs(self) -> dict[str, np.ndarray]:
        """Wait for the last batch, and return the task's further `SampleOutputs.arrays`."""
        self._rows += self._pending_rows
        *class_scores, is_present = torch.tensor(self._rows, dtype=torch.float32).unbind(2)
        outputs = {}
        for name, scores in zip(NativeScores._fields, class_scores, strict=True):
            if self._task.metrics[name].is_diagnostic:  # unless a plug-in has taken the name
                outputs |= average_class_scores(name, scores, is_present.bool())
        return {name: values.numpy() for name, values in outputs.items()}

    def _score_sample(self, index: int, soft_mask: np.ndarray) -> list[tuple[float, ...]]:
        """Return each class's `NativeScores`, and whether either mask has the class."""
        sample = self._samples[index]
        if not sample.masks:
            return [_UNSCORED_ROW] * len(self._true_masks[index])
        predicted_masks = map(CroppedMask.from_mask, self._export_masks(soft_mask, sample.size))
        true_masks = map(CroppedMask.from_packed, self._true_masks[index])
        rows = []
        for predicted, true in zip(predicted_masks, true_masks, strict=True):
            is_present = predicted.pixels.size + true.pixels.size > 0
            rows.append((*compare_masks(predicted, true, sample.size), is_present))
        return rows

    def _export_masks(self, soft_mask: np.ndarray, size: tuple[int, int]) -> Iterable[np.ndarray]:
        """Return each class's [H, W] bool mask, as the file that `predict` writes holds it."""
        coding = self._schema.mask_coding
        return snap_to_stored_values(resize_soft_mask(soft_mask, size, coding), coding)

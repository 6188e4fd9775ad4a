"""A stage's validation after each epoch, on its own data and on that of earlier stages."""

from collections.abc import Iterable, Mapping
from itertools import chain

from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch
from ...data.targets import TargetType
from ..evaluation.evaluator import evaluate_split, is_center_cropped, iterate_split_batches
from ..evaluation.predictions import MaskPreview
from ..fast_path.resident_batches import load_resident_batches
from ..stage import LOSS_METRIC, Stage
from .stage_loss import create_source_loss
from .step import TrainingStep

_MAX_CACHED_BYTES = 500e6


class Validator:
    def __init__(
        self, stage: Stage, splits: Mapping[str, DatasetSplit], step: TrainingStep
    ) -> None:
        self._config = stage.train
        self._sources = stage.sources
        self._splits = splits
        self._step = step
        self._losses = [
            create_source_loss(each, splits, step.context.device) for each in self._sources
        ]
        self._cached_batches: dict[str, list[Batch[Tensor]]] = {}
        self._free_bytes = _MAX_CACHED_BYTES

    def evaluate_sources(self) -> tuple[dict[str, float], dict[str, MaskPreview]]:
        """Return the validation record, and a preview of each source's masks by metric prefix.

        The record's loss is the sum over the sources.
        """
        record = {LOSS_METRIC: 0.0}
        previews = {}
        for source, loss in zip(self._sources, self._losses, strict=True):
            split = self._splits[source.data.validation]
            evaluation = evaluate_split(
                self._step.model,
                split,
                self._get_batches(split),
                self._step.context,
                source.tasks.values(),
                loss,
                is_validation=True,
                replay_forward=self._step.replay_validation,
            )
            record[LOSS_METRIC] += evaluation.loss or 0.0
            for name, value in evaluation.predictions.compute_metrics().items():
                task_name, _, metric_name = name.partition(".")
                for prefix, task in source.tasks.items():
                    if task.name == task_name:
                        record[f"{prefix}.{metric_name}"] = value
            mask_prefixes = [
                prefix
                for prefix, task in source.tasks.items()
                if task.target_type == TargetType.MASK
            ]
            if evaluation.preview and mask_prefixes:
                previews[mask_prefixes[0]] = evaluation.preview
        return record, previews

    def _get_batches(self, split: DatasetSplit) -> Iterable[Batch[Tensor]]:
        """Every epoch has the same batches, so they are kept if they fit `_MAX_CACHED_BYTES`."""
        if self._step.graphed_engine and (resident_batches := self._load_resident_batches(split)):
            return resident_batches
        if split.id in self._cached_batches:
            return self._cached_batches[split.id]
        batches = iterate_split_batches(split, self._config, self._step.context)
        first_batch = next(batches)
        batches = chain([first_batch], batches)
        batch_bytes = sum(
            each.nbytes for each in (first_batch.images, *first_batch.targets.values())
        )
        split_bytes = batch_bytes * len(split) / len(first_batch.images)
        if split_bytes > self._free_bytes:
            return batches
        self._free_bytes -= split_bytes
        self._cached_batches[split.id] = list(batches)
        return self._cached_batches[split.id]

    def _load_resident_batches(self, split: DatasetSplit) -> list[Batch[Tensor]] | None:
        return load_resident_batches(
            split,
            self._config.micro_batch_size,
            is_center_cropped(split, self._config),
            self._step.context.device,
            self._step.context.loader_thread_count,
        )

"""Predictions for new images, each task from one checkpoint of each seed, averaged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...data.common.errors import FileError, InputError, summarize_file_errors
from ...data.common.parallel import get_cpu_count, map_files
from ...data.decoding.images import (
    get_cached_side,
    get_cached_size,
    read_image_file,
    render_frame,
    resize_image,
    select_chunk_size,
)
from ...data.schema import IntensityRange
from ...data.targets import TargetSchema, TargetType
from ..model_config import ModelConfig
from ..stage_parts import HeadSpec
from ..tasks import Task
from ..tasks.segmentation import count_mask_channels
from ..train_config import TrainConfig
from .evaluator import load_inference_model
from .image_prediction import Prediction

_MAX_CHUNK_BYTES = 500_000_000
_COLOR_BYTES = 3
_SOFT_MASK_BYTES = 4

type _Inputs = dict[IntensityRange | None, np.ndarray]
"""One image as the model's input, under each intensity range that a task has."""


@dataclass(frozen=True)
class TaskCheckpoints:
    """One task's weights at each seed."""

    task: Task
    schema: TargetSchema
    """The targets of the data that it was trained on."""
    train: TrainConfig
    weights_paths: Sequence[Path]
    intensity_range: IntensityRange | None = None

    @property
    def head_name(self) -> str:
        return self.task.get_head_name(self.schema)


@dataclass(frozen=True)
class Predictor:
    model: ModelConfig
    image_size: int
    tasks: Mapping[str, TaskCheckpoints]
    """By the name under which each is reported."""

    def __call__(self, images: Sequence[str | Path]) -> Iterator[Prediction]:
        """Yield a prediction for each image, or each slice of a volume, in order.

        Raises `InputError` with every file that cannot be read.
        """
        # One model is in memory at a time, so the images are processed in large chunks.
        chunk_size = max(_MAX_CHUNK_BYTES // self._count_image_bytes(), 1)
        task_groups = self._group_tasks()
        for chunk in batched(self._read_inputs(list(map(str, images))), chunk_size):
            predictions = [prediction for prediction, _ in chunk]
            for tasks in task_groups:
                intensity_range = next(iter(tasks.values())).intensity_range
                pixels = np.array([inputs[intensity_range] for _, inputs in chunk])
                self._fill_predictions(tasks, torch.from_numpy(pixels)[..., :3], predictions)
            yield from predictions

    def _group_tasks(self) -> list[dict[str, TaskCheckpoints]]:
        """Group the tasks with the same weights and the same input, which share a forward pass."""
        groups = groupby(
            self.tasks.items(), key=lambda item: (item[1].weights_paths, item[1].intensity_range)
        )
        return [dict(items) for _, items in groups]

    def _count_image_bytes(self) -> int:
        """Return the size of one image's input and soft masks."""
        channel_count = sum(
            count_mask_channels(each.schema)
            for each in self.tasks.values()
            if each.task.target_type == TargetType.MASK
        )
        return (_COLOR_BYTES + _SOFT_MASK_BYTES * max(channel_count, 1)) * self.image_size**2

    def _fill_predictions(
        self,
        tasks: Mapping[str, TaskCheckpoints],
        images: Tensor,
        predictions: Sequence[Prediction],
    ) -> None:
        weights_paths = next(iter(tasks.values())).weights_paths
        sums: dict[str, np.ndarray | float] = defaultdict(float)
        for path in weights_paths:
            for name, values in self._compute_probabilities(tasks, path, images).items():
                sums[name] += values
        for name, checkpoints in tasks.items():
            means = np.divide(sums[name], len(weights_paths))
            for prediction, mean in zip(predictions, means, strict=True):
                exported = checkpoints.task.export_prediction(mean, checkpoints.schema)
                if isinstance(exported, dict):
                    prediction.probabilities[name] = exported
                elif isinstance(exported, np.ndarray):
                    prediction.soft_masks[name] = exported
                    prediction.mask_codings[name] = checkpoints.schema.mask_coding
                else:
                    prediction.values[name] = exported

    @torch.no_grad()
    def _compute_probabilities(
        self, tasks: Mapping[str, TaskCheckpoints], weights_path: Path, images: Tensor
    ) -> dict[str, np.ndarray]:
        train = next(iter(tasks.values())).train
        heads = {each.head_name: HeadSpec(each.task, each.schema) for each in tasks.values()}
        model, context = load_inference_model(
            self.model, train.precision, self.image_size, weights_path, heads, get_cpu_count()
        )
        chunks = defaultdict(list)
        with context.apply_settings():
            for batch in images.split(train.micro_batch_size):
                with context.enable_autocast():
                    head_outputs = model(batch.to(context.device), list(heads))
                for name, checkpoints in tasks.items():
                    logits = checkpoints.task.select_logits(head_outputs[checkpoints.head_name])
                    probabilities = checkpoints.task.compute_probabilities(
                        logits, checkpoints.schema
                    )
                    chunks[name].append(probabilities.cpu().numpy())
        return {name: np.concatenate(values) for name, values in chunks.items()}

    def _read_inputs(self, paths: Sequence[str]) -> Iterator[tuple[Prediction, _Inputs]]:
        """After the first unreadable file, the others are read only to list their errors."""
        errors = []
        for result in map_files(self._read_file, paths, "Reading images", select_chunk_size(paths)):
            if isinstance(result, FileError):
                errors.append(result)
            elif not errors:
                yield from result
        if errors:
            messages = ["Some images cannot be read:", *summarize_file_errors(errors)]
            raise InputError("\n  - ".join(messages))

    def _read_file(self, path: str) -> list[tuple[Prediction, _Inputs]]:
        side = self.image_size
        results = []
        for intensity_range in {task.intensity_range for task in self.tasks.values()} or {None}:
            image = read_image_file(path, get_cached_side(side), intensity_range)
            if not results:
                indices = range(len(image.frames)) if len(image.frames) > 1 else [None]
                results = [(Prediction(Path(path), image.size, index), {}) for index in indices]
            cached_size = get_cached_size(image.size, side)
            for (_, inputs), frame in zip(results, image.frames, strict=True):
                pixels = render_frame(path, frame, cached_size, intensity_range)
                inputs[intensity_range] = resize_image(pixels, side, side)
        return results

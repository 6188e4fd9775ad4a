"""Run a model over a split: for validation, and for its scores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...data.loader import iterate_evaluation_batches
from ...data.schema import Batch
from ...data.targets import BINARY_LABEL, LABEL, MASK
from ...models.heads import Head
from ...models.multitask import MultiTaskModel
from ..metrics import SampleOutputs
from ..model_builder import load_model
from ..model_config import ModelConfig
from ..stage import Stage
from ..stage_parts import HeadSpec
from ..tasks import Task
from ..tasks.segmentation import SegmentationTask
from ..train_config import TrainConfig
from ..training.device import DeviceContext
from ..training.stage_loss import TOTAL_LOSS, StageLoss
from .predictions import MaskPreview, Predictions

_PREVIEW_COUNT = 8


@dataclass(frozen=True)
class Evaluation:
    predictions: Predictions
    loss: float | None
    preview: MaskPreview | None


def load_inference_model(
    config: ModelConfig,
    precision: str,
    image_size: int,
    weights_path: Path,
    heads: Mapping[str, HeadSpec],
    thread_count: int,
) -> tuple[MultiTaskModel, DeviceContext]:
    """Return stored weights on the device, and the context in which they are scored."""
    model = load_model(config, image_size, weights_path, heads)
    context = DeviceContext.from_model(model, precision, thread_count)
    context.prepare_model(model)
    return model, context


def load_stage_model(
    stage: Stage, weights_path: Path, thread_count: int
) -> tuple[MultiTaskModel, DeviceContext]:
    """Call `load_inference_model` for one of the stage's checkpoints, with all its heads."""
    return load_inference_model(
        stage.model,
        stage.train.precision,
        stage.data.image_size,
        weights_path,
        stage.checkpoint_heads,
        thread_count,
    )


def iterate_split_batches(
    split: DatasetSplit, config: TrainConfig, context: DeviceContext
) -> Iterator[Batch[Tensor]]:
    """Yield the split's evaluation batches, still on the host."""
    return iterate_evaluation_batches(
        split,
        config.micro_batch_size,
        context.loader_thread_count,
        context.convert_array,
        center_crop=is_center_cropped(split, config),
    )


def is_center_cropped(split: DatasetSplit, config: TrainConfig) -> bool:
    return config.validation_crop and split.name == "validation"


@torch.no_grad()
def evaluate_split(
    model: MultiTaskModel,
    split: DatasetSplit,
    batches: Iterable[Batch[Tensor]],
    context: DeviceContext,
    tasks: Iterable[Task],
    loss: StageLoss | None = None,
    is_validation: bool = False,
    observe_logits: Callable[[Task, Tensor], None] | None = None,
    replay_forward: Callable[[Tensor, Sequence[str]], Mapping[str, Any] | None] | None = None,
) -> Evaluation:
    """Predict those of `tasks` that `model` has a head for and that can be scored on `split`.

    `is_validation` leaves out the diagnostics, and `observe_logits` is called for each batch and
    task. `replay_forward` may give the head outputs for a validation batch's images. Call it inside
    `context.apply_settings()`. Raises `FloatingPointError` if a logit is not finite.
    """
    schema = split.target_schema
    task_heads = {task: task.get_head_name(schema) for task in tasks}
    tasks = [
        task for task in task_heads if task_heads[task] in model.heads and task.can_evaluate(split)
    ]
    loss_head_names = loss.head_names if loss else ()
    head_names = list(dict.fromkeys([*(task_heads[task] for task in tasks), *loss_head_names]))
    all_labels = context.move_to_device(_collect_labels(split))
    chunks: dict[Task, dict[str, list[Tensor]]] = {task: defaultdict(list) for task in tasks}
    losses = []
    finite_flags = []
    preview = None
    model.eval()
    for batch in map(context.move_to_device, batches):
        features: Sequence[Tensor] = ()
        head_outputs = replay_forward(batch.images, head_names) if replay_forward else None
        if head_outputs is None:
            with context.enable_autocast():
                features = model.backbone(batch.images, model.needs_all_levels(head_names))
                head_outputs = model.forward_heads(features, head_names, batch.images.shape[1])
        if loss:
            losses.append(loss(head_outputs, batch, all_labels)[TOTAL_LOSS][None])
        for task in tasks:
            logits = task.select_logits(head_outputs[task_heads[task]])
            finite_flags.append(logits.isfinite().all())
            if observe_logits:
                observe_logits(task, logits)
            outputs = task.compute_sample_outputs(logits, batch)
            if not is_validation:
                head = cast(Head, model.heads[task_heads[task]])
                outputs |= task.compute_diagnostics(head, features, batch)
            for name, values in outputs.items():
                chunks[task][name].append(values)
            if preview is None and isinstance(task, SegmentationTask):
                tensors = (batch.images, *task.render_masks(logits, batch))
                preview = MaskPreview(*(each[:_PREVIEW_COUNT].cpu().numpy() for each in tensors))
    if not torch.stack(finite_flags).all():
        raise FloatingPointError(f"the outputs on {split.name} are not finite. Lower the lr.")
    predictions = Predictions(
        images=[sample.image for sample in split.samples],
        groups=[sample.group for sample in split.samples],
        outputs={
            task.name: SampleOutputs(
                {name: _concatenate_chunks(values) for name, values in chunks[task].items()},
                task.get_classes(schema),
            )
            for task in tasks
        },
        tasks={task.name: task for task in tasks},
    )
    total_loss = float(_concatenate_chunks(losses).sum()) if loss else None
    return Evaluation(predictions, total_loss, preview)


def _collect_labels(split: DatasetSplit) -> Batch[Tensor]:
    """Return the split as one batch without pixels, by which each batch's loss is normalised."""
    labels = {target: split.get_labels(target) for target in (LABEL, BINARY_LABEL)}
    valid = {target: split.get_valid(target) for target in (*labels, MASK, *split.extra_targets)}
    return Batch(np.empty(0), labels, valid).map_arrays(torch.tensor)


def _concatenate_chunks(chunks: Sequence[Tensor]) -> np.ndarray:
    return torch.cat(list(chunks)).cpu().numpy()

"""Passes generated batches through a stage's heads, losses and metrics, and checks the shapes."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...data.common.errors import InputError
from ...data.schema import Batch
from ...data.targets import TargetSchema, TargetType
from ...models.backbone import Backbone
from ...models.heads import Head
from ..metrics import SampleOutputs
from ..model_builder import build_backbone
from ..stage import Stage
from ..tasks import Task
from ..tasks.segmentation import count_mask_channels
from .loading import import_reference, translate_plugin_errors
from .references import is_reference

_BATCH_SIZES = (2, 3)
"""With one size, a result with a value for each class could pass as one for each sample."""


def run_plugins(stage: Stage) -> None:
    """Raise `InputError`, with the part's file and the cause, if one of the user's parts fails."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        backbone = build_backbone(stage.model, stage.data.image_size).eval().requires_grad_(False)
        for task in stage.loss_tasks:
            if task.is_available(stage.data.positive):
                _run_task(stage, task, backbone)


def _run_task(stage: Stage, task: Task, backbone: Backbone) -> None:
    schema = stage.data.target_schema
    image_size = stage.data.image_size
    owner = stage.plugins.tasks.get(task.name, task.name)
    with translate_plugin_errors(owner, "cannot be built"):
        head = task.build_head(backbone, schema, stage.model)
    if not isinstance(head, Head):
        raise InputError(f"{owner}: build_head must return a Head, not {type(head).__name__}.")
    for batch_size in _BATCH_SIZES:
        batch = _generate_batch(task, schema, batch_size, image_size)
        features = backbone(batch.images, head.needs_all_levels)
        with translate_plugin_errors(owner, "failed"):
            head_output = head(features, image_size)
            logits = task.select_logits(head_output)
            _validate_shape(f"{owner}: the logits", logits, _get_logit_shape(task, schema, batch))
            loss_inputs = task.get_loss_inputs(head_output, batch)
        for term in stage.loss_terms:
            if term.task == task and is_reference(term.loss_name):
                _run_loss(term.loss_name, *loss_inputs)
    with translate_plugin_errors(owner, "failed"):
        _run_metrics(task, schema, image_size)


def _run_loss(reference: str, logits: Tensor, targets: Tensor) -> None:
    function = import_reference(reference)
    if isinstance(function, type) or not callable(function):
        raise InputError(f"{reference} is not a function. A loss is f(logits, targets).")
    inputs = f"logits {list(logits.shape)} and {targets.dtype} targets {list(targets.shape)}"
    with translate_plugin_errors(reference, f"failed on {inputs}"):
        losses = function(logits, targets)
    hint = " Return one for each image, as with reduction='none'."
    _validate_shape(f"{reference}: the losses", losses, [len(logits)], hint)
    if not cast(Tensor, losses).requires_grad:
        raise InputError(f"{reference}: the losses have no gradient with respect to the logits.")


def _run_metrics(task: Task, schema: TargetSchema, image_size: int) -> None:
    """Score random logits. Every class occurs, and the first image's masks are both empty."""
    classes = task.get_classes(schema)
    is_mask = task.target_type == TargetType.MASK
    sample_count = 2 if is_mask else 2 * len(classes) + 8
    batch = _generate_batch(task, schema, sample_count, image_size if is_mask else 1)
    logits = torch.randn(_get_logit_shape(task, schema, batch))
    if task.target_type == TargetType.SCALAR:
        logits = batch.targets[task.target].flip(0)  # within the range that the metrics accept
    if is_mask:
        logits[0] = -1  # with a softmax, the tie goes to the background
        batch.targets[task.target][0] = 0
    outputs = task.compute_sample_outputs(logits, batch)
    arrays = {name: values.numpy() for name, values in outputs.items()}
    task.compute_metrics(SampleOutputs(arrays, classes), np.ones((1, sample_count)))


def _generate_batch(task: Task, schema: TargetSchema, size: int, side: int) -> Batch[Tensor]:
    class_count = len(task.get_classes(schema))
    match task.target_type:
        case TargetType.CLASS_LABEL:
            targets = torch.arange(size) % class_count
        case TargetType.LABEL_SET:
            targets = (torch.arange(size)[:, None] + torch.arange(class_count)) % 2 == 0
        case TargetType.SCALAR:
            moments = next(each for each in schema.scalar_moments if each.target == task.target)
            targets = moments.mean + moments.std * torch.linspace(0, 1, size)
        case TargetType.MASK if schema.mask_coding.is_exclusive:
            targets = torch.randint(class_count + 1, (size, side, side))
        case TargetType.MASK:
            targets = (torch.rand(size, count_mask_channels(schema), side, side) > 0.5).squeeze(1)
    images = torch.randint(256, (size, side, side, 3), dtype=torch.uint8)
    return Batch(images, {task.target: targets}, {task.target: torch.ones(size, dtype=torch.bool)})


def _get_logit_shape(task: Task, schema: TargetSchema, batch: Batch[Tensor]) -> list[int]:
    targets = batch.targets[task.target]
    if targets.dtype != torch.int64:
        return list(targets.shape)
    is_mask = task.target_type == TargetType.MASK
    channel_count = count_mask_channels(schema) if is_mask else len(task.get_classes(schema))
    return [len(targets), channel_count, *targets.shape[1:]]


def _validate_shape(subject: str, value: Any, expected_shape: list[int], hint: str = "") -> None:
    if isinstance(value, Tensor) and list(value.shape) == expected_shape:
        return
    actual = list(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
    raise InputError(
        f"{subject} of {expected_shape[0]} images must be a tensor of shape {expected_shape}, "
        f"not {actual}.{hint}"
    )

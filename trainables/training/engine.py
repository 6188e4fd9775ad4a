"""A model with its optimiser, moving average and losses: one optimiser step on given batches."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch
from ...models.multitask import MultiTaskModel
from ..stage import Stage
from .device import DeviceContext
from .freezing import Freezer
from .layer_decay import compute_lr_scales
from .optimizer import Optimizer
from .stage_loss import TOTAL_LOSS, Compiler, StageLoss, keep_eager
from .weight_average import WeightAverage


class StepOutputs(NamedTuple):
    losses: dict[str, Tensor]
    gradients: dict[str, Tensor]
    """By parameter name, after clipping."""


class TrainingEngine:
    """Prepares `model` for the device of `context`. Train inside `context.apply_settings()`.

    All that changes between steps or stages is in tensors that keep their addresses, so a CUDA
    graph of `train_batches` stays valid.
    """

    def __init__(
        self,
        stage: Stage,
        model: MultiTaskModel,
        splits: Mapping[str, DatasetSplit],
        context: DeviceContext,
    ) -> None:
        config = stage.train
        self.model = model
        self.context = context
        # These two may trace the backbone, which has its original layers only until it is prepared.
        self._freezer = Freezer(model.backbone, config)
        lr_scales = compute_lr_scales(model.backbone, config.get_setting("layer_decay"))
        context.prepare_model(model)
        self.optimizer = Optimizer(model, config, context, lr_scales)
        heads = [model.heads[name] for name in stage.head_names]
        self.average = WeightAverage([model.backbone, *heads], config.ema_decay, context.device)
        self._losses = self._create_losses(stage, splits)
        self._needs_all_levels = model.needs_all_levels(stage.head_names)
        self._micro_batch_size = config.micro_batch_size

    @torch.no_grad()
    def load_stage(
        self, stage: Stage, model: MultiTaskModel, splits: Mapping[str, DatasetSplit]
    ) -> None:
        """Start another stage of the same shape, from the weights of `model`."""
        source_tensors = dict(iterate_named_tensors(model))
        for name, tensor in iterate_named_tensors(self.model):
            tensor.copy_(source_tensors[name])
        self.optimizer.reset_state()
        self.average.reset_average()
        for loss, other in zip(self._losses, self._create_losses(stage, splits), strict=True):
            loss.copy_weights(other)

    def start_epoch(self, epoch: int) -> None:
        """Set the training mode and the frozen parts for `epoch`, counted from 0."""
        self.model.train()
        self._freezer.apply_epoch(epoch)
        self.average.select_trained_tensors()

    def train_batches(
        self, batches: Sequence[Batch[Tensor]], compile_function: Compiler = keep_eager
    ) -> StepOutputs:
        """Take one step on a batch of each source with loss terms, without a device sync."""
        totals: dict[str, Tensor] = {}
        for parts in _split_batches(batches, self._micro_batch_size):
            with self.context.enable_autocast():
                head_outputs = self._forward_parts(parts, compile_function)
            weighted_losses = []
            for index, part in parts.items():
                loss = self._losses[index]
                terms = loss(head_outputs[index], part, batches[index], compile_function)
                weighted_losses.append(terms[TOTAL_LOSS])
                for name, term in terms.items():
                    totals[name] = totals.get(name, 0) + term.detach()
            self.optimizer.accumulate_gradients(sum(weighted_losses[1:], weighted_losses[0]))
        gradients = self.optimizer.step()
        self.average.update_average()
        return StepOutputs(totals, gradients)

    def _create_losses(self, stage: Stage, splits: Mapping[str, DatasetSplit]) -> list[StageLoss]:
        return [
            StageLoss(source, splits[source.data.train], self.context.device)
            for source in stage.training_sources
        ]

    def _forward_parts(
        self, parts: Mapping[int, Batch[Tensor]], compile_function: Compiler
    ) -> dict[int, dict[str, Any]]:
        """Return the head outputs for each source's part of a micro-batch.

        The sources pass together through the modules that they share. Otherwise BatchNorm would
        normalise each data set by its own statistics in training, and by their mean in validation.
        """
        # The backbone is compiled apart from the heads, so that its code serves every task.
        backbone = compile_function(self.model.backbone)
        forward_heads: Callable = compile_function(self.model.forward_heads)
        head_names = {index: self._losses[index].head_names for index in parts}
        images = [part.images for part in parts.values()]
        image_size = images[0].shape[1]
        if len(parts) == 1:
            [index] = parts
            features = backbone(images[0], self._needs_all_levels)
            return {index: forward_heads(features, head_names[index], image_size)}
        features = backbone(torch.cat(images), self._needs_all_levels)
        user_counts = Counter(name for names in head_names.values() for name in names)
        shared_names = [name for name, count in user_counts.items() if count > 1]
        shared_outputs = forward_heads(features, shared_names, image_size)
        outputs = {}
        start = 0
        for index, part in parts.items():
            select_rows = itemgetter(slice(start, start + len(part.images)))
            start += len(part.images)
            own_names = [name for name in head_names[index] if name not in shared_names]
            own_features = list(map(select_rows, features))
            outputs[index] = forward_heads(own_features, own_names, image_size)
            outputs[index] |= tree_map_only(Tensor, select_rows, shared_outputs)
        return outputs


def iterate_named_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield the parameters and all buffers, including those that `state_dict` leaves out."""
    yield from module.named_parameters()
    yield from module.named_buffers()


def _split_batches(
    batches: Sequence[Batch[Tensor]], max_size: int
) -> list[dict[int, Batch[Tensor]]]:
    """Return micro-batches whose sizes differ by at most one, each with a share of every batch.

    A micro-batch holds its non-empty shares by the index of their batch.
    """
    part_count = math.ceil(sum(len(batch.images) for batch in batches) / max_size)
    micro_batches: list[dict[int, Batch[Tensor]]] = [{} for _ in range(part_count)]
    offset = 0
    for batch_index, batch in enumerate(batches):
        for index in range(min(part_count, len(batch.images))):
            # The first shares are the larger ones, so each batch starts where the last one ended.
            micro_batches[(offset + index) % part_count][batch_index] = batch.map_arrays(
                lambda tensor, index=index: tensor.tensor_split(part_count)[index]
            )
        offset += len(batch.images)
    return micro_batches

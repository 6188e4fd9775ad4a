"""The weighted loss on one data source. Each term averages over the samples annotated for it."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch
from ...data.targets import TargetType
from ..stage_parts import DataSource, LossTerm
from ..tasks import Task

TOTAL_LOSS = "total"
_FREQUENCY_EXPONENTS = {"none": 0.0, "inverse": 1.0, "sqrt_inverse": 0.5}

type Compiler = Callable[[Callable], Callable]
"""Returns a function or module that computes the same as its argument, possibly compiled."""


def keep_eager(function: Callable) -> Callable:
    return function


class StageLoss:
    """The loss of a `source` that has loss terms. `train_split` gives the class frequencies."""

    def __init__(self, source: DataSource, train_split: DatasetSplit, device: torch.device) -> None:
        self.head_names = source.head_names
        self._terms = source.loss_terms
        self._functions = {
            term.name: term.task.get_loss(term.loss_name).import_function() for term in self._terms
        }
        self._term_heads = {
            term.name: term.task.get_head_name(source.data.target_schema) for term in self._terms
        }
        # A tensor, so that one graph serves every searched weight.
        weights = [term.weight for term in self._terms]
        self._term_weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self._class_weights = {
            term.name: torch.tensor(
                compute_class_weights(term.task, term.class_weights, train_split),
                dtype=torch.float32,
                device=device,
            )
            for term in self._terms
            if term.task.target_type == TargetType.CLASS_LABEL
        }

    def __call__(
        self,
        head_outputs: Mapping[str, Any],
        batch: Batch[Tensor],
        full_batch: Batch[Tensor] | None = None,
        compile_function: Compiler = keep_eager,
    ) -> dict[str, Tensor]:
        """Return each unweighted term by name, and their weighted sum as `TOTAL_LOSS`.

        If `batch` is a part of `full_batch`, the parts' terms add up to those of the whole.
        """
        values = {}
        for term in self._terms:
            head_output = head_outputs[self._term_heads[term.name]]
            logits, targets = term.task.get_loss_inputs(head_output, batch)
            function = self._functions[term.name]
            if term.task.target_type == TargetType.MASK:  # the others are too small to gain
                function = compile_function(function)
            losses = function(logits, targets, **term.options)
            # Selecting the annotated samples would sync the device, so the others get weight 0.
            weighted_losses = losses * self._get_sample_weights(term, batch)
            total_weight = self._get_sample_weights(term, full_batch or batch).sum().float()
            values[term.name] = weighted_losses.sum() / total_weight.clamp(min=1e-12)
        total = (self._term_weights * torch.stack(list(values.values()))).sum()
        return {TOTAL_LOSS: total, **values}

    def copy_weights(self, other: Self) -> None:
        """Take, in place, the term and class weights of a loss with the same terms."""
        self._term_weights.copy_(other._term_weights)
        for name, weights in self._class_weights.items():
            weights.copy_(other._class_weights[name])

    def _get_sample_weights(self, term: LossTerm, batch: Batch[Tensor]) -> Tensor:
        target = term.task.target
        valid = batch.valid[target]
        if term.name not in self._class_weights:
            return valid
        return self._class_weights[term.name][batch.targets[target].clamp(min=0)] * valid


def create_source_loss(
    source: DataSource, splits: Mapping[str, DatasetSplit], device: torch.device
) -> StageLoss | None:
    """Return the loss of `source`, or `None` if the stage only validates on it."""
    return StageLoss(source, splits[source.data.train], device) if source.loss_terms else None


def compute_class_weights(
    task: Task, setting: str | Mapping[str, float], train_split: DatasetSplit
) -> np.ndarray:
    """Return the weight of each of the task's classes under `train.class_weights`."""
    classes = task.get_classes(train_split.target_schema)
    if isinstance(setting, str):
        labels = train_split.get_labels(task.target)
        counts = np.bincount(labels[labels >= 0], minlength=len(classes)).clip(1)
        return (counts.sum() / counts) ** _FREQUENCY_EXPONENTS[setting]
    given_weights = {name.casefold(): weight for name, weight in setting.items()}
    weights = dict.fromkeys(classes, 1.0)
    for name in task.list_weighted_classes(train_split.target_schema):
        weights[name] = given_weights.get(name.casefold(), 1.0)
    return np.array(list(weights.values()))

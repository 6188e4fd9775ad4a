"""`Task`: all that training, scoring, prediction and the report need to know about one output."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...data.common.errors import InputError
from ...data.common.formatting import slugify
from ...data.common.hashing import hash_value
from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch, Dataset
from ...data.targets import TargetSchema, TargetType, get_target_type
from ..losses import LOSSES, Loss
from ..metrics import METRICS, SECONDARY_METRICS, Metric, SampleOutputs
from ..metrics.centroids import FEATURES_OUTPUT
from ..metrics.classes import describe_absent_class
from ..model_config import ModelConfig
from ..plugins.references import get_part_name, is_reference
from .columns import Columns, format_array_columns, parse_array_columns

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.backbone import Backbone
    from ...models.heads import Head

type TaskPrediction = dict[str, float] | np.ndarray | float
"""One image's probability of each class, its soft masks, or its value of a scalar target."""


class Task(ABC):
    """Stateless, and equal to any task of its name. Only its methods import torch.

    A subclass needs `name`, `target`, `default_losses`, `primary_metric` and
    `compute_sample_outputs`. By default it has a linear head of its own.
    """

    name: str
    target: str
    default_losses: tuple[str, ...]
    """Keys of `losses`, which `train.loss` replaces."""
    primary_metric: str
    """Selects checkpoints and compares arms, unless the spec names another."""
    annotation_name: str = "labels"
    """What the data needs for this task, in plural, for messages."""
    report_metric_names: tuple[str, ...] = ()
    """The columns of the report's score table; by default the primary metric."""
    extra_hparams_metrics: tuple[str, ...] = ()
    """Shown beside the primary metric in TensorBoard's HParams tab."""
    auxiliary_tasks: tuple["Task", ...] = ()
    """Their losses are added to this task's, but they neither select nor are reported."""
    required_setting: str | None = None
    """The spec key without which `is_available` is false."""
    is_explainable: bool = False
    """It has the diagnostic metrics, keeps snapshots, and is what `explain` looks at."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def target_type(self) -> TargetType:
        return get_target_type(self.target)

    @cached_property
    def losses(self) -> dict[str, Loss]:
        return {
            name: loss for name, loss in LOSSES.items() if self.target_type in loss.target_types
        }

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return {
            name: metric
            for name, metric in METRICS.items()
            if self.target_type in metric.target_types
            and metric.required_target in (None, self.target)
            and (self.is_explainable or not metric.is_explanatory)
        }

    @property
    def report_metrics(self) -> tuple[str, ...]:
        return self.report_metric_names or (self.primary_metric,)

    def add_metrics(self, metrics: Mapping[str, Metric]) -> Self:
        """Return a copy of this task that also has `metrics`."""
        task = copy.copy(self)
        task.metrics = {**self.metrics, **metrics}
        return task

    def drop_secondary_metrics(self, kept_names: Collection[str]) -> Self:
        """Return a copy of this task without those of `SECONDARY_METRICS` not in `kept_names`."""
        dropped_names = set(SECONDARY_METRICS[self.target_type]).difference(kept_names)
        task = copy.copy(self)
        task.metrics = {n: metric for n, metric in self.metrics.items() if n not in dropped_names}
        return task

    def get_metric(self, name: str) -> Metric:
        """Return the metric of a name without the task's prefix, such as `recall.nevus`."""
        return self.metrics[name.partition(".")[0]]

    def get_loss(self, name: str) -> Loss:
        """Return the loss of a key of `losses`, or of a `FILE.py:NAME`."""
        return Loss(name, (self.target_type,)) if is_reference(name) else self.losses[name]

    def get_classes(self, schema: TargetSchema) -> tuple[str, ...]:
        return schema.get_classes(self.target)

    def get_term_name(self, loss_name: str) -> str:
        """Return the name of a loss term in stage keys, histories and `loss_weights`."""
        if loss_name not in self.default_losses:
            return f"{self.name}.{get_part_name(loss_name)}"
        return loss_name if len(self.default_losses) > 1 else self.name

    def list_metrics(self, schema: TargetSchema, include_diagnostics: bool = False) -> list[str]:
        """Return the metric names without the task's prefix, with one for each class's score."""
        classes = self.get_classes(schema)
        names = []
        for name, metric in sorted(self.metrics.items(), key=lambda item: item[1].is_diagnostic):
            if metric.is_diagnostic and not include_diagnostics:
                continue
            if metric.required_classes in (None, classes):
                names += metric.expand_name(name, classes)
        return names

    def compute_metrics(
        self, outputs: SampleOutputs, weights: np.ndarray, names: Collection[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Return [draws] values of `names`, by default of every metric that `outputs` allow."""
        values = {}
        for name, metric in self.metrics.items():
            expanded_names = metric.expand_name(name, outputs.classes)
            if names is not None and not any(each in names for each in expanded_names):
                continue
            if not _has_inputs(name, metric, outputs):
                continue
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = metric.compute(outputs, weights)
            values |= zip(expanded_names, scores.reshape(len(weights), -1).T, strict=True)
        return values

    def describe_undefined_metric(self, name: str, split: DatasetSplit) -> str | None:
        """Return what `split` lacks for the metric `name`, or `None` if it is defined there."""
        if class_name := name.partition(".")[2]:
            return describe_absent_class(split, self.target, class_name)
        metric = self.get_metric(name)
        return metric.describe_undefined(split, self.target) if metric.describe_undefined else None

    def is_available(self, positive: Sequence[str]) -> bool:
        """Return whether the target exists in data with these `positive` classes."""
        return True

    def list_weighted_classes(self, schema: TargetSchema) -> tuple[str, ...]:
        """Return the keys of `train.class_weights` that apply to this task's loss."""
        return self.get_classes(schema) if self.target_type == TargetType.CLASS_LABEL else ()

    def supports_dataset(self, dataset: Dataset) -> bool:
        """Return whether `init` proposes this task for `dataset`."""
        return False

    def validate_dataset(
        self, stage_name: str, dataset: Dataset, splits: Mapping[str, DatasetSplit]
    ) -> None:
        """Raise `InputError` unless the `train` and `validation` splits can train this task."""
        annotations = "masks" if self.target_type == TargetType.MASK else "labels"
        for split_name, remedy in (
            ("train", "Add them to the data"),
            ("validation", "Use more data"),
        ):
            if not splits[split_name].get_valid(self.target).any():
                raise InputError(
                    f"The {stage_name} stage needs {annotations}, and the {split_name} split has "
                    f"none. {remedy}, or take the stage out of the arms."
                )

    def can_evaluate(self, split: DatasetSplit) -> bool:
        """Return whether a model with this task's head is scored on `split`."""
        return bool(split.get_valid(self.target).any())

    def get_head_name(self, schema: TargetSchema) -> str:
        """Return the head's key in checkpoints. Tasks with one name share the head."""
        return f"{slugify(self.name)}_{hash_value([self.name, self.get_classes(schema)])[:8]}"

    def build_head(self, backbone: "Backbone", schema: TargetSchema, config: ModelConfig) -> "Head":
        """Return a randomly initialised head for the features of `backbone`."""
        from ...models.heads import LinearHead

        output_count = max(len(self.get_classes(schema)), 1)
        return LinearHead(backbone.get_feature_info(), output_count, config.dropout)

    def select_logits(self, head_output: Any) -> "Tensor":
        """Return this task's float32 logits from the output of its head, which tasks may share."""
        return head_output.float()  # under autocast, a user's head returns half precision

    def get_loss_inputs(
        self, head_output: Any, batch: "Batch[Tensor]"
    ) -> tuple["Tensor", "Tensor"]:
        """Return a loss function's logits and targets. An unlabelled sample gets class 0."""
        targets = batch.targets[self.target]
        if self.target_type == TargetType.CLASS_LABEL:
            targets = targets.clamp(min=0)
        return self.select_logits(head_output), targets

    @abstractmethod
    def compute_sample_outputs(
        self, logits: "Tensor", batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        """Return a batch's rows of `SampleOutputs.arrays`."""

    def compute_diagnostics(
        self, head: "Head", features: Sequence["Tensor"], batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        """Return the per-sample outputs that only scoring needs."""
        return {FEATURES_OUTPUT: features[-1].float().mean((2, 3))} if self.is_explainable else {}

    def compute_probabilities(self, logits: "Tensor", schema: TargetSchema) -> "Tensor":
        """Return the values that `predict` averages over seeds."""
        return logits

    def export_prediction(self, probabilities: np.ndarray, schema: TargetSchema) -> TaskPrediction:
        """Convert one image's averaged probabilities to what `predict` returns."""
        if classes := self.get_classes(schema):
            return dict(zip(classes, probabilities.tolist(), strict=True))
        return probabilities.item()

    def format_columns(self, outputs: SampleOutputs) -> Columns:
        """Return this task's columns of a predictions table."""
        arrays = {name: each for name, each in outputs.arrays.items() if name != FEATURES_OUTPUT}
        return format_array_columns(self.name, SampleOutputs(arrays, outputs.classes))

    def format_extra_columns(self, outputs: SampleOutputs) -> Columns:
        """Return the columns that follow all tasks' `format_columns`, whose positions are fixed."""
        return {}

    def parse_columns(self, columns: Mapping[str, np.ndarray]) -> SampleOutputs | None:
        """Return the outputs in a table's columns, or `None` if the task has none there."""
        return parse_array_columns(self.name, columns)


def _has_inputs(name: str, metric: Metric, outputs: SampleOutputs) -> bool:
    required_output = name if metric.compute_per_sample else metric.diagnostic_output
    if required_output and required_output not in outputs.arrays:
        return False
    return metric.required_classes in (None, outputs.classes)

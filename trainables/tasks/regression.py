"""The base of tasks that predict a numeric column of the data's table."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...data.common.errors import InputError
from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch, Dataset
from ...data.targets import TargetSchema, get_column_target
from ..metrics import Metric
from ..metrics.regression import PREDICTED_OUTPUT, TARGET_UNIT, TRUE_OUTPUT
from ..model_config import ModelConfig
from .base import Task

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.backbone import Backbone
    from ...models.heads import Head
    from .regression_head import StandardizedValues


class RegressionTask(Task):
    """A subclass sets `column`. Losses get standardised values, and metrics the column's own.

    An image with an empty cell is unannotated.
    """

    column: str
    unit: str | None = None
    """Of the column's values, for the report. By default it is the column's name."""
    annotation_name = "numbers"
    default_losses = ("l1",)
    primary_metric = "mae"
    report_metric_names = ("mae", "rmse", "r2")

    @cached_property
    def target(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return get_column_target(self.column)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        unit = self.unit or self.column
        return {
            name: replace(metric, unit=unit) if metric.unit == TARGET_UNIT else metric
            for name, metric in super().metrics.items()
        }

    def validate_dataset(
        self, stage_name: str, dataset: Dataset, splits: Mapping[str, DatasetSplit]
    ) -> None:
        super().validate_dataset(stage_name, dataset, splits)
        train = splits["train"]
        values = np.unique(train.get_labels(self.target)[train.get_valid(self.target)])
        if len(values) < 2:
            raise InputError(
                f"The {stage_name} stage has nothing to learn, as the column '{self.column}' is "
                f"{values[0]:g} for every image of the train split."
            )

    def build_regressor(self, backbone: "Backbone", config: ModelConfig) -> "Head":
        """Return the head that predicts [B] or [B, 1] standardised values. Override this one."""
        from ...models.heads import LinearHead

        return LinearHead(backbone.get_feature_info(), 1, config.dropout)

    def build_head(self, backbone: "Backbone", schema: TargetSchema, config: ModelConfig) -> "Head":
        from .regression_head import RegressionHead

        moments = next(each for each in schema.scalar_moments if each.target == self.target)
        return RegressionHead(self.build_regressor(backbone, config), moments.mean, moments.std)

    def select_logits(self, head_output: "StandardizedValues") -> "Tensor":
        """Return [B] predictions in the column's unit."""
        return head_output.values * head_output.std + head_output.mean

    def get_loss_inputs(
        self, head_output: "StandardizedValues", batch: "Batch[Tensor]"
    ) -> tuple["Tensor", "Tensor"]:
        targets = (batch.targets[self.target] - head_output.mean) / head_output.std
        return head_output.values, targets.where(batch.valid[self.target], 0)

    def compute_sample_outputs(
        self, logits: "Tensor", batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        true = batch.targets[self.target].where(batch.valid[self.target], float("nan"))
        return {TRUE_OUTPUT: true, PREDICTED_OUTPUT: logits}

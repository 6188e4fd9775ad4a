"""The bases of tasks that predict one class for each image."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...data.common.errors import InputError
from ...data.common.formatting import format_list
from ...data.common.hashing import hash_value
from ...data.common.table_io import unescape_cell
from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch, Dataset
from ...data.targets import LABEL, TargetSchema
from ..metrics import SampleOutputs
from ..metrics.operating_point import THRESHOLD_OUTPUT
from ..model_config import ModelConfig
from .base import Task
from .columns import Columns, format_label_columns, get_predicted_column, parse_class_columns
from .multilabel import MULTILABEL

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.backbone import Backbone
    from ...models.heads import Head


class ClassificationTask(Task):
    target = LABEL
    default_losses = ("cross_entropy",)
    primary_metric = "accuracy"

    def supports_dataset(self, dataset: Dataset) -> bool:
        return len(dataset.classes) > 1 and self.is_available(dataset.positive)

    def validate_dataset(
        self, stage_name: str, dataset: Dataset, splits: Mapping[str, DatasetSplit]
    ) -> None:
        if not dataset.classes and dataset.findings:
            raise InputError(
                f"The {stage_name} stage needs one class for each image, and the table gives "
                f"several findings for each ({format_list(dataset.findings, 4)}). Use the stage "
                f"{MULTILABEL.name}, or set data.columns.label to a column with one class for "
                "each image, such as the 0 and 1 of one finding."
            )
        super().validate_dataset(stage_name, dataset, splits)
        classes = splits["train"].classes
        if len(classes) < 2:
            raise InputError(
                f"The {stage_name} stage needs two classes or more, and has only "
                f"{format_list(classes)}."
            )

    def can_evaluate(self, split: DatasetSplit) -> bool:
        return bool(split.classes) and self.is_available(split.positive)

    def compute_probabilities(self, logits: "Tensor", schema: TargetSchema) -> "Tensor":
        return logits.softmax(1)

    def compute_sample_outputs(
        self, logits: "Tensor", batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        return {"labels": batch.targets[self.target], "probabilities": logits.softmax(1)}

    def format_columns(self, outputs: SampleOutputs) -> Columns:
        # The label -1 selects the empty name.
        labels = np.array([*outputs.classes, ""])[outputs.labels].tolist()
        return format_label_columns(self.name, labels, outputs)

    def format_extra_columns(self, outputs: SampleOutputs) -> Columns:
        predicted = np.array(outputs.classes)[outputs.probabilities.argmax(1)]
        columns: Columns = {get_predicted_column(self.name): predicted.tolist()}
        if THRESHOLD_OUTPUT in outputs.arrays:
            columns[self._threshold_column] = list(outputs.arrays[THRESHOLD_OUTPUT])
        return columns

    def parse_columns(self, columns: Mapping[str, np.ndarray]) -> SampleOutputs | None:
        if self.name not in columns:
            return None
        classes, probabilities = parse_class_columns(self.name, columns)
        indices = {class_name: index for index, class_name in enumerate(classes)}
        cells = columns[self.name].tolist()
        cell_labels = {cell: indices.get(unescape_cell(cell), -1) for cell in set(cells)}
        labels = np.array([cell_labels[cell] for cell in cells])
        arrays = {"labels": labels, "probabilities": probabilities}
        if self._threshold_column in columns:
            arrays[THRESHOLD_OUTPUT] = columns[self._threshold_column].astype(np.float32)
        return SampleOutputs(arrays, classes)

    @property
    def _threshold_column(self) -> str:
        return f"{self.name}_{THRESHOLD_OUTPUT}"


class CascadedClassificationTask(ClassificationTask):
    """Reads SST's cascaded classifier, of which each set of the data's classes has one."""

    def get_head_name(self, schema: TargetSchema) -> str:
        return f"classifier_{hash_value(schema.classes)[:8]}"

    def build_head(self, backbone: "Backbone", schema: TargetSchema, config: ModelConfig) -> "Head":
        from ...models.heads import CascadedClassifier

        return CascadedClassifier(backbone.get_feature_info(), len(schema.classes), config.dropout)

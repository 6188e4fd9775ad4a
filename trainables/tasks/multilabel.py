"""An image's findings, any number of which it can have."""

import json
from collections.abc import Mapping
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from ...data.common.errors import InputError
from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch, Dataset
from ...data.targets import FINDINGS, TargetSchema
from ..metrics import SampleOutputs
from ..metrics.classes import LABEL_SET_THRESHOLD
from .base import Task
from .columns import Columns, format_label_columns, get_predicted_column, parse_class_columns

if TYPE_CHECKING:
    from torch import Tensor


class MultilabelTask(Task):
    name = "multilabel"
    target = FINDINGS
    annotation_name = "findings"
    default_losses = ("bce",)
    primary_metric = "macro_auc"
    report_metric_names = (
        "macro_auc",
        "macro_ap",
        "macro_recall",
        "macro_specificity",
        "macro_f1",
        "micro_f1",
        "subset_accuracy",
    )
    is_explainable = True

    def supports_dataset(self, dataset: Dataset) -> bool:
        return bool(dataset.findings)

    def validate_dataset(
        self, stage_name: str, dataset: Dataset, splits: Mapping[str, DatasetSplit]
    ) -> None:
        if not dataset.findings:
            labels = "one class for each image" if dataset.classes else "no labels"
            raise InputError(
                f"The {stage_name} stage needs findings, and the data has {labels}. Findings are "
                "a table column with lists such as 'a|b', or several columns of 0 and 1 in "
                "data.columns.label."
            )
        super().validate_dataset(stage_name, dataset, splits)
        if not splits["train"].list_present_classes(self.target):
            raise InputError(
                f"The {stage_name} stage has nothing to learn, as no image of the train split has "
                "a finding."
            )

    def compute_probabilities(self, logits: "Tensor", schema: TargetSchema) -> "Tensor":
        return logits.sigmoid()

    def compute_sample_outputs(
        self, logits: "Tensor", batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        labels = batch.targets[self.target].long().where(batch.valid[self.target][:, None], -1)
        return {"labels": labels, "probabilities": logits.sigmoid()}

    def format_columns(self, outputs: SampleOutputs) -> Columns:
        rows = outputs.labels.tolist()
        labels = [_format_findings(row, outputs.classes) if row[0] >= 0 else "" for row in rows]
        return format_label_columns(self.name, labels, outputs)

    def format_extra_columns(self, outputs: SampleOutputs) -> Columns:
        rows = (outputs.probabilities > LABEL_SET_THRESHOLD).tolist()
        cells = [_format_findings(row, outputs.classes) for row in rows]
        return {get_predicted_column(self.name): cells}

    def parse_columns(self, columns: Mapping[str, np.ndarray]) -> SampleOutputs | None:
        if self.name not in columns:
            return None
        classes, probabilities = parse_class_columns(self.name, columns)
        rows = {cell: _parse_findings(cell, classes) for cell in set(columns[self.name])}
        labels = np.array([rows[cell] for cell in columns[self.name]], np.int64)
        return SampleOutputs({"labels": labels, "probabilities": probabilities}, classes)


def _format_findings(row: list[int], classes: tuple[str, ...]) -> str:
    """A JSON list holds any name, and is not an empty cell for an image without findings."""
    return json.dumps(list(compress(classes, row)), ensure_ascii=False)


def _parse_findings(cell: str, classes: tuple[str, ...]) -> list[int]:
    if not cell:
        return [-1] * len(classes)
    findings = json.loads(cell)
    return [int(name in findings) for name in classes]


MULTILABEL = MultilabelTask()

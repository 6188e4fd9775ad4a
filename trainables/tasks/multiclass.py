"""An image's class, with the binary loss beside its own, as in the SST paper."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...data.schema import Batch
from ...data.targets import LABEL, MASK
from ..metrics import SampleOutputs
from ..metrics.cam_in_mask import CAM_OUTPUT, compute_share_in_mask
from .binary import BINARY
from .classification import CascadedClassificationTask
from .columns import Columns

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.heads import ClassifierLogits, Head


class MulticlassTask(CascadedClassificationTask):
    name = "multiclass"
    target = LABEL
    report_metric_names = (
        "accuracy",
        "macro_precision",
        "macro_recall",
        "macro_specificity",
        "macro_f1",
        "macro_auc",
    )
    extra_hparams_metrics = ("macro_f1",)
    auxiliary_tasks = (BINARY,)
    is_explainable = True

    def select_logits(self, head_output: "ClassifierLogits") -> "Tensor":
        return head_output.classes

    def compute_diagnostics(
        self, head: "Head", features: Sequence["Tensor"], batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        from ...models.gradcam import compute_grad_cam

        outputs = super().compute_diagnostics(head, features, batch)
        if MASK in batch.targets:
            image_size = batch.images.shape[1]
            cams = compute_grad_cam(
                lambda feature_map: self.select_logits(head([feature_map], image_size)),
                features[-1],
                batch.targets[self.target].clamp(min=0),
            )
            shares = compute_share_in_mask(cams, batch.targets[MASK])
            outputs[CAM_OUTPUT] = shares.where(batch.valid[self.target], float("nan"))
        return outputs

    def format_columns(self, outputs: SampleOutputs) -> Columns:
        columns = super().format_columns(outputs)
        if CAM_OUTPUT in outputs.arrays:
            columns[CAM_OUTPUT] = list(outputs.arrays[CAM_OUTPUT])
        return columns

    def parse_columns(self, columns: Mapping[str, np.ndarray]) -> SampleOutputs | None:
        outputs = super().parse_columns(columns)
        if outputs is None or CAM_OUTPUT not in columns:
            return outputs
        shares = columns[CAM_OUTPUT].astype(np.float32)
        return replace(outputs, arrays={**outputs.arrays, CAM_OUTPUT: shares})


MULTICLASS = MulticlassTask()

"""An image's mask: a softmax for classes that exclude each other, or else a sigmoid for each."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...data.common.errors import InputError
from ...data.common.formatting import format_list, format_setting
from ...data.common.hashing import hash_value
from ...data.dataset_split import DatasetSplit
from ...data.schema import Batch, Dataset
from ...data.targets import MASK, TargetSchema, TargetType
from ..metrics import SECONDARY_METRICS, SampleOutputs
from ..metrics.base import PER_CLASS_SUFFIX
from ..metrics.overlap import DICE_NONEMPTY, PRESENT_OUTPUT
from ..model_config import ModelConfig
from ..plugins.loading import import_reference
from ..plugins.references import is_reference
from .base import Task, TaskPrediction
from .columns import Columns

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.backbone import Backbone
    from ...models.heads import Head

EMPTY_OUTPUT = "empty"
"""[N]: 1 where both the predicted and the true mask are empty."""


class SegmentationTask(Task):
    """Its logits are [B, S, S] for one class, and [B, channels, S, S] for several.

    Classes that exclude each other have the background as a further, first channel.
    """

    name = "segmentation"
    target = MASK
    annotation_name = "masks"
    default_losses = ("bce", "dice")
    primary_metric = "iou"
    report_metric_names = ("iou", "dice", "hd95", "nsd")

    def supports_dataset(self, dataset: Dataset) -> bool:
        return any(sample.masks for sample in dataset.samples)

    def validate_dataset(
        self, stage_name: str, dataset: Dataset, splits: Mapping[str, DatasetSplit]
    ) -> None:
        has_foreground = any(sample.mask_classes for sample in dataset.samples)
        if not has_foreground and any(sample.masks for sample in dataset.samples):
            raise InputError(
                f"The {stage_name} stage has nothing to learn, as every mask is empty. If they "
                "are masks of 0 and 1 that were saved as JPEG, save them as PNG."
            )
        _validate_inferred_classes(stage_name, dataset)
        super().validate_dataset(stage_name, dataset, splits)

    def get_head_name(self, schema: TargetSchema) -> str:
        if classes := self.get_classes(schema):
            return f"decoder_{hash_value([classes, schema.mask_coding.is_exclusive])[:8]}"
        return "decoder"

    def build_head(self, backbone: "Backbone", schema: TargetSchema, config: ModelConfig) -> "Head":
        from ...models.decoders import create_decoder

        decoder = config.decoder
        if decoder and is_reference(decoder):
            decoder = import_reference(decoder)
        return create_decoder(decoder, backbone, count_mask_channels(schema))

    def select_logits(self, head_output: "Tensor") -> "Tensor":
        return super().select_logits(head_output).squeeze(1)

    def render_masks(self, logits: "Tensor", batch: "Batch[Tensor]") -> tuple["Tensor", "Tensor"]:
        """Return the true and the predicted masks, as [B, classes, S, S] bool."""
        import torch

        true = batch.targets[self.target]
        if true.dtype == torch.bool:
            shape = (len(true), -1, *true.shape[-2:])
            # Counting pixels is slow in the channels-last layout that logits may have.
            return true.reshape(shape), (logits > 0).contiguous().reshape(shape)
        class_indices = torch.arange(1, logits.shape[1], device=true.device)[:, None, None]
        # On a CPU, `max` is many times faster than `argmax` along an outer dimension.
        predicted = logits.max(1, keepdim=True).indices
        return true[:, None] == class_indices, predicted == class_indices

    def compute_sample_outputs(
        self, logits: "Tensor", batch: "Batch[Tensor]"
    ) -> dict[str, "Tensor"]:
        true, predicted = self.render_masks(logits, batch)
        is_true = true.any((2, 3))
        is_present = is_true | predicted.any((2, 3))
        outputs = {}
        for name, metric in self.metrics.items():
            if metric.compute_per_sample:
                is_averaged = is_true if metric is DICE_NONEMPTY else is_present
                scores = metric.compute_per_sample(predicted, true)
                outputs |= average_class_scores(name, scores, is_averaged)
        outputs[EMPTY_OUTPUT] = (~is_present.any(1)).float()
        # The table has the images' scores before those of each class.
        outputs = dict(sorted(outputs.items(), key=lambda item: item[1].ndim))
        if true.shape[1] > 1:
            outputs[PRESENT_OUTPUT] = is_true.float()
        valid = batch.valid[self.target]
        return {
            name: values.where(valid if values.ndim == 1 else valid[:, None], float("nan"))
            for name, values in outputs.items()
        }

    def compute_probabilities(self, logits: "Tensor", schema: TargetSchema) -> "Tensor":
        return logits.softmax(1) if schema.mask_coding.is_exclusive else logits.sigmoid()

    def export_prediction(self, probabilities: np.ndarray, schema: TargetSchema) -> TaskPrediction:
        return probabilities

    def format_columns(self, outputs: SampleOutputs) -> Columns:
        return super().format_columns(_select_outputs(outputs, is_secondary=False))

    def format_extra_columns(self, outputs: SampleOutputs) -> Columns:
        return super().format_columns(_select_outputs(outputs, is_secondary=True))


def average_class_scores(name: str, scores: "Tensor", is_present: "Tensor") -> dict[str, "Tensor"]:
    """Return the outputs of the metric `name`, from its [B, classes] `scores`.

    An image's score is the mean over the classes that `is_present` marks, or over all if it marks
    none. An absent class has the best score, which would inflate a mean over all classes.
    """
    is_scored = is_present | ~is_present.any(1, keepdim=True)
    outputs = {name: scores.where(is_scored, 0).sum(1) / is_scored.sum(1)}
    if scores.shape[1] > 1:
        outputs[name + PER_CLASS_SUFFIX] = scores
    return outputs


def _select_outputs(outputs: SampleOutputs, is_secondary: bool) -> SampleOutputs:
    secondary_names = SECONDARY_METRICS[TargetType.MASK]
    arrays = {
        name: values
        for name, values in outputs.arrays.items()
        if (name.removesuffix(PER_CLASS_SUFFIX) in secondary_names) == is_secondary
    }
    return SampleOutputs(arrays, outputs.classes)


def count_mask_channels(schema: TargetSchema) -> int:
    """Return the number of a decoder's output channels."""
    coding = schema.mask_coding
    return len(coding.classes) + 1 if coding.is_exclusive else len(coding.classes)


def _validate_inferred_classes(stage_name: str, dataset: Dataset) -> None:
    """Values that never meet in a mask may be one class that two tools saved differently."""
    names = dataset.mask_coding.class_names
    if len(names) == 1 or dataset.has_named_mask_classes:
        return
    if all(len(sample.mask_classes) <= 1 for sample in dataset.samples):
        raise InputError(
            f"The {stage_name} stage cannot tell whether the mask values {format_list(names)} are "
            "one class or several, as no mask has two of them. Set "
            f"{format_setting('mask_classes', {'foreground': 'any'})} for one, or "
            f"{format_setting('mask_classes', {name: [name] for name in names})} for several."
        )


SEGMENTATION = SegmentationTask()

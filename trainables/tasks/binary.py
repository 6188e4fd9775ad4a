"""Whether an image's class is one of `data.positive`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...data.targets import BINARY_CLASSES, BINARY_LABEL, TargetSchema
from .classification import CascadedClassificationTask

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.heads import ClassifierLogits


class BinaryTask(CascadedClassificationTask):
    name = "binary"
    target = BINARY_LABEL
    annotation_name = "positive classes"
    required_setting = "data.positive"
    report_metric_names = ("accuracy", "sensitivity", "specificity", "macro_auc")

    def is_available(self, positive: Sequence[str]) -> bool:
        return bool(positive)

    def list_weighted_classes(self, schema: TargetSchema) -> tuple[str, ...]:
        """A data class that is called `positive` or `negative` takes that key for itself."""
        taken_names = {name.casefold() for name in schema.classes}
        return tuple(name for name in BINARY_CLASSES if name not in taken_names)

    def select_logits(self, head_output: "ClassifierLogits") -> "Tensor":
        return head_output.binary


BINARY = BinaryTask()

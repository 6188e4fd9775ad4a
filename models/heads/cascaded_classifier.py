"""The classification head of the SST paper."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..backbone import FeatureInfo
from .base import Head


class ClassifierLogits(NamedTuple):
    """The [B, class_count] logits, and the [B, 2] logits that are computed from them."""

    classes: Tensor
    binary: Tensor


class CascadedClassifier(Head):
    """Maps mean-pooled features to class logits, and those to two binary logits."""

    def __init__(
        self, feature_info: Sequence[FeatureInfo], class_count: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.multiclass = nn.Linear(feature_info[-1].channels, class_count)
        self.binary = nn.Linear(class_count, 2)

    def forward(self, features: Sequence[Tensor], image_size: int) -> ClassifierLogits:
        feature_map = features[-1]
        # Half-precision logits would tie in ROC curves, and fp32 costs nothing at this size.
        with torch.autocast(feature_map.device.type, enabled=False):
            class_logits = self.multiclass(self.dropout(feature_map.float().mean((2, 3))))
            return ClassifierLogits(class_logits, self.binary(class_logits))

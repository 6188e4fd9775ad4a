"""A linear head on mean-pooled features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..backbone import FeatureInfo
from .base import Head


class LinearHead(Head):
    """Maps the mean of the last feature map to fp32 [B, output_count] logits."""

    def __init__(
        self, feature_info: Sequence[FeatureInfo], output_count: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(feature_info[-1].channels, output_count)

    def forward(self, features: Sequence[Tensor], image_size: int) -> Tensor:
        feature_map = features[-1]
        # Half precision would tie logits in ROC curves, and round a regression's output.
        with torch.autocast(feature_map.device.type, enabled=False):
            return self.linear(self.dropout(feature_map.float().mean((2, 3))))

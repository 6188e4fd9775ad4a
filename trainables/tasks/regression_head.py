"""A head that predicts standardised values, so that training does not depend on their scale."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...models.heads import Head


class StandardizedValues(NamedTuple):
    """[B] predictions in standard deviations from the training mean, and those two moments."""

    values: Tensor
    mean: Tensor
    std: Tensor


class RegressionHead(Head):
    """Wraps a `regressor` that returns [B] or [B, 1]. The moments are saved with its weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, regressor: Head, mean: float, std: float) -> None:
        super().__init__()
        if not isinstance(regressor, Head):
            raise TypeError(f"build_regressor must return a Head, not {type(regressor).__name__}")
        self.needs_all_levels = regressor.needs_all_levels
        self.regressor = regressor
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32))

    def forward(self, features: Sequence[Tensor], image_size: int) -> StandardizedValues:
        values = self.regressor(features, image_size).float()
        if values.ndim == 2:
            values = values.squeeze(1)
        return StandardizedValues(values, self.mean, self.std)

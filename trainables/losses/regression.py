"""Errors of [B] predicted values."""

from torch import Tensor
from torch.nn import functional


def compute_l1_loss(values: Tensor, targets: Tensor) -> Tensor:
    return functional.l1_loss(values, targets, reduction="none")


def compute_mse_loss(values: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(values, targets, reduction="none")

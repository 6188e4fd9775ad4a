"""The reduction of a loss to one value for each sample."""

from torch import Tensor


def average_per_sample(losses: Tensor) -> Tensor:
    """Return the [B] means of [B, ...] `losses`."""
    return losses.mean(tuple(range(1, losses.ndim))) if losses.ndim > 1 else losses

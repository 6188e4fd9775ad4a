"""Cross-entropy: of a softmax for int64 targets, and of a sigmoid for bool targets."""

import torch
from torch import Tensor
from torch.nn import functional

from .reduction import average_per_sample


def compute_cross_entropy_loss(
    logits: Tensor, targets: Tensor, label_smoothing: float = 0.0
) -> Tensor:
    """Return each sample's mean over its pixels or findings.

    `label_smoothing` mixes the targets with the uniform distribution, which is 0.5 for a sigmoid.
    """
    logits = logits.float()
    if targets.dtype == torch.bool:
        targets = targets.float()
        if label_smoothing:
            targets = targets * (1 - label_smoothing) + label_smoothing / 2
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    else:
        losses = functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=label_smoothing
        )
    return average_per_sample(losses)

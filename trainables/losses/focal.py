"""The focal loss of Lin et al. (2017), without its class weight alpha."""

import torch
from torch import Tensor
from torch.nn import functional

from .reduction import average_per_sample

_MIN_ERROR = 1e-12


def compute_focal_loss(
    logits: Tensor, targets: Tensor, focal_gamma: float, label_smoothing: float = 0.0
) -> Tensor:
    """Return the cross-entropy with each class's term scaled by `(1 - p) ** focal_gamma`.

    At a `focal_gamma` of 0 it equals `compute_cross_entropy_loss`, also with `label_smoothing`.
    """
    logits = logits.float()
    if targets.dtype == torch.bool:
        true_logits = logits.where(targets, -logits)
        losses = _compute_terms(functional.logsigmoid(true_logits), focal_gamma)
        if label_smoothing:
            opposite_losses = _compute_terms(functional.logsigmoid(-true_logits), focal_gamma)
            losses = losses.lerp(opposite_losses, label_smoothing / 2)
    else:
        log_probabilities = logits.log_softmax(1)
        losses = _compute_terms(log_probabilities.gather(1, targets[:, None])[:, 0], focal_gamma)
        if label_smoothing:
            uniform_losses = _compute_terms(log_probabilities, focal_gamma).mean(1)
            losses = losses.lerp(uniform_losses, label_smoothing)
    return average_per_sample(losses)


def _compute_terms(log_probabilities: Tensor, gamma: float) -> Tensor:
    # For gamma < 1, the power's gradient is infinite at an error of 0.
    errors = (-log_probabilities.expm1()).clamp(min=_MIN_ERROR)
    return -log_probabilities * errors**gamma

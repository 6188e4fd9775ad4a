"""Grad-CAM on the backbone's last feature map (equations 11 and 12 of the SST paper)."""

from collections.abc import Callable

import torch
from torch import Tensor


def compute_grad_cam(
    compute_logits: Callable[[Tensor], Tensor], feature_map: Tensor, target_classes: Tensor
) -> Tensor:
    """Return unnormalised [B, H, W] activation maps for the [B] `target_classes`.

    `compute_logits` maps the [B, C, H, W] `feature_map` to [B, classes] logits.
    """
    with torch.enable_grad():
        feature_map = feature_map.detach().float().requires_grad_()
        target_logits = compute_logits(feature_map).gather(1, target_classes[:, None])
        (gradients,) = torch.autograd.grad(target_logits.sum(), feature_map)
    channel_weights = gradients.mean((2, 3), keepdim=True)
    return (channel_weights * feature_map.detach()).sum(1).relu()

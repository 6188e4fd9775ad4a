"""Grad-CAM over a whole image, smoothed by averaging ten crops."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...data.decoding.images import CROP_MARGIN, resize_image
from ...models.gradcam import compute_grad_cam
from ...models.multitask import MultiTaskModel
from ...trainables.tasks import Task

_CROP_COUNT = 10


@torch.no_grad()
def compute_smoothed_cam(
    model: MultiTaskModel,
    task: Task,
    head_name: str,
    image: np.ndarray,
    image_size: int,
    target_class: int,
) -> np.ndarray:
    """Return a map in [0, 1] of side `CROP_MARGIN * image_size`, for `task`'s `target_class`.

    `image` is [H, W, 3 or more] uint8. Each pixel gets the mean of the crops that cover it.
    """
    frame_size = round(image_size * CROP_MARGIN)
    frame = torch.from_numpy(resize_image(image, frame_size, frame_size))[..., :3]
    windows = _list_crop_windows(frame_size, image_size)
    device = model.backbone.mean.device
    crops = torch.stack([frame[window] for window in windows]).to(device)
    *finer_maps, last_map = model.backbone(crops, model.needs_all_levels([head_name]))

    def compute_logits(feature_map: Tensor) -> Tensor:
        return task.select_logits(model.heads[head_name]([*finer_maps, feature_map], image_size))

    target_classes = torch.full([_CROP_COUNT], target_class, device=device)
    cams = compute_grad_cam(compute_logits, last_map, target_classes)
    cams = functional.interpolate(cams[:, None], (image_size, image_size), mode="bilinear")
    total = torch.zeros(frame_size, frame_size)
    coverage = torch.zeros(frame_size, frame_size)
    for window, cam in zip(windows, cams[:, 0].cpu(), strict=True):
        total[window] += cam
        coverage[window] += 1
    mean = total / coverage
    return (mean / mean.max().clamp(min=1e-20)).numpy()


def _list_crop_windows(frame_size: int, crop_size: int) -> list[tuple[slice, slice]]:
    """Return the four corner crops, which together cover every pixel, and seeded random ones."""
    max_offset = frame_size - crop_size
    offsets = [(y, x) for y in (0, max_offset) for x in (0, max_offset)]
    random_count = _CROP_COUNT - len(offsets)
    offsets += np.random.default_rng(0).integers(0, max_offset + 1, (random_count, 2)).tolist()
    return [(slice(y, y + crop_size), slice(x, x + crop_size)) for y, x in offsets]

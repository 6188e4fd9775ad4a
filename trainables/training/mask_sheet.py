"""A picture of true and predicted masks, for TensorBoard."""

import colorsys

import numpy as np

from ..evaluation.predictions import MaskPreview

_COLORS = (
    (0, 200, 255),
    (255, 130, 0),
    (255, 0, 220),
    (60, 255, 60),
    (255, 255, 0),
    (255, 40, 40),
    (130, 90, 255),
    (255, 255, 255),
)
_OPACITY = 0.55


def render_mask_sheet(preview: MaskPreview, includes_images: bool) -> np.ndarray:
    """Return RGB pixels: a row of true and one of predicted masks, on black or over the images."""
    background = preview.images.astype(np.float32)
    if not includes_images:
        background = np.zeros_like(background)
    rows = [background] if includes_images else []
    for masks in (preview.true_masks, preview.predicted_masks):
        rows.append(np.stack(list(map(_draw_masks, background, masks))))
    rows = [np.pad(row, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255) for row in rows]
    return np.concatenate([np.concatenate(list(row), 1) for row in rows]).astype(np.uint8)


def _draw_masks(image: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Blend [K, S, S] `masks` into `image`, the largest first so that nested ones stay visible."""
    colors = _get_class_colors(len(masks))
    pixels = image.copy()
    for index in np.argsort(-masks.sum((1, 2)), kind="stable"):
        mask = masks[index]
        pixels[mask] = image[mask] + (colors[index] - image[mask]) * _OPACITY
    return pixels


def _get_class_colors(class_count: int) -> np.ndarray:
    if class_count <= len(_COLORS):
        return np.array(_COLORS)
    hues = np.arange(class_count) / class_count
    return 255 * np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues])

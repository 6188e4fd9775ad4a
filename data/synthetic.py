"""Lesion-like images with masks, lesion IDs and learnable classes, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from .common.table_io import write_table

# Name: share of the lesions, color, outline irregularity, mottling.
_CLASSES = {
    "nevus": (0.45, (140, 95, 65), 0.05, 6),
    "melanoma": (0.22, (85, 65, 70), 0.22, 26),
    "carcinoma": (0.18, (185, 110, 115), 0.12, 14),
    "keratosis": (0.15, (165, 135, 80), 0.12, 22),
}


def generate_lesions(directory: Path, lesion_count: int = 400, seed: int = 0) -> Path:
    """Write `images/`, `masks/` and `labels.csv`. Some lesions are photographed twice."""
    for part in ("images", "masks"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    shares = np.cumsum([share for share, *_ in _CLASSES.values()])
    rows = []
    for lesion in range(lesion_count):
        label = list(_CLASSES)[np.searchsorted(shares, (lesion + 0.5) / lesion_count)]
        for view in range(1 + (lesion % 4 == 0)):
            name = f"lesion{lesion:05}_{view}.png"
            image, mask = _draw_lesion(
                label, *(np.random.default_rng([seed, lesion, n]) for n in (0, 1 + view))
            )
            Image.fromarray(image).save(directory / "images" / name)
            Image.fromarray(mask).save(directory / "masks" / name)
            rows.append((f"images/{name}", f"masks/{name}", label, f"lesion{lesion:05}"))
    write_table(directory / "labels.csv", ("image", "mask", "label", "lesion_id"), rows)
    return directory


def _draw_lesion(
    label: str, lesion: np.random.Generator, view: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    _, color, irregularity, mottling = _CLASSES[label]
    height, width = 72, 96
    y, x = np.mgrid[:height, :width] - view.normal((height / 2, width / 2), 4)[:, None, None]
    angle = np.arctan2(y, x) + view.uniform(0, 2 * np.pi)
    waves = sum(lesion.normal() * np.cos(k * angle + lesion.uniform(0, 7)) for k in range(2, 7))
    radius = lesion.uniform(15, 27) * np.maximum(1 + irregularity * waves / 2, 0.4)
    inside = np.hypot(x, y) < radius
    blotches = cv2.resize(lesion.normal(0, mottling, (9, 12)), (width, height))
    pigment = np.add(color, lesion.normal(0, 13, 3)) + blotches[..., None]
    skin = np.add((222, 180, 160), lesion.normal(0, 8, 3))
    blend = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), 1.5)[..., None]
    image = (blend * pigment + (1 - blend) * skin) * view.uniform(0.9, 1.08)
    image += view.normal(0, 4, image.shape)
    return image.clip(0, 255).astype(np.uint8), inside.astype(np.uint8) * 255

"""Small learnable data sets of coloured shapes, with several mask classes, findings or a number.

Each has `images/`, `masks/` and `labels.csv`, with a patient for each image and the column
`area`: the foreground's percentage of the image, empty for every tenth image.
"""

import cv2
import numpy as np
from PIL import Image

from stagesweep.data import write_table

EXCLUSIVE_CLASSES = {"red": [1], "green": [2], "blue": [3]}
NESTED_CLASSES = {"disc": [1, 2], "cup": [2]}
SHAPE_FINDINGS = ("blue", "green", "red")

_SIZE = 48
_COLORS = np.array([(70, 70, 70), (210, 60, 60), (60, 200, 70), (70, 80, 220)])


def generate_exclusive_classes(directory, image_count=60):
    """Write two of three touching discs, with `EXCLUSIVE_CLASSES`. The label is the absent one."""

    def draw_sample(index, rng):
        absent = index % 3 + 1
        values = [value for value in (1, 2, 3) if value != absent]
        return _draw_discs(values, rng), f"no {list(EXCLUSIVE_CLASSES)[absent - 1]}"

    return _write_dataset(directory, image_count, draw_sample)


def generate_nested_regions(directory, image_count=60):
    """Write a cup within a disc, with `NESTED_CLASSES`. The label is the cup's relative size."""

    def draw_sample(index, rng):
        label, ratio = (("small", 0.4), ("large", 0.75))[index % 2]
        mask = np.zeros((_SIZE, _SIZE), np.uint8)
        center, radius = rng.integers(20, 28, 2).tolist(), int(rng.integers(10, 19))
        cv2.circle(mask, center, radius, 1, cv2.FILLED)
        return cv2.circle(mask, center, round(radius * ratio), 2, cv2.FILLED), label

    return _write_dataset(directory, image_count, draw_sample)


def generate_findings(directory, image_count=64, has_masks=False):
    """Write each combination of `SHAPE_FINDINGS`, as in `green|red`. Masks have one class."""

    def draw_sample(index, rng):
        values = [value for value in (1, 2, 3) if index >> (value - 1) & 1]
        names = [list(EXCLUSIVE_CLASSES)[value - 1] for value in values]
        return _draw_discs(values, rng), "|".join(names) or "No Finding"

    return _write_dataset(directory, image_count, draw_sample, has_masks, is_binary=True)


def generate_numeric_column(directory, image_count=60):
    """Write one disc, whose `area` is the target. It has a one-class mask and a colour label."""

    def draw_sample(index, rng):
        value = index % 2 + 1
        mask = np.zeros((_SIZE, _SIZE), np.uint8)
        center, radius = rng.integers(22, 26, 2).tolist(), int(rng.integers(6, 21))
        label = list(EXCLUSIVE_CLASSES)[value - 1]
        return cv2.circle(mask, center, radius, value, cv2.FILLED), label

    return _write_dataset(directory, image_count, draw_sample, is_binary=True)


def _draw_discs(values, rng):
    mask = np.zeros((_SIZE, _SIZE), np.uint8)
    phase = rng.uniform(0, 2 * np.pi)
    for value in values:
        angle = phase + value * 2 * np.pi / 3
        center = [round(_SIZE / 2 + 11 * offset) for offset in (np.cos(angle), np.sin(angle))]
        cv2.circle(mask, center, int(rng.integers(9, 12)), value, cv2.FILLED)
    return mask


def _write_dataset(directory, image_count, draw_sample, has_masks=True, is_binary=False):
    for part in ("images", "masks") if has_masks else ("images",):
        (directory / part).mkdir(parents=True)
    rows = []
    for index in range(image_count):
        rng = np.random.default_rng(index)
        mask, label = draw_sample(index, rng)
        # The texture keeps images with similar shapes from being joined as near duplicates.
        texture = cv2.resize(rng.normal(0, 22, (24, 24)), (_SIZE, _SIZE))[..., None]
        image = (_COLORS[mask] + texture).clip(0, 255).astype(np.uint8)
        name = f"{index:04}.png"
        Image.fromarray(image).save(directory / "images" / name)
        if has_masks:
            stored = (mask > 0) * np.uint8(255) if is_binary else mask
            Image.fromarray(stored).save(directory / "masks" / name)
        area = "" if index % 10 == 9 else round(100 * float((mask > 0).mean()), 2)
        rows.append((f"images/{name}", label, f"patient{index:04}", area))
    write_table(directory / "labels.csv", ("image", "label", "patient_id", "area"), rows)
    return directory

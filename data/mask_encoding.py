"""Writing of predicted masks in the values or colours that the data stores."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from .decoding.masks import COLOR_FLAG, decode_color
from .schema import MaskCoding


def encode_mask(planes: np.ndarray, coding: MaskCoding) -> Image.Image:
    """Return an image for PNG that `coding` reads as `planes`, which are [classes, H, W] bool.

    A pixel in a combination of classes that no stored value stands for, such as a cup outside
    its disc, gets the value that differs in the fewest classes, and of those the one in the most.
    A single class without stored values is 0 and 255. Raises `ValueError` if
    `coding.has_separate_masks`.
    """
    if coding.has_separate_masks:
        raise ValueError(f"No single image can hold the mask classes {coding.class_names}.")
    if not coding.stored_values:
        return Image.fromarray(planes[0].astype(np.uint8) * 255)
    values = coding.stored_values
    choices = _find_closest_values(planes, coding)
    if coding.palette:
        return _build_palette_image(choices, coding)
    if max(values) >= COLOR_FLAG:
        return Image.fromarray(np.array([decode_color(v) for v in values], np.uint8)[choices])
    return Image.fromarray(np.array(values, np.uint8 if max(values) < 256 else np.uint16)[choices])


def snap_to_stored_values(masks: Iterable[np.ndarray], coding: MaskCoding) -> Iterable[np.ndarray]:
    """Return each class's [H, W] bool mask as it is read from the image of `encode_mask`."""
    if not coding.stored_values or coding.is_exclusive or len(coding.classes) == 1:
        return masks
    planes = np.array(list(masks))
    combinations = [coding.find_classes([value]) for value in coding.stored_values]
    memberships = np.array([[name in each for name in coding.class_names] for each in combinations])
    # Few pixels need the costly search.
    pixels = planes.reshape(len(planes), -1)
    is_unmatched = np.ones(pixels.shape[1], bool)
    for row in memberships:
        is_unmatched &= (pixels ^ row[:, None]).any(axis=0)
    indices = np.flatnonzero(is_unmatched)
    if len(indices):
        pixels[:, indices] = memberships[_find_closest_values(pixels[:, indices], coding)].T
    return planes


def _find_closest_values(planes: np.ndarray, coding: MaskCoding) -> np.ndarray:
    """Return [H, W] indices into `coding.stored_values`."""
    names = coding.class_names
    choices = np.zeros(planes.shape[1:], np.intp)
    best_scores = np.full(planes.shape[1:], -np.inf, np.float32)
    for index, value in enumerate(coding.stored_values):
        members = planes[[names.index(name) for name in coding.find_classes([value])]]
        # Matches less mismatches rank as the Hamming distance does; the fraction breaks ties.
        penalty = len(members) * (1 - 1 / (len(names) + 1))
        scores = 2 * members.sum(axis=0, dtype=np.float32) - penalty
        choices[scores > best_scores] = index
        np.maximum(best_scores, scores, out=best_scores)
    return choices


def _build_palette_image(choices: np.ndarray, coding: MaskCoding) -> Image.Image:
    colors = np.zeros((256, 3), np.uint8)
    colors[list(coding.palette)] = [decode_color(value) for value in coding.stored_values]
    image = Image.fromarray(np.array(coding.palette, np.uint8)[choices])
    image.putpalette(colors.tobytes())
    return image

"""Whether a table's run lengths count down columns or along rows, which tables do not state."""

import json
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from ..common.errors import FileError
from ..decoding.encoded_masks import decode_mask
from ..decoding.images import read_image_file
from ..schema import MaskSource, Sample

_SAMPLED_IMAGES = 12


def set_run_length_order(samples: Sequence[Sample], order: str | None) -> list[Sample]:
    """Rewrite the samples' run-length masks in `order`, or in the order that fits the images."""
    if (order or _infer_order(samples)) == "column":
        return list(samples)
    return [s._replace(masks=tuple(_replace_order(m, "row") for m in s.masks)) for s in samples]


def _has_runs(mask: MaskSource) -> bool:
    return mask.encoding.startswith('{"runs"')


def _replace_order(mask: MaskSource, order: str) -> MaskSource:
    if not _has_runs(mask):
        return mask
    return mask._replace(encoding=json.dumps(json.loads(mask.encoding) | {"order": order}))


def _infer_order(samples: Sequence[Sample]) -> str:
    """In the wrong order, a mask breaks into stripes or, on a square image, is transposed."""
    pairs = [(s, m) for s in samples for m in s.masks if s.path and m.value and _has_runs(m)]
    statistics = []
    for sample, mask in pairs[:: len(pairs) // _SAMPLED_IMAGES + 1]:
        with suppress(FileError):  # it is reported when the data set is probed or decoded
            statistics.append(_measure_outlines(sample, mask))
    if not statistics:
        return "column"
    (column_length, column_gradient), (row_length, row_gradient) = np.array(statistics).mean(0)
    if min(column_length, row_length) < 0.7 * max(column_length, row_length):
        return "row" if row_length < column_length else "column"
    return "row" if row_gradient > 1.3 * column_gradient else "column"


def _measure_outlines(sample: Sample, mask: MaskSource) -> list[tuple[float, float]]:
    """For each order, return the outline's length and the image's relative gradient on it."""
    image = read_image_file(sample.path)
    pixels = np.nan_to_num(np.atleast_3d(image.frames[0]).mean(axis=2, dtype=np.float32))
    kernel = np.ones((3, 3), np.uint8)
    gradient = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, kernel)
    statistics = []
    for order in ("column", "row"):
        region = decode_mask(_replace_order(mask, order), sample.image, image.size)
        outline = cv2.morphologyEx(region.astype(np.uint8), cv2.MORPH_GRADIENT, kernel) > 0
        length = max(int(outline.sum()), 1)
        statistics.append((length, gradient[outline].sum() / length / (gradient.mean() + 1e-9)))
    return statistics

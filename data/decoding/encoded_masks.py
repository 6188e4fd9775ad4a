"""Masks that a table or a COCO file holds as run lengths or polygons."""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common.errors import FileError
from ..schema import MaskSource
from .image_file import validate_size


def encode_runs(runs: str, is_relative: bool, order: str) -> str:
    """Return the `MaskSource.encoding` of `start length ...` pairs.

    Absolute starts count from 1. Relative ones count from the end of the previous run.
    """
    return json.dumps({"runs": runs, "is_relative": is_relative, "order": order})


def encode_coco(segmentations: Sequence[Any], width: int, height: int) -> str:
    """Return the `MaskSource.encoding` of the union of COCO `segmentation` values."""
    return json.dumps({"segmentations": segmentations, "size": [width, height]})


def decode_mask(source: MaskSource, image_name: str, image_size: tuple[int, int]) -> np.ndarray:
    """Return [H, W] bool. Raises `FileError` if the encoding does not fit the image."""
    fields = json.loads(source.encoding)
    try:
        if "runs" in fields:
            return _decode_runs(*image_size, **fields)
        return _decode_coco(source.path, fields["segmentations"], *fields["size"])
    except Exception as error:  # pycocotools raises plain Exception
        raise FileError(image_name, f"invalid mask in {source.path}", str(error)) from error


def _decode_runs(width: int, height: int, runs: str, is_relative: bool, order: str) -> np.ndarray:
    starts, lengths = np.array(runs.split(), np.int64).reshape(-1, 2).T
    starts = np.cumsum(starts + lengths) - lengths if is_relative else (starts - 1).clip(0)
    if len(starts) and (starts + lengths).max() > width * height:
        raise ValueError(f"a run ends past the {width}x{height} image")
    changes = np.zeros(width * height + 1, np.int8)
    np.add.at(changes, starts, 1)
    np.add.at(changes, starts + lengths, -1)
    mask = np.cumsum(changes[:-1], dtype=np.int8) > 0
    return mask.reshape((height, width), order="F" if order == "column" else "C")


def _decode_coco(path: str, segmentations: Sequence[Any], width: int, height: int) -> np.ndarray:
    from pycocotools import mask as coco_mask

    validate_size(path, width, height)
    encodings: list[Any] = []
    for segmentation in segmentations:
        if isinstance(segmentation, list):
            # pycocotools would take four coordinates for a bounding box.
            polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
            encodings += coco_mask.frPyObjects(polygons, height, width) if polygons else []
        elif segmentation["size"] != [height, width]:
            raise ValueError(f"its size is {segmentation['size']}, not {[height, width]}")
        elif isinstance(segmentation["counts"], list):
            encodings.append(coco_mask.frPyObjects(segmentation, height, width))
        else:
            encodings.append(segmentation)
    if not encodings:
        return np.zeros((height, width), bool)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return coco_mask.decode(coco_mask.merge(encodings)).astype(bool)

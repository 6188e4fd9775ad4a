"""A split's true masks at each image's own resolution, decoded once and cached compressed."""

import base64
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, Self

import cv2
import numpy as np
from filelock import FileLock

from .cache import DECODER_VERSION, validate_file_digests
from .common.errors import FileError, InputError, summarize_file_errors
from .common.hashing import hash_value
from .common.parallel import map_files
from .dataset_split import DatasetSplit
from .decoding.images import select_chunk_size
from .decoding.samples import decode_native_masks
from .schema import MaskCoding, Sample

type PackedMask = tuple[int, int, int, int, str]
"""A `CroppedMask` for JSON: its top, left, height and width, and its compressed bits."""


class CroppedMask(NamedTuple):
    """A mask's bounding box, and its position in the image."""

    top: int
    left: int
    pixels: np.ndarray
    """[height, width] uint8 of 0 and 1. It has no elements if the mask is empty."""

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        """Crop an [H, W] bool `mask`. The result is a copy, so `mask` can be freed."""
        pixels = mask.view(np.uint8)
        left, top, width, height = cv2.boundingRect(pixels)
        return cls(top, left, pixels[top : top + height, left : left + width].copy())

    @classmethod
    def from_packed(cls, packed: PackedMask) -> Self:
        top, left, height, width, text = packed
        bits = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
        pixels = np.unpackbits(bits.reshape(height, (width + 7) // 8), axis=1, count=width)
        return cls(top, left, pixels)

    def pack_pixels(self) -> PackedMask:
        # Whole bytes for each row make neighbouring rows alike, which compresses well.
        bits = zlib.compress(np.packbits(self.pixels, axis=1).tobytes())
        height, width = self.pixels.shape
        return self.top, self.left, height, width, base64.b64encode(bits).decode()


def load_native_masks(split: DatasetSplit) -> list[list[PackedMask]]:
    """Return each sample's mask of each class, from the cache, which it fills if need be.

    A sample without an annotation has empty masks. Raises `InputError` for a file that changed
    or cannot be decoded.
    """
    contents = [(s.image_digest, s.mask_digest, s.frame, s.size) for s in split.samples]
    name = f"masks-{hash_value([DECODER_VERSION, split.mask_coding.hash_inputs, contents])}.json"
    directory = split.cache.directory
    if masks := directory.read_entry(name):
        return masks
    lock_path = directory.get_path("masks.lock")
    with directory.translate_errors(lock_path.parent), FileLock(lock_path):
        # Another worker may have written the entry while this one waited.
        masks = directory.read_entry(name)
        if not masks:
            masks = _decode_split(split)
            directory.write_entry(name, masks)
    return masks


def _decode_split(split: DatasetSplit) -> list[list[PackedMask]]:
    files = [list(samples) for _, samples in groupby(split.samples, lambda s: s.path)]
    chunk_size = select_chunk_size(samples[0].path for samples in files)
    decode_file = partial(_decode_file, coding=split.mask_coding)
    masks, errors = [], []
    for result in map_files(decode_file, files, "Decoding masks", chunk_size):
        if isinstance(result, FileError):
            errors.append(result)
        else:
            masks += result
    if errors:
        raise InputError("\n".join(summarize_file_errors(errors)))
    return masks


def _decode_file(samples: Sequence[Sample], coding: MaskCoding) -> list[list[PackedMask]]:
    validate_file_digests(samples)
    return [
        [CroppedMask.from_mask(mask).pack_pixels() for mask in masks]
        for masks in decode_native_masks(samples, coding)
    ]

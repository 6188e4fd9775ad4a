"""Evaluation batches that stay on the device between epochs and stages."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...data.loader import iterate_evaluation_batches, select_mask_format
from ...data.schema import Batch
from .resident_store import ResidentStore

_BYTE_LIMIT = 2 << 30


@dataclass(frozen=True, eq=False)
class _ResidentBatches:
    batches: list[Batch[Tensor]]


_store = ResidentStore[_ResidentBatches](lambda _: _BYTE_LIMIT)


def load_resident_batches(
    split: DatasetSplit,
    batch_size: int,
    center_crop: bool,
    device: torch.device,
    thread_count: int,
) -> list[Batch[Tensor]] | None:
    """Return `iterate_evaluation_batches` on `device`, or `None` if the batches do not fit.

    All callers in the process share the result, and so must not modify it.
    """

    def upload_batches() -> _ResidentBatches:
        batches = iterate_evaluation_batches(
            split, batch_size, thread_count, torch.from_numpy, center_crop
        )
        return _ResidentBatches([batch.map_arrays(lambda t: t.to(device)) for batch in batches])

    # A split's ID does not always cover its mask classes.
    key = (split.id, split.cache.name, split.mask_coding, batch_size, center_crop)
    resident = _store.load_value(key, _count_pixel_bytes(split), device, upload_batches)
    return None if resident is None else resident.batches


def release_resident_batches() -> None:
    _store.release_values()


def _count_pixel_bytes(split: DatasetSplit) -> int:
    size = split.cache.image_size
    sample_byte_count = size * size * 3
    if split.has_mask.any():
        mask_shape, mask_dtype, _ = select_mask_format(split.mask_coding, size)
        sample_byte_count += math.prod(mask_shape) * np.dtype(mask_dtype).itemsize
    return len(split) * sample_byte_count

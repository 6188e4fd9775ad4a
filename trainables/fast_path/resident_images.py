"""An image cache on the device, from which training batches are built without the loader."""

from collections.abc import Callable, Iterator, Mapping
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.cache import ImageCache
from ...data.common.parallel import prefetch_map
from ...data.dataset_split import DatasetSplit
from ...data.loader import create_annotation_reader, draw_training_samples
from ...data.schema import Batch
from ...data.targets import MASK
from ...data.transforms import (
    AffineAugmentation,
    ResizeAugmentation,
    TransformList,
    make_augmentation,
)
from .resident_batches import release_resident_batches
from .resident_masks import MaskDecoder, count_layers, encode_layers
from .resident_store import ResidentStore
from .warp import CHANNELS_PER_WORD, compute_source_coordinates, sample_words

_CHUNK_WORD_COUNT = 8 << 20
_UPLOAD_THREAD_COUNT = 4
_MAX_TOTAL_MEMORY_SHARE = 1 / 3
_HOST_BYTE_LIMIT = 8 << 30


class WarpInputs[Array](NamedTuple):
    """All that differs between two training batches of one cache."""

    rows: Array
    """[B] int64: each sample's row in the cache."""
    matrices: Array
    """[B, 2, 3] float32, as from `AffineAugmentation.compute_matrix`."""
    targets: Mapping[str, Array]
    """As in `Batch`, without the mask."""
    valid: Mapping[str, Array]


class ResidentImages:
    """The pixels of `cache` on `device`. With `is_resized`, as the preset `none` resizes them."""

    def __init__(self, cache: ImageCache, is_resized: bool, device: torch.device) -> None:
        self._size = cache.image_size
        self._is_resized = is_resized
        shapes, layer_counts, word_counts = _measure_samples(cache, is_resized)
        self._shapes = [(height, width) for height, width in shapes.tolist()]
        self._layer_count = int(layer_counts.max())
        self._words = _upload_words(cache, is_resized, word_counts, device)
        # A sample with fewer layers than others repeats its last, which no mask class reads.
        layers = np.minimum(np.arange(self._layer_count), layer_counts[:, None] - 1)
        starts = word_counts.cumsum() - word_counts
        layer_offsets = starts[:, None] + layers * shapes.prod(axis=1, keepdims=True)
        is_packed = [layout.is_packed for layout in cache.layouts]
        geometry = np.column_stack([shapes[:, ::-1], is_packed, layer_offsets])
        self._geometry = torch.from_numpy(geometry).contiguous().to(device)
        """[N, 3 + layers] int64: width, height, whether the planes are packed, layer offsets."""
        self._mask_decoder = MaskDecoder(cache.layouts, cache.mask_coding, device)

    def iterate_inputs(
        self,
        split: DatasetSplit,
        augment: str | TransformList,
        batch_size: int,
        seed: int,
        sample_weights: np.ndarray | None = None,
        batch_count: int | None = None,
    ) -> Iterator[WarpInputs[np.ndarray]]:
        """Yield the inputs of the batches that `iterate_training_batches` yields.

        Raises `ValueError` if these images were loaded for another kind of augmentation.
        """
        preset = make_augmentation(augment, self._size)
        if not isinstance(preset, ResizeAugmentation if self._is_resized else AffineAugmentation):
            raise ValueError(f"These resident images were not loaded for augment={augment!r}.")
        draws = draw_training_samples(split, batch_size, seed, sample_weights, batch_count)
        read_annotations = create_annotation_reader(split)
        for start in range(0, len(draws.order), draws.batch_size):
            indices = draws.order[start : start + draws.batch_size]
            rows = [split.cache.rows[split.samples[index].image] for index in indices.tolist()]
            if isinstance(preset, AffineAugmentation):
                matrices = np.array(
                    [
                        preset.compute_matrix(*self._shapes[row], draws.derive_seed(position))
                        for position, row in enumerate(rows, start)
                    ],
                    np.float32,
                )
            else:
                matrices = np.tile(np.eye(2, 3, dtype=np.float32), (len(rows), 1, 1))
            yield WarpInputs(np.array(rows, np.int64), matrices, *read_annotations(indices))

    def create_batch_builder(
        self, split: DatasetSplit
    ) -> Callable[[WarpInputs[Tensor]], Batch[Tensor]]:
        """Return the function from inputs on the device to the loader's batch.

        It depends on `split` only by whether that has masks, and it keeps these images alive.
        """
        return self._build_masked_batch if split.has_mask.any() else self._build_unmasked_batch

    def _build_unmasked_batch(self, inputs: WarpInputs[Tensor]) -> Batch[Tensor]:
        [rgba], _ = self._warp_layers(inputs, 1)
        return Batch(rgba[..., :3].contiguous(), dict(inputs.targets), dict(inputs.valid))

    def _build_masked_batch(self, inputs: WarpInputs[Tensor]) -> Batch[Tensor]:
        layers, is_packed = self._warp_layers(inputs, self._layer_count)
        masks = self._mask_decoder.decode_masks(layers, inputs.rows, is_packed)
        targets = {**inputs.targets, MASK: masks.contiguous()}
        return Batch(layers[0][..., :3].contiguous(), targets, dict(inputs.valid))

    def _warp_layers(
        self, inputs: WarpInputs[Tensor], layer_count: int
    ) -> tuple[list[Tensor], Tensor]:
        """Return the first `layer_count` layers, and whether each sample's planes are packed."""
        geometry = self._geometry[inputs.rows]
        widths, is_packed, offsets = geometry[:, 0], geometry[:, 2] != 0, geometry[:, 3:]
        coordinates = compute_source_coordinates(inputs.matrices, geometry[:, :2], self._size)
        layers = [
            sample_words(self._words, offsets[:, i], widths, coordinates, is_packed if i else None)
            for i in range(layer_count)
        ]
        return layers, is_packed


def _get_byte_limit(device: torch.device) -> int:
    if device.type != "cuda":
        return _HOST_BYTE_LIMIT
    return int(_MAX_TOTAL_MEMORY_SHARE * torch.cuda.mem_get_info(device)[1])


_store = ResidentStore[ResidentImages](_get_byte_limit)


def load_resident_images(
    split: DatasetSplit, augment: str | TransformList, device: torch.device
) -> ResidentImages | None:
    """Return the process's copy of the split's whole cache on `device`.

    Returns `None` if `augment`, as in `train.augment`, is not a preset's name, or if the images do
    not fit.
    """
    if not isinstance(augment, str):
        return None
    cache = split.cache
    is_resized = isinstance(make_augmentation(augment, cache.image_size), ResizeAugmentation)
    *_, word_counts = _measure_samples(cache, is_resized)
    return _store.load_value(
        (cache.name, is_resized),
        CHANNELS_PER_WORD * int(word_counts.sum()),
        device,
        lambda: ResidentImages(cache, is_resized, device),
    )


def release_resident_data() -> None:
    """Drop the process's references to all resident images and evaluation batches."""
    _store.release_values()
    release_resident_batches()


def _measure_samples(
    cache: ImageCache, is_resized: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each sample's [N, 2] height and width, its layer count and its word count."""
    shapes = np.full_like(cache.shapes, cache.image_size) if is_resized else cache.shapes
    counts = {layout: count_layers(layout, cache.mask_coding) for layout in set(cache.layouts)}
    layer_counts = np.array([counts[layout] for layout in cache.layouts], np.int64)
    return shapes, layer_counts, layer_counts * shapes.prod(axis=1)


def _upload_words(
    cache: ImageCache, is_resized: bool, word_counts: np.ndarray, device: torch.device
) -> Tensor:
    """Return the layers of all samples as one flat int32 tensor."""
    images = cache.load_images()
    resize = ResizeAugmentation(cache.image_size)

    def encode_chunk(rows: tuple[int, ...]) -> np.ndarray:
        layers = []
        for pixels in map(images.get_pixels, rows):
            layers += encode_layers(resize(pixels, 0) if is_resized else pixels, cache.mask_coding)
        return np.concatenate(layers)

    words = torch.empty(int(word_counts.sum()), dtype=torch.int32, device=device)
    chunks = batched(range(len(word_counts)), max(1, _CHUNK_WORD_COUNT // int(word_counts.max())))
    start = 0
    for chunk in prefetch_map(encode_chunk, chunks, _UPLOAD_THREAD_COUNT):
        words[start : start + len(chunk)].copy_(torch.from_numpy(chunk))
        start += len(chunk)
    return words

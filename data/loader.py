"""Batches of uint8 pixels, prepared on threads while the previous step runs."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .common.hashing import derive_seed
from .common.parallel import prefetch_map
from .dataset_split import DatasetSplit
from .decoding.images import get_cached_side
from .decoding.sample_pixels import SamplePixels
from .schema import Batch, MaskCoding
from .targets import BINARY_LABEL, LABEL, MASK
from .transforms import Augmentation


class TrainingDraws(NamedTuple):
    """The samples of one epoch, and the seeds of their augmentation."""

    order: np.ndarray
    """Indices into the split. Their count is a multiple of `batch_size`."""
    batch_size: int
    derive_seed: Callable[[int], int]
    """Maps a position in `order` to the seed of that draw."""


def draw_training_samples(
    split: DatasetSplit,
    batch_size: int,
    seed: int,
    sample_weights: np.ndarray | None = None,
    batch_count: int | None = None,
) -> TrainingDraws:
    """Return one shuffled epoch.

    The last batch is padded from the first, as a small batch destabilises BatchNorm. With
    `sample_weights`, samples are drawn with replacement. With `batch_count`, there are that many
    batches, and the split is reshuffled on each pass. Under either, each draw of a sample has its
    own augmentation.
    """
    rng = np.random.default_rng(seed)
    batch_size = min(batch_size, len(split))
    is_one_pass = sample_weights is None and batch_count is None
    if batch_count is None:
        batch_count = math.ceil(len(split) / batch_size)
    draw_count = batch_count * batch_size
    if sample_weights is None:
        pass_count = 1 if is_one_pass else draw_count // len(split) + 1
        order = np.concatenate([rng.permutation(len(split)) for _ in range(pass_count)])
    else:
        order = rng.choice(len(split), draw_count, p=sample_weights / sample_weights.sum())
    repeats = [0] * len(order) if is_one_pass else _count_earlier_draws(order)
    order = np.resize(order, draw_count)

    def derive_draw_seed(position: int) -> int:
        image, repeat = split.samples[order[position]].image, repeats[position % len(repeats)]
        return derive_seed(seed, image, repeat) if repeat else derive_seed(seed, image)

    return TrainingDraws(order, batch_size, derive_draw_seed)


def iterate_training_batches[Array](
    split: DatasetSplit,
    batch_size: int,
    augment: Augmentation,
    seed: int,
    thread_count: int = 1,
    convert: Callable[[np.ndarray], Array] = np.asarray,
    sample_weights: np.ndarray | None = None,
    batch_count: int | None = None,
) -> Iterator[Batch[Array]]:
    """Yield the epoch of `draw_training_samples`, which does not depend on `thread_count`."""
    draws = draw_training_samples(split, batch_size, seed, sample_weights, batch_count)

    def transform_sample(pixels: SamplePixels, position: int) -> SamplePixels:
        return augment(pixels, draws.derive_seed(position))

    return _iterate_batches(
        split, draws.order, draws.batch_size, transform_sample, thread_count, convert
    )


def iterate_evaluation_batches[Array](
    split: DatasetSplit,
    batch_size: int,
    thread_count: int = 1,
    convert: Callable[[np.ndarray], Array] = np.asarray,
    center_crop: bool = False,
) -> Iterator[Batch[Array]]:
    """Yield every sample once and in order, its whole frame resized to a square.

    With `center_crop`, it is resized a quarter wider and cropped, as SST validates.
    """
    size = split.cache.image_size
    width = get_cached_side(size) if center_crop else size
    left = (width - size) // 2

    def transform_sample(pixels: SamplePixels, _: int) -> SamplePixels:
        return pixels.resize(width, size).resample(lambda array, _: array[:, left : left + size])

    order = np.arange(len(split))
    return _iterate_batches(split, order, batch_size, transform_sample, thread_count, convert)


def create_annotation_reader(
    split: DatasetSplit,
) -> Callable[[np.ndarray], tuple[dict[str, np.ndarray], dict[str, np.ndarray]]]:
    """Return a function from sample indices to a batch's `targets`, less the mask, and `valid`."""
    labels = {name: split.get_labels(name) for name in (LABEL, BINARY_LABEL, *split.extra_targets)}
    valid = {name: split.get_valid(name) for name in (*labels, MASK)}
    return lambda indices: (
        {name: values[indices] for name, values in labels.items()},
        {name: values[indices] for name, values in valid.items()},
    )


def _count_earlier_draws(order: np.ndarray) -> list[int]:
    counts: Counter[int] = Counter()
    earlier_counts = []
    for index in order.tolist():
        earlier_counts.append(counts[index])
        counts[index] += 1
    return earlier_counts


def _iterate_batches[Array](
    split: DatasetSplit,
    order: np.ndarray,
    batch_size: int,
    transform_sample: Callable[[SamplePixels, int], SamplePixels],
    thread_count: int,
    convert: Callable[[np.ndarray], Array],
) -> Iterator[Batch[Array]]:
    """`transform_sample` takes a sample's position in `order`."""
    cached_images = split.cache.load_images()
    size = split.cache.image_size
    read_annotations = create_annotation_reader(split)
    has_masks = split.has_mask.any()
    mask_shape, mask_dtype, get_mask = select_mask_format(split.mask_coding, size)

    def build_batch(start: int) -> Batch[Array]:
        indices = order[start : start + batch_size]
        images = np.empty((len(indices), size, size, 3), np.uint8)
        targets, valid = read_annotations(indices)
        if has_masks:
            targets[MASK] = np.empty((len(indices), *mask_shape), mask_dtype)
        for offset, index in enumerate(indices):
            pixels = cached_images.get_pixels(split.cache.rows[split.samples[index].image])
            if not has_masks:
                pixels = SamplePixels(pixels.rgba)
            pixels = transform_sample(pixels, start + offset)
            cv2.cvtColor(pixels.rgba, cv2.COLOR_RGBA2RGB, dst=images[offset])
            if has_masks:
                targets[MASK][offset] = get_mask(pixels)
        return Batch(images, targets, valid).map_arrays(convert)

    return prefetch_map(build_batch, range(0, len(order), batch_size), thread_count)


def select_mask_format(
    coding: MaskCoding, size: int
) -> tuple[Sequence[int], type, Callable[[SamplePixels], np.ndarray]]:
    """Return the shape and the type of a sample's mask target, and the function that gives it."""
    class_count = len(coding.classes)
    if class_count == 1:
        return (size, size), bool, lambda pixels: cv2.extractChannel(pixels.rgba, 3) > 127
    if coding.is_exclusive:
        return (size, size), np.int64, SamplePixels.get_class_map
    return (class_count, size, size), bool, lambda pixels: pixels.get_masks(class_count)

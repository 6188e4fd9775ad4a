"""Decoding of samples, with their masks, into the arrays that the cache holds."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..common.errors import FileError
from ..schema import IntensityRange, MaskCoding, MaskSource, Sample
from .encoded_masks import decode_mask
from .images import get_cached_side, get_cached_size, read_image_file, render_frame
from .masks import MaskFrame, read_mask_file
from .sample_pixels import PlaneLayout, SamplePixels, resize_plane


class _Layer(NamedTuple):
    """One of a sample's masks."""

    pixels: np.ndarray
    """Stored values, or bool for a mask that stands for one value."""
    values: Sequence[int]

    def select_classes(self, coding: MaskCoding) -> np.ndarray:
        """Return [H, W] bool: the union of the classes of `coding`."""
        if self.pixels.dtype == bool:
            return self.pixels if coding.find_classes(self.values) else np.zeros_like(self.pixels)
        if any(members is None for _, members in coding.classes):
            return self.pixels != coding.background
        return np.isin(self.pixels, [v for _, members in coding.classes for v in members or ()])


def decode_samples(
    samples: Sequence[Sample],
    image_size: int,
    intensity_range: IntensityRange | None,
    coding: MaskCoding,
) -> Iterator[SamplePixels]:
    """Yield the pixels of samples that share one file. Raises `FileError`."""
    path = samples[0].path
    image = read_image_file(path, get_cached_side(image_size), intensity_range)
    size = get_cached_size(image.size, image_size)
    mask_files: dict[str, list[MaskFrame]] = {}
    for sample in samples:
        rgba = render_frame(path, image.frames[sample.frame or 0], size, intensity_range)
        layers = [_read_layer(source, sample, coding, mask_files) for source in sample.masks]
        if layers:
            rgba[..., 3] = _merge_masks([layer.select_classes(coding) for layer in layers], size)
        if len(layers) > 1 and coding.is_exclusive:
            _validate_exclusive(sample, layers, coding)
        layout = get_plane_layout(sample, coding)
        yield SamplePixels(rgba, _render_planes(layers, coding, layout, size), layout)


def decode_native_masks(
    samples: Sequence[Sample], coding: MaskCoding
) -> Iterator[Iterator[np.ndarray]]:
    """Yield, for samples that share one file, each class's bool mask at the image's own size."""
    mask_files: dict[str, list[MaskFrame]] = {}
    for sample in samples:
        layers = [_read_layer(source, sample, coding, mask_files) for source in sample.masks]
        yield _iterate_native_masks(layers, coding, sample.size)


def _iterate_native_masks(
    layers: Sequence[_Layer], coding: MaskCoding, size: tuple[int, int]
) -> Iterator[np.ndarray]:
    for masks in _iterate_class_masks(layers, coding, range(len(coding.classes))):
        yield _merge_masks(masks, size, is_packed=True) > 0 if masks else np.zeros(size[::-1], bool)


def get_plane_layout(sample: Sample, coding: MaskCoding) -> PlaneLayout:
    class_indices = tuple(map(coding.class_names.index, sample.mask_classes))
    return PlaneLayout.select_format(class_indices, coding.is_exclusive)


def has_same_aspect_ratio(size: Sequence[int], other_size: Sequence[int]) -> bool:
    return math.isclose(size[0] / size[1], other_size[0] / other_size[1], rel_tol=0.02)


def _read_layer(
    source: MaskSource, sample: Sample, coding: MaskCoding, mask_files: dict[str, list[MaskFrame]]
) -> _Layer:
    if source.encoding:
        mask = decode_mask(source, sample.image, sample.size)
        if not has_same_aspect_ratio(mask.shape[::-1], sample.size):
            raise FileError(sample.image, f"{source.path} gives it a size of another aspect ratio")
        return _Layer(mask, [source.value])
    if source.path not in mask_files:
        mask_files[source.path] = read_mask_file(source.path, sample.path)[0]
    frame = mask_files[source.path][sample.frame or 0]
    if source.is_class_file:
        return _Layer(frame.values != coding.background, [source.value])
    return _Layer(frame.values, frame.unique_values)


def _render_planes(
    layers: Sequence[_Layer], coding: MaskCoding, layout: PlaneLayout, size: tuple[int, int]
) -> list[np.ndarray]:
    if not layout.plane_count:
        return []
    planes = (
        _merge_masks(masks, size, layout.is_packed)
        for masks in _iterate_class_masks(layers, coding, layout.class_indices)
    )
    if layout.is_packed:
        return layout.pack_masks((plane > 0 for plane in planes), size[::-1])
    return list(planes)


def _iterate_class_masks(
    layers: Sequence[_Layer], coding: MaskCoding, class_indices: Sequence[int]
) -> Iterator[list[np.ndarray]]:
    """Yield, for each class, its mask in each layer that has it."""
    for index in class_indices:
        one_class = coding._replace(classes=(coding.classes[index],))
        yield [
            layer.select_classes(one_class)
            for layer in layers
            if one_class.find_classes(layer.values)
        ]


def _merge_masks(
    masks: Sequence[np.ndarray], size: tuple[int, int], is_packed: bool = False
) -> np.ndarray:
    if len(masks) > 1 and len({mask.shape for mask in masks}) == 1:
        masks = [np.any(masks, axis=0)]
    resized = [resize_plane(m.view(np.uint8) * np.uint8(255), *size, is_packed) for m in masks]
    return resized[0] if len(resized) == 1 else np.max(resized, axis=0)


def _validate_exclusive(sample: Sample, layers: Sequence[_Layer], coding: MaskCoding) -> None:
    """Only an external set has several masks under a coding whose classes are exclusive."""
    class_indices = get_plane_layout(sample, coding).class_indices
    class_counts = np.zeros(sample.size[::-1], np.int32)
    for masks in _iterate_class_masks(layers, coding, class_indices):
        class_counts += _merge_masks(masks, sample.size, is_packed=True) > 0
    if class_counts.max() > 1:
        cause = "its mask classes overlap, and those of the training data exclude each other"
        raise FileError(sample.image, cause)

"""A spec's own list of albumentations transforms."""

import os
import threading
import warnings
from collections.abc import Iterable, Mapping
from random import Random
from typing import Any
from unittest import mock

import cv2
import numpy as np

from ..common.errors import InputError
from ..common.formatting import suggest_name
from ..decoding.sample_pixels import SamplePixels
from .types import TransformList

# Without this variable, the import queries the package index.
with mock.patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):
    import albumentations

_COMPOSITIONS = ("OneOf", "SomeOf", "RandomOrder", "Sequential", "OneOrOther")
_VALIDATION_SEEDS = 16


class AlbumentationsPipeline:
    """An `Augmentation`. With `always_apply`, every probability is 1."""

    def __init__(self, transforms: TransformList, size: int, always_apply: bool = False) -> None:
        self._transforms = transforms
        self._size = size
        self._always_apply = always_apply
        self._thread_state = threading.local()

    def __call__(self, pixels: SamplePixels, seed: int) -> SamplePixels:
        planes = {f"plane{index}": plane for index, plane in enumerate(pixels.planes)}
        pipelines = vars(self._thread_state)
        key = f"{len(planes)} {pixels.layout.is_packed}"
        if key not in pipelines:
            pipelines[key] = self._build_pipeline(planes, pixels.layout.is_packed)
        pipeline = pipelines[key]
        # `set_random_seed` would give every transform the same draws, which correlates them.
        pipeline.set_random_state(np.random.default_rng(seed), Random(seed))
        image = cv2.cvtColor(pixels.rgba, cv2.COLOR_RGBA2RGB)
        outputs = pipeline(image=image, mask=cv2.extractChannel(pixels.rgba, 3), **planes)
        if outputs["image"].dtype != np.uint8:
            raise InputError("transforms must keep uint8 pixels; the model normalises them itself")
        rgba = cv2.merge([outputs["image"], outputs["mask"]])
        pixels = SamplePixels(rgba, [outputs[name] for name in planes], pixels.layout)
        if rgba.shape[:2] == (self._size, self._size):
            return pixels
        return pixels.resize(self._size, self._size)

    def _build_pipeline(self, plane_names: Iterable[str], is_packed: bool) -> Any:
        # Coverage is interpolated, which also avoids the half-pixel shift of INTER_NEAREST.
        pipeline = albumentations.Compose(
            _build_transforms(self._transforms, self._always_apply),
            additional_targets=dict.fromkeys(plane_names, "mask"),
            mask_interpolation=cv2.INTER_NEAREST if is_packed else cv2.INTER_LINEAR,
        )
        if is_packed:
            _use_exact_resizing(pipeline)
        return pipeline


def validate_transforms(
    transforms: TransformList, size: int, shapes: Iterable[tuple[int, int]]
) -> None:
    """Raise `InputError` if a transform is unknown, has a wrong argument or fails on a shape.

    `shapes` are the (height, width) of the cached images. Only the extreme ones are tried.
    """
    shapes = set(shapes)
    extreme_shapes = {min(shapes), max(shapes), min(shapes, key=lambda shape: shape[::-1])}
    try:
        with warnings.catch_warnings():
            # albumentations only warns about a mistyped argument, and then ignores it.
            warnings.filterwarnings("error", "Argument.* not valid")
            _build_transforms(transforms, always_apply=False)
    except Exception as error:  # each transform raises its own type
        raise InputError(f"augment: {error}") from error
    pipelines = [AlbumentationsPipeline(transforms, size, always) for always in (False, True)]
    for height, width in sorted(extreme_shapes):
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8)
        try:
            for pipeline in pipelines:
                for seed in range(_VALIDATION_SEEDS):
                    pipeline(SamplePixels(pixels), seed)
        except Exception as error:
            raise InputError(
                f"augment fails on images that are cached at {width}x{height}: {error}"
            ) from error


def _use_exact_resizing(composition: Any) -> None:
    """Make the transforms that resize neither shift nor average masks. Warps lack this mode."""
    for transform in composition.transforms:
        if isinstance(transform, albumentations.BaseCompose):
            _use_exact_resizing(transform)
        elif hasattr(transform, "area_for_downscale"):
            transform.mask_interpolation = cv2.INTER_NEAREST_EXACT
            if transform.area_for_downscale:
                transform.area_for_downscale = "image"


def _build_transforms(transforms: Iterable[Any], always_apply: bool) -> list[Any]:
    classes = {
        name: value
        for name, value in vars(albumentations).items()
        if name in _COMPOSITIONS
        or (isinstance(value, type) and issubclass(value, albumentations.BasicTransform))
    }
    # A nested Compose would reseed and revalidate, and otherwise equals Sequential with p=1.
    classes["Compose"] = lambda transforms, p=1: albumentations.Sequential(transforms, p)
    built = []
    for item in transforms:
        for name, arguments in (item if isinstance(item, Mapping) else {item: None}).items():
            if name not in classes:
                raise InputError(f"albumentations has no '{name}'. {suggest_name(name, classes)}")
            options: dict[str, Any] = (
                {"transforms": arguments} if isinstance(arguments, list) else dict(arguments or {})
            )
            if name in (*_COMPOSITIONS, "Compose") and "transforms" in options:
                options["transforms"] = _build_transforms(options["transforms"], always_apply)
            if always_apply and options.get("p") != 0:
                options["p"] = 1
            built.append(classes[name](**options))
    return built

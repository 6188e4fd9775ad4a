"""The adapter from a timm model, or a user's module, to a list of feature maps."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from .intermediates import (
    Intermediates,
    get_last_output,
    iter_block_names,
    read_forward_intermediates,
    read_module_outputs,
    read_output_list,
    run_model,
)

_MAX_PREFIX_TOKENS = 8
_TYPICAL_STRIDE = 32
_TAP_COUNT = 4

type _OutputReader = Callable[[nn.Module, Tensor], tuple[Tensor, Intermediates]]


class FeatureInfo(NamedTuple):
    """The shape of one feature map. `stride` is the image's side over the map's, rounded."""

    channels: int
    stride: int


class _Levels(NamedTuple):
    """How to get a model's feature levels."""

    read_outputs: _OutputReader
    feature_info: dict[int | str, FeatureInfo]
    """The levels before the last, by their keys in the result of `read_outputs`."""


class Backbone(nn.Module):
    """Normalises uint8 images as the weights of `model` expect, and extracts feature maps.

    `is_spatial` is false if the last map holds pooled features or class tokens. The constructor
    runs `model` once, and raises `ValueError` or `TypeError` if its output is unsupported.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, model: Any, image_size: int) -> None:
        super().__init__()
        self.model = model
        self._image_size = image_size
        config = getattr(model, "pretrained_cfg", {})
        mean = config.get("mean", IMAGENET_DEFAULT_MEAN)
        std = config.get("std", IMAGENET_DEFAULT_STD)
        self.register_buffer("mean", torch.tensor(mean) * 255, persistent=False)
        self.register_buffer("scale", 1 / (torch.tensor(std) * 255), persistent=False)

        self.eval()
        images = torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)
        with torch.no_grad():
            outputs = run_model(model, self._normalize_images(images))
        last_output = get_last_output(outputs)
        last_map = self._convert_to_map(last_output)
        if last_map.ndim != 4:
            raise ValueError(
                f"its output has shape {list(last_map.shape)}, not that of a feature map "
                "[B, C, H, W]"
            )
        self._last_feature_info = self._describe_map(last_map)
        self._returns_list = last_output is not outputs
        self.is_spatial: bool = self._is_spatial_output(last_output, last_map)
        if self._returns_list and not self.is_spatial:
            raise ValueError(
                f"its last output has shape {list(last_output.shape)}, which is neither a "
                "feature map [B, C, H, W] nor patch tokens [B, tokens, C]"
            )

    def forward(self, images: Tensor, all_levels: bool = False) -> list[Tensor]:
        """Return [B, C, H, W] maps for [B, S, S, 3] uint8 `images`, finest first.

        The last map is the model's final output. With `all_levels`, it follows the normalised
        image and the deepest map of each finer resolution. A model with one resolution, such as a
        plain ViT, has four levels of that resolution from evenly spaced depths.
        """
        inputs = self._normalize_images(images)
        if not all_levels:
            return [self._convert_to_map(get_last_output(run_model(self.model, inputs)))]
        read_outputs, keys = self._levels
        last_output, outputs = read_outputs(self.model, inputs)
        earlier_maps = [self._convert_intermediate(outputs[key], read_outputs) for key in keys]
        return [inputs, *earlier_maps, self._convert_to_map(last_output)]

    def get_feature_info(self, all_levels: bool = False) -> list[FeatureInfo]:
        """Return the channels and stride of each map that `forward` returns for `all_levels`."""
        if not all_levels:
            return [self._last_feature_info]
        return [FeatureInfo(3, 1), *self._levels.feature_info.values(), self._last_feature_info]

    @property
    def level_count(self) -> int:
        """The number of feature levels, which does not count the image."""
        return len(self._levels.feature_info) + 1

    @contextmanager
    def probe_model(self) -> Iterator[Tensor]:
        """Yield a test image, in evaluation mode so that neither statistics nor the RNG change."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            # The caller may be building a head on the meta device.
            with torch.device(self.mean.device), torch.no_grad():
                size = self._image_size
                yield (torch.arange(size * size * 3) % 256).to(torch.uint8).view(1, size, size, 3)
        finally:
            for module, is_training in modes.items():
                module.training = is_training

    @cached_property
    def _levels(self) -> _Levels:
        with self.probe_model() as images:
            inputs = self._normalize_images(images)
            if self._returns_list:
                outputs = read_output_list(self.model, inputs)
                return self._select_levels(read_output_list, *outputs)
            if outputs := self._try_forward_intermediates(inputs):
                return self._select_levels(read_forward_intermediates, *outputs)
            # With two images, a position embedding has another shape than a feature map.
            inputs = torch.cat([inputs, inputs])
            read_blocks = partial(
                read_module_outputs, module_names=list(iter_block_names(self.model))
            )
            _, feature_info = self._select_levels(read_blocks, *read_blocks(self.model, inputs))
            module_names = [str(key) for key in feature_info]
            return _Levels(partial(read_module_outputs, module_names=module_names), feature_info)

    def _try_forward_intermediates(self, inputs: Tensor) -> tuple[Tensor, Intermediates] | None:
        """Return None unless timm's `forward_intermediates` ends in `forward_features`' output.

        A subclass may override only one of the two, and some architectures differ between them.
        """
        try:
            last_output, intermediates = read_forward_intermediates(self.model, inputs)
            expected = get_last_output(run_model(self.model, inputs))
            # The output of random weights can be close to 0 everywhere.
            tolerance = 1e-4 * expected.abs().max().item()
            torch.testing.assert_close(last_output, expected, rtol=0, atol=tolerance)
        except Exception:  # timm and users' code raise many exception types
            return None
        return last_output, intermediates

    def _select_levels(
        self, read_outputs: _OutputReader, last_output: Tensor, intermediates: Intermediates
    ) -> _Levels:
        """Select those of `intermediates` that are the levels before `last_output`."""
        maps = {}
        for key, output in intermediates.items():
            if isinstance(output, Tensor) and self._can_convert_to_map(output):
                feature_map = self._convert_intermediate(output, read_outputs)
                batch_size, _, height, width = feature_map.shape
                is_map = batch_size == len(last_output) and height == width <= self._image_size
                if is_map and self._is_spatial_output(output, feature_map):
                    maps[key] = feature_map
        sides = {key: feature_map.shape[2] for key, feature_map in maps.items()}
        last_side = self._convert_to_map(last_output).shape[2]
        keys = _select_pyramid(sides, last_side) or _select_taps(sides, last_side)
        return _Levels(read_outputs, {key: self._describe_map(maps[key]) for key in keys})

    def _normalize_images(self, images: Tensor) -> Tensor:
        # The permuted view is already channels-last.
        return ((images - self.mean) * self.scale).permute(0, 3, 1, 2)

    def _can_convert_to_map(self, output: Tensor) -> bool:
        if output.ndim == 3:
            return output.shape[1] > getattr(self.model, "num_prefix_tokens", 0)
        return output.ndim == 4

    def _convert_intermediate(self, output: Tensor, read_outputs: _OutputReader) -> Tensor:
        """`forward_intermediates` returns [B, C, H, W] whatever the model's `output_fmt` is."""
        if output.ndim == 4 and read_outputs is read_forward_intermediates:
            return output
        return self._convert_to_map(output)

    def _convert_to_map(self, output: Tensor) -> Tensor:
        if output.ndim == 3:  # [B, tokens, C], with class and register tokens first
            side = math.isqrt(output.shape[1] - getattr(self.model, "num_prefix_tokens", 0))
            return output[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            return output.permute(0, 3, 1, 2)
        return output

    def _describe_map(self, feature_map: Tensor) -> FeatureInfo:
        return FeatureInfo(feature_map.shape[1], round(self._image_size / feature_map.shape[2]))

    def _is_spatial_output(self, output: Tensor, feature_map: Tensor) -> bool:
        cell_count = feature_map[0, 0].numel()
        if output.ndim == 3:
            prefix_count = getattr(self.model, "num_prefix_tokens", _MAX_PREFIX_TOKENS)
            return cell_count > 1 and output.shape[1] - cell_count <= prefix_count
        return cell_count > 1 or self._image_size <= _TYPICAL_STRIDE


def _select_pyramid(sides: Mapping[int | str, int], last_side: int) -> list[int | str]:
    """Return the key of the deepest map of each side above `last_side`, finest first."""
    keys = []
    previous_side = last_side
    for key, side in reversed(list(sides.items())):
        if side > previous_side:
            keys.insert(0, key)
            previous_side = side
    return keys


def _select_taps(sides: Mapping[int | str, int], last_side: int) -> list[int | str]:
    """Return the keys of the maps that end each quarter of the model's depth but the last."""
    keys = [key for key, side in sides.items() if side == last_side]
    depths = {math.ceil(len(keys) * index / _TAP_COUNT) for index in range(1, _TAP_COUNT)}
    return [key for depth, key in enumerate(keys[:-1], start=1) if depth in depths]

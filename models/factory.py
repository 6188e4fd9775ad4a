"""Creation of a backbone by name, with validation of its weights and image size."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .backbone import Backbone
from .builders import FunctionBuilder, TimmBuilder, resolve_builder
from .errors import BackboneError, summarize_error
from .state_dicts import KeyDifference, record_key_difference, select_used_keys


def validate_pretrained(name: str, module: Path | None = None) -> None:
    """Raise `BackboneError` if backbone `name` has no pretrained weights. Downloads nothing."""
    _require_pretrained_weights(resolve_builder(name, module), name)


def create_backbone(
    name: str,
    image_size: int,
    pretrained: bool = False,
    options: Mapping[str, Any] | None = None,
    module: Path | None = None,
    weights: Path | None = None,
) -> Backbone:
    """Build the timm model `name`, or call the function `name` of the Python file `module`.

    `options` are passed to either. A `weights` file takes precedence over `pretrained`. Returns
    the backbone in evaluation mode. Raises `BackboneError` if the name is unknown, the weights
    cannot be loaded or do not match, or the model does not support `image_size`.
    """
    builder = resolve_builder(name, module)
    uses_pretrained = pretrained and not weights
    if uses_pretrained:
        _require_pretrained_weights(builder, name)
    try:
        with record_key_difference() as difference:
            model = builder.build_model(image_size, uses_pretrained, options or {}, weights)
        backbone = Backbone(model, image_size)
    except Exception as error:  # timm, the hub and users' code raise many exception types
        cause = summarize_error(error)
        if not pretrained and not weights:
            raise BackboneError(
                f"'{name}' cannot be built for an image size of {image_size}: {cause}"
            ) from error
        # If the architecture also fails with random weights, this raises that error instead.
        create_backbone(name, image_size, False, options, module)
        if weights:
            raise BackboneError(f"{weights} cannot be loaded into '{name}': {cause}") from error
        raise BackboneError(
            f"The pretrained weights of '{name}' cannot be loaded: {cause}\n"
            "Check the network, or set model.pretrained to false to start from random weights."
        ) from error
    if weights:
        _validate_weight_keys(backbone, name, image_size, weights, difference)
    _validate_patch_size(backbone, name, image_size)
    return backbone


def _require_pretrained_weights(builder: TimmBuilder | FunctionBuilder, name: str) -> None:
    if not builder.has_pretrained_weights:
        raise BackboneError(
            f"'{name}' has no pretrained weights. Set model.pretrained to false to start from "
            "random ones, or give model.weights."
        )


def _validate_weight_keys(
    backbone: Backbone, name: str, image_size: int, weights: Path, difference: KeyDifference
) -> None:
    if difference.missing_keys:
        [feature_map] = backbone(torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8))
        if keys := select_used_keys(difference.missing_keys, backbone.model, feature_map):
            raise BackboneError(
                f"{weights} lacks {len(keys)} weights of '{name}', such as {keys[0]}."
            )
    if keys := difference.unexpected_keys:
        raise BackboneError(
            f"{weights} has {len(keys)} weights that '{name}' lacks, such as {keys[0]}, so it is "
            "from another architecture."
        )


def _validate_patch_size(backbone: Backbone, name: str, image_size: int) -> None:
    """A patch embedding silently ignores the pixels beyond its last whole patch."""
    embedding = getattr(backbone.model, "patch_embed", None)
    patch_size = getattr(embedding, "patch_size", None)
    # Overlapping patches, as in PVT, have a smaller stride and are padded.
    is_tiled = getattr(getattr(embedding, "proj", None), "stride", patch_size) == patch_size
    if isinstance(patch_size, tuple) and is_tiled and image_size % patch_size[0]:
        raise BackboneError(
            f"'{name}' needs an image size that is a multiple of {patch_size[0]}, not {image_size}."
        )

"""Sizes and costs of a model, measured by passing one image through it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..data.common.errors import InputError
from ..data.common.hashing import hash_value
from ..models.backbone import Backbone
from ..models.decoders import create_decoder, resolve_decoder
from ..models.errors import summarize_error
from ..models.factory import validate_pretrained
from ..models.multitask import MultiTaskModel
from .model_builder import build_backbone, translate_model_errors
from .model_config import DEFAULT_DECODER
from .plugins.loading import import_reference, translate_plugin_errors
from .plugins.references import is_reference
from .stage import Stage
from .tasks.segmentation import count_mask_channels

_mac_counts: dict[str, int] = {}


def measure_model(stage: Stage) -> dict[str, Any]:
    """Return the fields of the stage's `ModelProfile`. Nothing is downloaded.

    Raises `InputError` if the backbone cannot be built, or the decoder cannot be found.
    """
    config = stage.model
    decoder_name = config.decoder or DEFAULT_DECODER
    freeze = stage.train.freeze_config
    with translate_model_errors(), torch.random.fork_rng(devices=[]):
        if is_reference(decoder_name):
            decoder = import_reference(decoder_name)
            with translate_plugin_errors(decoder_name, "is not a decoder"):
                resolve_decoder(decoder)
        else:
            decoder = decoder_name
            resolve_decoder(decoder)
        if config.pretrained and not config.weights:
            validate_pretrained(config.backbone, config.module)
        backbone = build_backbone(config, stage.data.image_size, bool(config.weights))
        decoder_fields = _measure_decoder(decoder, backbone, stage)
        image = _create_blank_image(stage)
        return decoder_fields | {
            "backbone_bytes": _count_bytes(backbone),
            "is_spatial": backbone.is_spatial,
            "trains_on_one_image": _can_normalize_batch(backbone, lambda: backbone(image)),
            "level_count": backbone.level_count if freeze and freeze.levels else None,
        }


def count_macs(model: MultiTaskModel, stage: Stage) -> int:
    """Return the multiply-accumulates of one image through the backbone and the stage's heads."""
    head_names = stage.head_names
    key = hash_value(
        [stage.backbone_digest, stage.model.decoder, head_names, stage.plugins.digests]
    )
    if key not in _mac_counts:
        # The counter does not see inside fused attention kernels.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model.eval()(_create_blank_image(stage), head_names)
        _mac_counts[key] = counter.get_total_flops() // 2
    return _mac_counts[key]


def _measure_decoder(decoder: str | type, backbone: Backbone, stage: Stage) -> dict[str, Any]:
    """Return the decoder's fields of `ModelProfile`."""
    name = stage.model.decoder or DEFAULT_DECODER
    channel_count = count_mask_channels(stage.data.target_schema)
    fields = {"decoder_bytes": 0, "decoder_trains_on_one_image": True, "decoder_error": None}
    if name == DEFAULT_DECODER:  # it trains on any map, and is slow to initialise
        with torch.device("meta"):
            head = create_decoder(decoder, backbone, channel_count)
        return fields | {"decoder_bytes": _count_bytes(head)}
    problem = (
        f"cannot be trained on '{stage.model.backbone}' at an image_size of {stage.data.image_size}"
    )
    try:
        if not is_reference(name):
            return fields | _run_decoder(decoder, backbone, channel_count, stage)
        with translate_plugin_errors(name, problem):
            return fields | _run_decoder(decoder, backbone, channel_count, stage)
    except InputError as error:
        return fields | {"decoder_error": str(error)}
    except Exception as error:  # torch and the decoders' library raise many exception types
        return fields | {"decoder_error": f"'{name}' {problem}: {summarize_error(error)}"}


def _run_decoder(
    decoder: str | type, backbone: Backbone, channel_count: int, stage: Stage
) -> dict[str, Any]:
    """Evaluate the decoder on one image, and take its gradients on two, as training would."""
    image_size = stage.data.image_size
    head = create_decoder(decoder, backbone, channel_count)
    head.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
    with torch.no_grad():
        features = backbone(_create_blank_image(stage), head.needs_all_levels)
    # As leaves, the maps refuse a change in place, which would corrupt the other heads' input.
    batch = [
        torch.cat([level, level]).contiguous(memory_format=torch.channels_last).requires_grad_()
        for level in features
    ]
    head.train()(batch, image_size).mean().backward()
    head.eval()
    return {
        "decoder_bytes": _count_bytes(head),
        "decoder_trains_on_one_image": _can_normalize_batch(
            head, lambda: head(features, image_size)
        ),
    }


def _can_normalize_batch(module: nn.Module, run_forward: Callable[[], object]) -> bool:
    """Return whether each BatchNorm of `module` sees several values a channel in `run_forward`."""
    values_per_channel = []
    handles = [
        layer.register_forward_pre_hook(
            lambda _, inputs: values_per_channel.append(inputs[0].numel() // inputs[0].shape[1])
        )
        for layer in module.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
    ]
    with torch.no_grad():
        run_forward()
    for handle in handles:
        handle.remove()
    return 1 not in values_per_channel


def _create_blank_image(stage: Stage) -> torch.Tensor:
    return torch.zeros(1, stage.data.image_size, stage.data.image_size, 3, dtype=torch.uint8)


def _count_bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())

"""Segmentation decoders: heads that return fp32 [B, channel_count, S, S] logits.

A decoder's constructor takes the backbone's list of `FeatureInfo`, and `channel_count`.
"""

import difflib
import importlib

from torch import nn

from ..backbone import Backbone
from ..errors import BackboneError
from ..heads import Head
from .user_decoder import UserDecoder

# Name -> "module:class", relative to this package.
DECODERS = {
    "sst": "sst:SSTDecoder",
    "unet": "unet:UNetDecoder",
    "deeplabv3": "smp:DeepLabV3",
    "deeplabv3plus": "smp:DeepLabV3Plus",
    "dpt": "smp:DPT",
    "fpn": "smp:FPN",
    "linknet": "smp:LinkNet",
    "manet": "smp:MANet",
    "pan": "smp:PAN",
    "pspnet": "smp:PSPNet",
    "segformer": "smp:SegFormer",
    "unetplusplus": "smp:UNetPlusPlus",
    "upernet": "smp:UPerNet",
}
_DEFAULT_DECODER = "sst"
_SMP_PACKAGE = "segmentation_models_pytorch"


def create_decoder(decoder: str | type | None, backbone: Backbone, channel_count: int = 1) -> Head:
    """Return a randomly initialised decoder for `backbone`.

    `decoder` is a key of `DECODERS`, None for the default, or a user's class. Raises
    `BackboneError` as `resolve_decoder` does.
    """
    decoder_class = resolve_decoder(decoder)
    if decoder_class is decoder:
        return UserDecoder(decoder_class, backbone, channel_count)
    return decoder_class(backbone.get_feature_info(decoder_class.needs_all_levels), channel_count)


def resolve_decoder(decoder: str | type | None) -> type:
    """Return the class of `decoder`.

    Raises `BackboneError` if the name is unknown, its package is not installed, or a user's
    object is not a module class.
    """
    if decoder is None:
        decoder = _DEFAULT_DECODER
    if not isinstance(decoder, str):
        if not (isinstance(decoder, type) and issubclass(decoder, nn.Module)):
            name = getattr(decoder, "__name__", type(decoder).__name__)
            raise BackboneError(f"decoder must be a subclass of torch.nn.Module, not '{name}'.")
        return decoder
    if decoder not in DECODERS:
        matches = difflib.get_close_matches(decoder.lower().replace("+", "plus"), DECODERS, n=1)
        hint = f" Did you mean {matches[0]}?" if matches else ""
        raise BackboneError(
            f"decoder must be one of {', '.join(DECODERS)}, or FILE.py:CLASS, not "
            f"'{decoder}'.{hint}"
        )
    module_name, class_name = DECODERS[decoder].split(":")
    try:
        module = importlib.import_module(f".{module_name}", __name__)
    except ModuleNotFoundError as error:
        if not str(error.name).startswith(_SMP_PACKAGE):
            raise
        raise BackboneError(
            f"decoder '{decoder}' needs segmentation-models-pytorch. Install it with "
            "`pip install 'stagesweep[smp]'`, or use the built-in unet."
        ) from error
    return getattr(module, class_name)

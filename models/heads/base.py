"""The interface of heads and decoders."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


class Head(nn.Module):
    """Base class of the modules on top of a backbone."""

    needs_all_levels: bool = False
    """If true, `features` holds the normalised image and then every feature level. If false, the
    head reads only `features[-1]`, and the others may be absent."""

    def forward(self, features: Sequence[Tensor], image_size: int) -> Any:
        """Return logits for [B, C, H, W] `features`, finest first, of images of `image_size`."""
        raise NotImplementedError

"""The adapter from a user's class to a decoder."""

from collections.abc import Sequence

from torch import Tensor

from ..backbone import Backbone
from ..heads import Head
from .pyramid import resize_map


class UserDecoder(Head):
    """Builds `decoder_class(feature_info, channel_count)`, and resizes its logits to the image.

    A plain module gets every level, unless it sets `needs_all_levels` to false.
    """

    def __init__(self, decoder_class: type, backbone: Backbone, channel_count: int) -> None:
        super().__init__()
        self.needs_all_levels = getattr(decoder_class, "needs_all_levels", True)
        self._channel_count = channel_count
        feature_info = backbone.get_feature_info(self.needs_all_levels)
        self.decoder = decoder_class(feature_info, channel_count)

    def forward(self, features: Sequence[Tensor], image_size: int) -> Tensor:
        # A copy, because other heads read the same list.
        levels = list(features if self.needs_all_levels else features[-1:])
        is_head = isinstance(self.decoder, Head)
        logits = self.decoder(levels, image_size) if is_head else self.decoder(levels)
        if not isinstance(logits, Tensor):
            raise TypeError(f"forward must return a tensor, not a {type(logits).__name__}")
        batch_size = len(features[-1])
        if logits.ndim != 4 or logits.shape[:2] != (batch_size, self._channel_count):
            raise ValueError(
                "forward must return logits of shape [B, channel_count, H, W], here "
                f"[{batch_size}, {self._channel_count}, H, W], not {list(logits.shape)}"
            )
        return resize_map(logits.float(), image_size)

"""One backbone shared by named heads."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from .backbone import Backbone
from .heads import Head


class MultiTaskModel(nn.Module):
    """A backbone with the heads that its stages have trained so far."""

    def __init__(self, backbone: Backbone, heads: Mapping[str, Head]) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = nn.ModuleDict(heads)

    def needs_all_levels(self, head_names: Collection[str]) -> bool:
        """Return whether any of the named heads reads more than the last feature map."""
        return any(self.heads[name].needs_all_levels for name in head_names)

    def forward(self, images: Tensor, head_names: Collection[str]) -> dict[str, Any]:
        """Return each named head's output for [B, S, S, 3] uint8 `images`."""
        features = self.backbone(images, all_levels=self.needs_all_levels(head_names))
        return self.forward_heads(features, head_names, images.shape[1])

    def forward_heads(
        self, features: Sequence[Tensor], head_names: Collection[str], image_size: int
    ) -> dict[str, Any]:
        """Return each named head's output for the backbone's `features`."""
        return {name: self.heads[name](features, image_size) for name in head_names}

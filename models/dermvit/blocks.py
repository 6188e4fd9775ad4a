"""DermViT's transformer blocks. Each maps [B, H, W, C] to the same shape."""

import torch
from timm.layers.drop import DropPath
from timm.layers.mlp import Mlp
from torch import Tensor, nn

from .attention import DenseAttention, HierarchicalAttention, PyramidAttention
from .depthwise import DepthwiseConv2d

_INITIAL_LAYER_SCALE = 0.3


class FeatureGate(nn.Module):
    """DFG: a gated linear unit with a depthwise convolution (equations 5 to 7)."""

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.observe = nn.Linear(channels, 2 * hidden_channels)
        self.inspect = DepthwiseConv2d(hidden_channels, 3)
        self.decide = nn.Linear(hidden_channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        features, gate = self.observe(x).chunk(2, -1)
        return self.decide(self.inspect(features).relu() * gate)


class ContextPyramid(nn.Module):
    """The transformer block of DCP, which follows a stage's downsampling."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(channels), PyramidAttention(channels))
        self.mix = nn.Sequential(nn.LayerNorm(channels), Mlp(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        return x + self.mix(x)


class ResidualBranch(nn.Module):
    """A pre-norm residual branch with layer scale and stochastic depth."""

    def __init__(self, channels: int, body: nn.Module, drop_path_rate: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.body = body
        self.drop = DropPath(drop_path_rate)
        self.scale = nn.Parameter(torch.full((channels,), _INITIAL_LAYER_SCALE))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.body(self.norm(x))
        # Applying DropPath to the scale instead of the residual saves two passes over the map.
        scale = self.drop(self.scale.expand(len(x), 1, 1, -1))
        return x + residual * scale.to(residual.dtype)


class TransformerBlock(nn.Module):
    """Position encoding, attention and a feed-forward layer.

    Without `top_k` the attention is dense. Without `gate_width` an MLP replaces DFG.
    """

    def __init__(
        self, channels: int, top_k: int | None, gate_width: int | None, drop_path_rate: float
    ) -> None:
        super().__init__()
        attention = HierarchicalAttention(channels, top_k) if top_k else DenseAttention(channels)
        mlp = FeatureGate(channels, gate_width) if gate_width else Mlp(channels, 4 * channels)
        self.position = DepthwiseConv2d(channels, 3)
        self.attend = ResidualBranch(channels, attention, drop_path_rate)
        self.mix = ResidualBranch(channels, mlp, drop_path_rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(self.attend(x + self.position(x)))

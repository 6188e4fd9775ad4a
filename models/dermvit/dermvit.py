"""The DermViT model, and the registration of its variants with timm."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn
from torch.nn import functional

from .blocks import ContextPyramid, TransformerBlock

# One value for each stage.
_WIDTHS = (96, 192, 384, 768)
_DEPTHS = (2, 2, 6, 2)
_STRIDES = (4, 2, 2, 2)
_TOP_K = (1, 4, 16, None)

_PREVIOUS_GROUP = (99999,)  # timm's marker for parameters that join the layer before them


class DermViT(nn.Module):
    """A four-stage vision transformer for any image size, with timm's model interface.

    `dcp` and `dfg` enable the context pyramid and the feature gate. `gate_width` is the gate's
    hidden width: one for all stages, or one for each.
    """

    def __init__(
        self,
        num_classes: int = 7,
        in_chans: int = 3,
        dcp: bool = True,
        dfg: bool = True,
        gate_width: int | list[int] = 85,
        drop_path_rate: float = 0.2,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.num_features = _WIDTHS[-1]
        self.reductions = _build_downsampling_layers(in_chans)
        self.stages = _build_stages(dcp, dfg, gate_width, drop_path_rate)
        self.norm = nn.BatchNorm2d(self.num_features)
        # Built in every variant: its initialisation advances the RNG before the layers below.
        pre_logits = nn.Sequential(nn.Linear(self.num_features, self.num_features), nn.Tanh())
        self.represent = pre_logits if dcp and dfg else nn.Sequential()
        self.head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        self._initialize_linear_layers()

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """Return timm's patterns that group the parameters into layers, for layer-wise decay."""
        return {
            "stem": r"^reductions\.0\.",
            "blocks": [
                (r"^reductions\.(\d+)", (0,)),
                (r"^stages\.(\d+)" if coarse else r"^stages\.(\d+)\.(\d+)", None),
                (r"^(?:norm|represent)", _PREVIOUS_GROUP),
            ],
        }

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the output of `forward_features`, and each stage's [B, C, H, W] output."""
        x = images
        intermediates = []
        for reduction, stage, stride in zip(self.reductions, self.stages, _STRIDES, strict=True):
            x = reduction(_pad_to_multiple(x, stride))
            x = stage(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            intermediates.append(x)
        features = self.represent(self.norm(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return features, intermediates

    def forward_features(self, images: Tensor) -> Tensor:
        """Map [B, 3, S, S] images to [B, 768, S / 32, S / 32] features."""
        features, _ = self.forward_intermediates(images)
        return features

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        """Return class logits, or with `pre_logits` the pooled features."""
        pooled = features.mean((2, 3))
        return pooled if pre_logits else self.head(pooled)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def _initialize_linear_layers(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)


def _build_downsampling_layers(in_channels: int) -> nn.ModuleList:
    patch_embedding = nn.Conv2d(in_channels, _WIDTHS[0], _STRIDES[0], _STRIDES[0])
    layers = nn.ModuleList([nn.Sequential(patch_embedding, nn.BatchNorm2d(_WIDTHS[0]))])
    for width, stride in zip(_WIDTHS[:-1], _STRIDES[1:], strict=True):
        convolution = nn.Conv2d(width, 2 * width, stride, stride)
        layers.append(nn.Sequential(nn.BatchNorm2d(width), convolution))
    return layers


def _build_stages(
    dcp: bool, dfg: bool, gate_width: int | list[int], drop_path_rate: float
) -> nn.ModuleList:
    gate_widths = [gate_width] * len(_WIDTHS) if isinstance(gate_width, int) else gate_width
    block_count = sum(_DEPTHS)
    drop_path_rates = (drop_path_rate * index / (block_count - 1) for index in range(block_count))
    stages = nn.ModuleList()
    for width, depth, top_k, hidden_width in zip(
        _WIDTHS, _DEPTHS, _TOP_K, gate_widths, strict=True
    ):
        stage = nn.Sequential(ContextPyramid(width) if dcp else nn.Identity())
        for _ in range(depth):
            stage.append(
                TransformerBlock(width, top_k, hidden_width if dfg else None, next(drop_path_rates))
            )
        stages.append(stage)
    return stages


def _pad_to_multiple(x: Tensor, stride: int) -> Tensor:
    """A strided convolution would silently ignore the remaining rows and columns."""
    bottom_padding = -x.shape[2] % stride
    right_padding = -x.shape[3] % stride
    if bottom_padding or right_padding:
        return functional.pad(x, (0, right_padding, 0, bottom_padding))
    return x


# timm looks up `default_cfgs` in this module, and names each model after its function.
default_cfgs = generate_default_cfgs(
    {
        f"dermvit{suffix}.untrained": {"num_classes": 7, "classifier": "head"}
        for suffix in ("", "_dha", "_dha_dcp", "_dha_dfg")
    }
)


@register_model
def dermvit(pretrained: bool = False, **options: Any) -> nn.Module:
    """The full model: DHA, DCP and DFG."""
    return build_model_with_cfg(DermViT, "dermvit", pretrained, **options)


@register_model
def dermvit_dha(pretrained: bool = False, **options: Any) -> nn.Module:
    """The ablation with DHA alone, which is also the BiFormer row of the paper's Tables 1 and 2."""
    return build_model_with_cfg(DermViT, "dermvit_dha", pretrained, dcp=False, dfg=False, **options)


@register_model
def dermvit_dha_dcp(pretrained: bool = False, **options: Any) -> nn.Module:
    """The ablation without DFG."""
    return build_model_with_cfg(DermViT, "dermvit_dha_dcp", pretrained, dfg=False, **options)


@register_model
def dermvit_dha_dfg(pretrained: bool = False, **options: Any) -> nn.Module:
    """The ablation without DCP."""
    return build_model_with_cfg(DermViT, "dermvit_dha_dfg", pretrained, dcp=False, **options)

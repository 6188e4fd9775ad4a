"""timm's Swin V1 block with fused window attention."""

from timm.models.swin_transformer import SwinTransformerBlock, WindowAttention
from torch import Tensor, nn
from torch.nn import functional

from .fusion import is_unmodified, register_fused_class
from .window_attention import HEAD_SIZES, MAX_WINDOW_SIDE, compute_window_attention


class FusedSwinTransformerBlock(SwinTransformerBlock):
    """Projects the map in its own layout. The kernel shifts and partitions by its indexing."""

    def _attn(self, x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        bottom_padding = -height % self.window_size[0]
        right_padding = -width % self.window_size[1]
        if not (bottom_padding or right_padding):
            return self.attn.proj(self._attend_windows(x, is_rolled=False))
        # timm pads after the shift and before the projection, and attends to the padding.
        shift_y, shift_x = self.shift_size
        rolled = x.roll((-shift_y, -shift_x), (1, 2))
        padded = functional.pad(rolled, (0, 0, 0, right_padding, 0, bottom_padding))
        attended = self._attend_windows(padded, is_rolled=True)[:, :height, :width]
        return self.attn.proj(attended.roll((shift_y, shift_x), (1, 2)))

    def _attend_windows(self, x: Tensor, is_rolled: bool) -> Tensor:
        return compute_window_attention(
            self.attn.qkv(x),
            self.attn.relative_position_bias_table,
            list(self.window_size),
            list(self.shift_size),
            is_rolled,
        )


def _is_supported(block: SwinTransformerBlock) -> bool:
    attention = block.attn
    if not is_unmodified(attention, WindowAttention):
        return False
    dropouts = (attention.attn_drop, attention.proj_drop)
    if not (
        is_unmodified(attention.qkv, nn.Linear)
        and is_unmodified(attention.proj, nn.Linear)
        and is_unmodified(attention.softmax, nn.Softmax)
        # In the map's layout, even `proj_drop` would drop other elements for the same seed.
        and all(is_unmodified(dropout, nn.Dropout) and dropout.p == 0 for dropout in dropouts)
    ):
        return False
    head_size = attention.proj.in_features // attention.num_heads
    return (
        head_size in HEAD_SIZES
        and attention.scale == head_size**-0.5
        and max(block.window_size) <= MAX_WINDOW_SIDE
    )


register_fused_class(FusedSwinTransformerBlock, _is_supported)

"""Scaled dot-product attention that avoids torch's slow fused kernel for bf16 on a CPU."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Attend over [B, heads, tokens, C] inputs. `mask` is true where a query may attend."""
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(query, key, value, mask)
    # Two matrix products are three times as fast as the fused kernel.
    scores = (query * query.shape[-1] ** -0.5) @ key.contiguous().mT
    if mask is not None:
        scores += torch.where(mask, 0, -torch.inf).to(query.dtype)
    return scores.softmax(-1) @ value

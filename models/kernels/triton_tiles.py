"""Triton functions on [tokens, channels] tiles, which the attention kernels share."""

# Triton compiles these functions by its own typing rules.
# pyright: reportAttributeAccessIssue=false

import triton
import triton.language as tl

# Scores are scaled by log2(e), because the hardware's exponential has base 2.
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def load_tile(base: tl.tensor, offsets: tl.tensor, is_valid: tl.tensor) -> tl.tensor:
    """Load a tile, with zeros in the rows that are not `is_valid`."""
    return tl.load(base + offsets, mask=is_valid[:, None], other=0.0)


@triton.jit
def store_tile(base: tl.tensor, offsets: tl.tensor, is_valid: tl.tensor, tile: tl.tensor) -> None:
    tl.store(base + offsets, tile.to(base.dtype.element_ty), mask=is_valid[:, None])


@triton.jit
def multiply_tiles(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Return the matrix product in fp32. fp32 operands are not rounded to TF32."""
    return tl.dot(left, right, input_precision="ieee")

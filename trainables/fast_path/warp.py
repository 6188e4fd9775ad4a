"""`cv2.warpAffine` for a batch of images of different shapes, in static-shaped torch operations."""

import torch
from torch import Tensor

CHANNELS_PER_WORD = 4
# Coordinates are int32 fixed-point numbers. Compiled kernels may each recompute a coordinate, and
# in floating point its integer part and its fraction could then come from different roundings.
_FRACTION_BITS = 14
_ONE = 1 << _FRACTION_BITS


def compute_source_coordinates(matrices: Tensor, extents: Tensor, size: int) -> Tensor:
    """Return [B, 2, size, size] int32: each output pixel's fixed-point x and y in its source.

    `matrices` is [B, 2, 3], from an output pixel's (x, y, 1) to the source's (x, y). `extents` is
    [B, 2]: each source's width and height, from 2 to 32,768. Coordinates outside the source are
    reflected as by `BORDER_REFLECT_101`.
    """
    limits = ((extents.int() - 1) * _ONE)[..., None, None]
    matrices = matrices * _ONE
    positions = torch.arange(size, dtype=matrices.dtype, device=matrices.device)
    terms = (matrices[..., :2, None] * positions).round().int()
    origins = matrices[..., 2, None, None].round().int() + limits
    coordinates = terms[:, :, 0, None, :] + (terms[:, :, 1, :, None] + origins)
    reflected = (coordinates % (2 * limits) - limits).abs()
    # Stay below the last pixel, so that the next one in each direction exists.
    return torch.minimum(reflected, limits - 1)


def sample_words(
    words: Tensor,
    offsets: Tensor,
    widths: Tensor,
    coordinates: Tensor,
    is_nearest: Tensor | None = None,
) -> Tensor:
    """Return [B, S, S, 4] uint8: the bilinear interpolation of each byte of an image's words.

    `words` is a flat int32 buffer of row-major images. `offsets` and `widths` are [B] int64, in
    words. `coordinates` is from `compute_source_coordinates`. The samples where `is_nearest`, of
    [B] bool, is set take the nearest pixel instead.
    """
    corners = coordinates >> _FRACTION_BITS
    fractions = (coordinates & (_ONE - 1)) * (1 / _ONE)
    if is_nearest is not None:
        fractions = torch.where(is_nearest[:, None, None, None], fractions.round(), fractions)
    widths = widths[:, None, None]
    steps = torch.arange(2, device=words.device)[:, None, None, None]
    neighbor_offsets = offsets[:, None, None] + steps[:, None] * widths + steps
    indices = corners[:, 1] * widths + corners[:, 0] + neighbor_offsets
    neighbors = _split_bytes(words[indices]).float()  # [2 rows, 2 columns, B, S, S, 4]
    rows = torch.lerp(neighbors[:, 0], neighbors[:, 1], fractions[:, 0, ..., None])
    return torch.lerp(rows[0], rows[1], fractions[:, 1, ..., None]).round().to(torch.uint8)


def _split_bytes(words: Tensor) -> Tensor:
    """Add a last dimension with the 4 bytes of each little-endian word."""
    if torch.compiler.is_compiling():  # Inductor does not fuse a view that changes the item size
        shifts = 8 * torch.arange(CHANNELS_PER_WORD, dtype=torch.int32, device=words.device)
        return (words[..., None] >> shifts) & 255
    return words.contiguous().view(torch.uint8).unflatten(-1, (-1, CHANNELS_PER_WORD))

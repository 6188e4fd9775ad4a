"""Control of the family-wise error rate."""

import numpy as np
from numpy.typing import ArrayLike


def holm(p_values: ArrayLike) -> np.ndarray:
    """Return the p-values adjusted by Holm's step-down method, in the given order."""
    return adjust_p_values(np.asarray(p_values, float)[:, None])[:, 0]


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's method to [pairs, hypotheses], where at most one hypothesis of a pair is true.

    As in Shaffer's modification, a pair's share of alpha is reallocated only when all its
    hypotheses are rejected. NaN marks a hypothesis that a pair does not have.
    """
    flat_p_values = p_values.ravel()
    order = np.argsort(flat_p_values)
    max_p_values = np.sort(np.nanmax(p_values, axis=1, initial=0))
    remaining_pair_counts = len(p_values) - np.searchsorted(max_p_values, flat_p_values[order])
    adjusted = np.empty_like(flat_p_values)
    adjusted[order] = np.maximum.accumulate(flat_p_values[order] * remaining_pair_counts)
    return adjusted.clip(max=1).reshape(p_values.shape)

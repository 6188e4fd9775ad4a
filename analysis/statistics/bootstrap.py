"""A cluster bootstrap of a split: its groups are resampled, with the same draws for every run."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from ...trainables.evaluation.predictions import Predictions

DRAW_COUNT = 1000
MIN_DRAW_COUNT = 200
"""Estimates a standard error to within about 5%."""
_MAX_EXPLORATORY_DRAWS = 80_000
# Bounds the memory of a metric's [draws, images] temporaries, at 32 MB each.
_MAX_CHUNK_SIZE = 4_000_000


def select_exploratory_draw_count(run_count: int) -> int:
    """Return the draws for an interval outside the plan, which are fewer in a large sweep."""
    return min(max(_MAX_EXPLORATORY_DRAWS // run_count, MIN_DRAW_COUNT), DRAW_COUNT)


def resample_groups(
    groups: Sequence[str], draw_count: int = DRAW_COUNT, seed: int = 0
) -> np.ndarray:
    """Return [draws, images]: how often each image is drawn, along with its whole group."""
    names, group_indices = np.unique(groups, return_inverse=True)
    drawn_groups = np.random.default_rng(seed).integers(len(names), size=(draw_count, len(names)))
    cells = drawn_groups * draw_count + np.arange(draw_count)[:, None]
    counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(len(names), draw_count)
    return counts[group_indices].astype(float).T  # column-major, as metrics gather whole columns


def bootstrap_metric(
    runs: Sequence[Predictions], metric: str, draw_count: int = DRAW_COUNT
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [runs] scores in `<task>.<metric>` of `runs` on one split, and [runs, draws] more.

    The draws depend only on the groups, so separate calls for one split are paired too.
    """
    groups = runs[0].groups
    chunk_length = max(_MAX_CHUNK_SIZE // len(groups), 1)
    chunks = []
    for start in range(0, draw_count + 1, chunk_length):
        weights = resample_groups(groups, min(chunk_length, draw_count + 1 - start), seed=start)
        if start == 0:
            weights[0] = 1  # the split itself, which saves a call for each run
        # The products are small, and on a busy machine BLAS threads mostly wait for each other.
        with threadpool_limits(1, "blas"):
            chunks.append([run.compute_metric_draws(metric, weights) for run in runs])
    scores = np.concatenate(chunks, axis=1)
    return scores[:, 0], scores[:, 1:]

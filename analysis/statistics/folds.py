"""Which fold of a cross-validation each seed belongs to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np


class FoldDesign(NamedTuple):
    """The fold of each seed. Fewer than `fold_count` folds may have one."""

    fold_by_seed: Mapping[Any, Any]
    fold_count: int

    def group_seeds(self, seeds: Iterable[Any]) -> dict[Any, list[Any]]:
        """Return `seeds` by their fold."""
        seeds_by_fold = defaultdict(list)
        for seed in seeds:
            seeds_by_fold[self.fold_by_seed[seed]].append(seed)
        return dict(seeds_by_fold)


def average_by_fold(
    values: Mapping[Any, float | np.ndarray], folds: FoldDesign | None
) -> np.ndarray:
    """Stack `values[seed]`: a row for each seed or, with `folds`, the mean of each fold's seeds.

    The seeds of one fold share its data, so they are not independent observations.
    """
    if folds is None:
        return np.array(list(values.values()), float)
    fold_seeds = folds.group_seeds(values).values()
    return np.array([sum(values[seed] for seed in seeds) / len(seeds) for seeds in fold_seeds])

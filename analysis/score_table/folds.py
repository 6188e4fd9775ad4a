"""Pairs a table's scores by seed or, in cross-validation, by fold."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ...data.common.errors import InputError
from ...data.common.formatting import format_list, pluralize
from ..statistics.family import Scores
from ..statistics.folds import FoldDesign
from .cells import ScoreCell


class Pairing(NamedTuple):
    """How the cells of two arms correspond."""

    folds: FoldDesign | None
    """By the keys of `group_scores`. `None` if all scores are from one test set."""
    is_by_fold: bool
    """Whether those keys are folds, because seeds and folds do not correspond one to one."""

    def group_scores(
        self, cells: Sequence[ScoreCell], values: Sequence[float], arms: Sequence[str]
    ) -> Scores:
        """Return `[metric][arm][seed]`, or `[metric][arm][fold]` with the mean of its seeds."""
        grouped = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        for cell, value in zip(cells, values, strict=True):
            grouped[cell.metric][cell.arm][cell.fold if self.is_by_fold else cell.seed].append(
                value
            )
        return {
            metric: {arm: _average_groups(by_arm[arm]) for arm in arms if arm in by_arm}
            for metric, by_arm in grouped.items()
        }


def resolve_pairing(cells: Sequence[ScoreCell], fold_count: int | None, path: Path) -> Pairing:
    """Return the pairing of `cells`. `fold_count` defaults to the number of their folds.

    Raises `InputError` if only some cells have a fold, or if `fold_count` contradicts them.
    """
    folds = {cell.fold for cell in cells} - {""}
    if folds and (line_numbers := [cell.line_number for cell in cells if not cell.fold]):
        raise InputError(
            f"{path}, line {line_numbers[0]}: the fold is empty, though other rows have one. Give "
            "each row its fold, or remove the row."
        )
    if fold_count is not None and not folds:
        raise InputError(f"--folds is {fold_count}, but the compared rows of {path} have no fold.")
    if fold_count is not None and fold_count < max(len(folds), 2):
        raise InputError(
            f"--folds is {fold_count}, but it must be at least 2, and {path} has "
            f"{pluralize(len(folds), 'fold')}."
        )
    if len(folds) < 2 and fold_count is None:
        return Pairing(None, is_by_fold=False)
    pairs = {(cell.seed, cell.fold) for cell in cells}
    is_by_fold = not len(pairs) == len(folds) == len({seed for seed, _ in pairs})
    fold_by_key = {fold if is_by_fold else seed: fold for seed, fold in sorted(pairs)}
    return Pairing(FoldDesign(fold_by_key, fold_count or len(folds)), is_by_fold)


def describe_seed_averaging(cells: Sequence[ScoreCell]) -> list[str]:
    """Return notes on the folds in which an arm has the scores of several seeds."""
    seed_counts = Counter((cell.metric, cell.fold, cell.arm) for cell in cells)
    if max(seed_counts.values()) == 1:
        return []
    note = "Seeds on one fold are not independent, so each fold's mean is compared."
    if len({(cell.seed, cell.fold) for cell in cells}) > len({cell.seed for cell in cells}):
        note += (
            " This needs the same folds at every seed. If each seed reshuffles them, the means "
            "vary too little: compare one seed's rows."
        )
    distinct_counts = defaultdict(set)
    for (metric, fold, _), count in seed_counts.items():
        distinct_counts[metric, fold].add(count)
    folds = dict.fromkeys(fold for (_, fold), counts in distinct_counts.items() if len(counts) > 1)
    if not folds:
        return [note]
    return [
        note,
        f"The arms' means are over different numbers of seeds in fold {format_list(folds)}.",
    ]


def _average_groups(groups: Mapping[str, Sequence[float]]) -> dict[str, float]:
    # Sorting by length first puts integer keys in numeric order.
    keys = sorted(groups, key=lambda key: (len(key), key))
    return {key: fmean(groups[key]) for key in keys}

"""Which cross-validation fold each seed uses, and what a search takes from the test folds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..data.common.errors import InputError
from ..data.common.formatting import format_list
from ..data.config import DataConfig
from .spec.schema import SeedRange, Seeds


def find_seed_fold(seeds: Seeds | None, seed: int, fold_count: int) -> int:
    """Return the index of `seed` modulo `fold_count`, or 0 for a search's tuning seed."""
    if isinstance(seeds, tuple):
        return seeds.index(seed) % fold_count if seed in seeds else 0
    return max(seed, 0) % fold_count


def mark_tuned(config: DataConfig) -> DataConfig:
    """Return `config` such that no fold tests on the groups that a search validates on."""
    return config.model_copy(update={"split": config.split.model_copy(update={"tuned": True})})


def validate_seed_range(seeds: Seeds | None, fold_count: int) -> None:
    """Raise `InputError` if the stopping rule would count one fold's test images twice."""
    if isinstance(seeds, SeedRange) and seeds.max > fold_count:
        raise InputError(
            f"seeds.max is {seeds.max}, but there are {fold_count} folds, and the stopping rule "
            "needs another fold for each seed. Use as many folds as seeds.max, or a fixed number "
            "of seeds."
        )


def describe_unused_folds(seeds: Sequence[int], fold_count: int) -> list[str]:
    """Return one warning if there are fewer `seeds` than folds, else none."""
    unused_folds = list(range(len(seeds), fold_count))
    if not unused_folds:
        return []
    return [
        f"Only {len(seeds)} of the {fold_count} folds are run, as each seed uses one. Set seeds "
        f"to {fold_count} to run fold {format_list(unused_folds)} too."
    ]


@contextmanager
def prefix_fold_errors(fold: int | None) -> Iterator[None]:
    """Prefix an `InputError` with `fold`, unless it is the first, whose errors may be general."""
    try:
        yield
    except InputError as error:
        if not fold:
            raise
        raise InputError(f"In fold {fold}: {error} Fewer folds may avoid this.") from error

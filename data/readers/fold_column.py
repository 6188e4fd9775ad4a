"""The cross-validation folds that a column of the user's table gives."""

import re
from dataclasses import replace
from functools import lru_cache

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting, suggest_name
from ..common.table_io import normalize_cell
from ..config import MAX_FOLDS, DatasetConfig
from ..names import parse_split
from ..scalar_columns import parse_number
from ..schema import Dataset
from .columns import is_fold_column

_FOLD_PREFIX = re.compile(r"^(k?fold|cv|split)[ _-]?")
_TEST = "test"


def _find_fold_columns(dataset: Dataset, config: DatasetConfig) -> list[str]:
    """Return the column that `columns.fold` names, or else those that are named like `fold`.

    Raises `InputError` if the named column is missing.
    """
    columns = [c for c in dataset.metadata_columns if is_fold_column(c, config.columns)]
    if config.columns.fold and not columns:
        [name] = config.columns.fold
        message = f"data.columns.fold: no table has a further column '{name}'."
        if dataset.metadata_columns:
            message += f" {suggest_name(name, dataset.metadata_columns)}"
        raise InputError(message)
    return columns


def note_unused_fold_columns(dataset: Dataset, config: DatasetConfig) -> Dataset:
    """Return `dataset` with a note for each fold column, for a spec that asks for no folds."""
    notes = (
        f"The column '{column}' is not used. To cross-validate on its folds, set "
        "data.columns.fold to its name."
        for column in _find_fold_columns(dataset, config)
    )
    return dataset.add_notes(*notes)


def read_fold_column(dataset: Dataset, config: DatasetConfig) -> Dataset:
    """Return `dataset` with `fold_names` and each sample's fold, if it has a fold column.

    A cell of -1 or `test` puts its sample in the test split. Raises `InputError` for a cell that
    is empty or names no fold, and for too few or too many folds.
    """
    columns = _find_fold_columns(dataset, config)
    if not columns:
        return dataset
    remedy = f"To let stagesweep assign the folds, set {format_setting('columns.fold', [])}."
    if len(columns) > 1:
        raise InputError(
            f"The table has several fold columns: {format_list(columns)}. Set data.columns.fold "
            f"to one of them. {remedy}"
        )
    [column] = columns
    if conflicts := dataset.conflicting_cells.get(column):
        raise InputError(
            f"The column '{column}' differs between the rows of one image: "
            f"{format_list(conflicts, 5)}. {remedy}"
        )
    index = dataset.metadata_columns.index(column)
    names, invalid = [], []
    for sample in dataset.samples:
        cell = sample.metadata[index] if sample.metadata else ""
        name = _TEST if sample.split == "test" else _parse_fold_name(cell)
        if not name:
            invalid.append(f"{sample.image} ({repr(cell) if cell else 'empty'})")
        elif name == _TEST and sample.split not in ("", "test"):
            invalid.append(f"{sample.image} ('{cell}', but its split is {sample.split})")
        names.append(name)
    if invalid:
        raise InputError(
            f"The column '{column}' gives no fold for {len(invalid):,} of {len(names):,} images: "
            f"{format_list(invalid, 5)}. A cell holds a number or a letter, or -1 or `test` for "
            f"the test split. {remedy}"
        )
    fold_names = sorted(set(names) - {_TEST}, key=lambda name: (len(name), name))
    if not 2 <= len(fold_names) <= MAX_FOLDS:
        raise InputError(
            f"The column '{column}' must give 2 to {MAX_FOLDS} folds, but gives "
            f"{len(fold_names):,}. {remedy}"
        )
    folds = {name: fold for fold, name in enumerate(fold_names)}
    samples = (
        sample._replace(split="test") if name == _TEST else sample._replace(fold=folds[name])
        for sample, name in zip(dataset.samples, names, strict=True)
    )
    return replace(
        dataset, samples=tuple(samples), fold_column=column, fold_names=tuple(fold_names)
    )


@lru_cache(maxsize=1024)
def _parse_fold_name(cell: str) -> str:
    """Return a fold's number or upper-case letter, `test`, or "" if `cell` is none of them."""
    text = _FOLD_PREFIX.sub("", normalize_cell(cell).lower())
    number = parse_number(text)
    if number == -1 or parse_split(text) == "test":
        return _TEST
    if number is not None and number >= 0 and number.is_integer():
        return str(int(number))
    return text.upper() if len(text) == 1 and text.isalpha() else ""

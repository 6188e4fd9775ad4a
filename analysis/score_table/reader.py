"""Reads a long or wide table of scores into cells, each with its metric, arm, seed and fold."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ...data.common.config import match_case_insensitive
from ...data.common.errors import InputError
from ...data.common.formatting import format_list
from ...data.common.table_io import (
    Table,
    normalize_cell,
    normalize_column_name,
    read_table,
    unify_spelling,
)
from ...trainables.metric_names import FINAL_SUFFIX, split_final_suffix
from ..config import CompareSettings
from .cells import ScoreCell, is_text_cell
from .columns import find_non_arms, find_non_metrics

_SUMMARY_LABEL = re.compile("mean|average|avg|median|sd|std|stdev|total|sum|min|max", re.I)
_SEED_COLUMNS = ("seed", "randomseed", "randomstate")
_FOLD_COLUMNS = ("fold", "cvfold", "kfold", "testfold", "foldid", "foldidx", "foldindex")
_POOLED_FOLD_LABEL = re.compile(f"{_SUMMARY_LABEL.pattern}|all|overall|pooled|oof", re.I)
_SWEEP_COLUMNS = ("arm", "seed", "split", "metric", "value", "fold")
_ARM_COLUMNS = ("method", "model", "approach", "algorithm", "variant", "config", "experiment")


class _ScoreColumn(NamedTuple):
    """The metric, the arm and the text of a column's cell in each row."""

    metrics: Sequence[str]
    arms: Sequence[str]
    texts: Sequence[str]


class ScoreCells(NamedTuple):
    """The cells of the selected split and metrics, and notes on what was excluded."""

    cells: list[ScoreCell]
    notes: list[str]
    tests_on_folds: bool
    """False if the cells' folds, if any, differ in their training data but not as test sets."""


def read_score_cells(path: Path, settings: CompareSettings) -> ScoreCells:
    """Return the cells that `settings` select.

    Raises `InputError` if the layout is ambiguous, or a row lacks its seed or arm.
    """
    table = read_table(path, _is_header, "a seed column or a fold")
    folds = _read_identifiers(table, _FOLD_COLUMNS)
    seeds = _read_identifiers(table, _SEED_COLUMNS) if table.find_column(*_SEED_COLUMNS) else folds
    splits = unify_spelling(table.get_column("split"))
    selected_split = _select_split(splits, settings.split, path)
    columns, notes = _find_score_columns(table, settings.baseline)
    tests_on_folds = True
    if tuple(map(normalize_column_name, table.header)) == _SWEEP_COLUMNS:
        # In a sweep, validation selects the checkpoints, and a shared split's rows have no fold.
        own_folds = (
            fold for fold, split in zip(folds, splits, strict=True) if split == selected_split
        )
        is_shared = not any(own_folds)
        tests_on_folds = not is_shared and selected_split != "validation"
        if is_shared:
            fold_by_seed = {seed: fold for seed, fold in zip(seeds, folds, strict=True) if fold}
            folds = [fold_by_seed.get(seed, "") for seed in seeds]
    metrics = {metric for column in columns for metric in column.metrics}
    if settings.metrics:
        metrics = {match_name(name, metrics, "metric") for name in settings.metrics}
    elif final_metrics := _find_final_metrics(metrics):
        metrics -= final_metrics
        notes.append(
            f"The {FINAL_SUFFIX} metrics are left out. To test one, name it: "
            f"--metric {shlex.quote(min(final_metrics))}."
        )

    cells = []
    summary_rows = []
    for index, (line_number, seed) in enumerate(zip(table.line_numbers, seeds, strict=True)):
        arm = columns[0].arms[index] if columns else ""
        # A spreadsheet's total row may sum the seeds too. An arm named `max` has several rows.
        if _SUMMARY_LABEL.fullmatch(arm) and columns[0].arms.count(arm) == 1:
            summary_rows.append(f"line {line_number} ({arm})")
        elif _SUMMARY_LABEL.fullmatch(seed):
            summary_rows.append(f"line {line_number} ({seed})")
        elif _POOLED_FOLD_LABEL.fullmatch(folds[index]):
            summary_rows.append(f"line {line_number} ({folds[index]})")
        elif not seed or not all(column.arms[index] for column in columns):
            raise InputError(f"{path}, line {line_number}: the seed or the arm is empty.")
        elif splits[index] == selected_split:
            cells += [
                ScoreCell(
                    line_number,
                    column.metrics[index],
                    column.arms[index],
                    seed,
                    folds[index],
                    column.texts[index],
                )
                for column in columns
                if column.metrics[index] in metrics
            ]
    if summary_rows:
        notes.insert(0, f"Summary rows, left out: {format_list(summary_rows)}.")
    if len(set(splits)) > 1:
        notes.append(f"Only the split '{selected_split}' is compared.")
    return ScoreCells(cells, notes, tests_on_folds)


def match_name(name: str, valid_names: Collection[str], kind: str) -> str:
    """Return the table's spelling of a metric or split `name`, or raise `InputError`."""
    return match_case_insensitive(name, sorted(valid_names), f"The table has no {kind} '{name}'.")


def _find_final_metrics(metrics: Collection[str]) -> set[str]:
    """Return the names that repeat a sweep's `<prefix>.<metric>` at the last checkpoint."""
    final_metrics = set()
    for metric in metrics:
        name, is_final = split_final_suffix(metric)
        if is_final and "." in name and name in metrics:
            final_metrics.add(metric)
    return final_metrics


def _is_header(keys: set[str]) -> bool:
    return len(keys) > 1 and not keys.isdisjoint((*_SEED_COLUMNS, *_FOLD_COLUMNS))


def _find_score_columns(table: Table, baseline: str | None) -> tuple[list[_ScoreColumn], list[str]]:
    """Return the columns that hold scores, and a note on those that were excluded."""
    metrics = [cell or "value" for cell in unify_spelling(table.get_column("metric"))]
    arm_column = table.find_column("arm") or _find_arm_column(table)
    key_names = (*_SEED_COLUMNS, *_FOLD_COLUMNS, "metric", "split")
    key_columns = {arm_column, *map(table.find_column, key_names)}
    # pandas writes its index as a column without a name.
    names = [name for name in table.header if name and name not in key_columns]
    texts = {name: table.get_column(name) for name in names}
    if not arm_column:
        excluded_names = find_non_arms(texts, baseline)
        names = [name for name in names if name not in excluded_names]
        columns = [_ScoreColumn(metrics, [name] * len(metrics), texts[name]) for name in names]
        return columns, _describe_excluded_columns(excluded_names, "arms")

    arms = unify_spelling(table.get_column(arm_column))
    value_column = table.find_column("value", "score")
    metric_column = table.find_column("metric")
    if value_column:
        excluded_names = [name for name in names if name != value_column]
    else:
        excluded_names = find_non_metrics(texts, arms)
    names = [name for name in names if name not in excluded_names]
    if not names or (metric_column and len(names) > 1):
        raise InputError(f"{table.path} has the arm column '{arm_column}' but no value column.")
    if value_column or metric_column:
        columns = [_ScoreColumn(metrics, arms, texts[name]) for name in names]
    else:
        columns = [_ScoreColumn([name] * len(arms), arms, texts[name]) for name in names]
    return columns, _describe_excluded_columns(excluded_names, "metrics")


def _find_arm_column(table: Table) -> str | None:
    for key in _ARM_COLUMNS:
        name = table.find_column(key)
        # In a wide table `model` may be an arm, whose cells are numbers.
        if name and any(map(is_text_cell, table.get_column(name))):
            return name
    return None


def _describe_excluded_columns(names: Sequence[str], kind: str) -> list[str]:
    return [f"Columns that are not taken as {kind}: {format_list(names, 50)}."] if names else []


def _read_identifiers(table: Table, column_names: Sequence[str]) -> list[str]:
    """Return a seed or fold column, normalized so that `04`, `4.0` and `4` are equal."""
    seeds = (normalize_cell(cell).casefold() for cell in table.get_column(*column_names))
    return [str(int(seed)) if seed.isdecimal() else seed for seed in seeds]


def _select_split(splits: Sequence[str], requested_split: str | None, path: Path) -> str:
    names = set(splits)
    if requested_split is None:
        if len(names) <= 1:
            return next(iter(names), "")
        if "test" not in map(str.casefold, names):
            raise InputError(
                f"{path} has several splits ({format_list(sorted(names))}). "
                "Choose one with --split."
            )
    return match_name(requested_split or "test", names, "split")

"""Parses cells as spreadsheets write them: with decimal commas, percent or Unicode minus signs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...data.common.errors import InputError
from ...data.common.table_io import normalize_cell

_DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.I)
_DECIMAL_PREFIX = re.compile(r"[+-]?\d*[.,]\d+(?![.,\d])")
_THOUSANDS_GROUPING = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class ScoreCell(NamedTuple):
    """The unparsed `text` of one score, with its line number and its keys."""

    line_number: int
    metric: str
    arm: str
    seed: str
    fold: str
    text: str


def is_text_cell(text: str) -> bool:
    """Return whether a cell holds text. One such as `0.91 ± 0.02` is a malformed score instead."""
    number = _normalize_number(text)
    is_score = _DECIMAL.fullmatch(number) or _DECIMAL_PREFIX.match(number)
    return bool(normalize_cell(text)) and not is_score


def parse_numbers(texts: Sequence[str]) -> list[float]:
    """Return the values of those `texts` that are numbers, ignoring percent signs."""
    numbers = map(_normalize_number, texts)
    return [_parse_decimal(number) for number in numbers if _DECIMAL.fullmatch(number)]


def parse_scores(cells: Sequence[ScoreCell], path: Path) -> list[float]:
    """Return each cell's value, with `95%` as 0.95 and a comma as a decimal separator.

    Raises `InputError` for a cell that is not a number, a comma that may separate thousands, or
    a metric of which only some cells have a percent sign.
    """
    numbers = [_normalize_number(cell.text) for cell in cells]
    for cell, number in zip(cells, numbers, strict=True):
        if not _DECIMAL.fullmatch(number):
            raise InputError(
                f"{path}, line {cell.line_number}: '{cell.text}' is not a plain number."
            )
    _validate_commas(cells, numbers, path)
    percent_metrics = find_percent_metrics(cells)
    values = []
    for cell, number in zip(cells, numbers, strict=True):
        is_percent = cell.metric in percent_metrics
        if is_percent and not cell.text.endswith("%"):
            raise InputError(
                f"{path}, line {cell.line_number}: '{cell.text}' lacks the % of the other scores."
            )
        value = _parse_decimal(number)
        values.append(value / 100 if is_percent else value)
    return values


def find_percent_metrics(cells: Sequence[ScoreCell]) -> set[str]:
    """Return the metrics that have a cell with a percent sign."""
    return {cell.metric for cell in cells if cell.text.endswith("%")}


def _validate_commas(cells: Sequence[ScoreCell], numbers: Sequence[str], path: Path) -> None:
    comma_indices = [index for index, number in enumerate(numbers) if "," in number]
    if not comma_indices:
        return
    has_decimal_point = any("." in number for number in numbers)
    if has_decimal_point or all(_THOUSANDS_GROUPING.fullmatch(numbers[i]) for i in comma_indices):
        cell = cells[comma_indices[0]]
        raise InputError(
            f"{path}, line {cell.line_number}: the comma in '{cell.text}' could mark decimals or "
            "thousands. Write all numbers with a decimal point."
        )


def _normalize_number(text: str) -> str:
    return text.replace("−", "-").removesuffix("%").strip()


def _parse_decimal(number: str) -> float:
    return float(number.replace(",", "."))

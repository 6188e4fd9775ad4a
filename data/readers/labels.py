"""Classes and findings from the cells of a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum

from ..common.errors import InputError
from ..common.formatting import format_list
from ..common.table_io import Table, normalize_cell, normalize_column_name, unify_spelling


class Flag(StrEnum):
    POSITIVE = "positive"
    NEGATIVE = "negative"
    UNCERTAIN = "uncertain"
    EMPTY = "empty"


_FLAG_WORDS = {"true": Flag.POSITIVE, "yes": Flag.POSITIVE, "": Flag.EMPTY}
_FLAG_WORDS |= {"false": Flag.NEGATIVE, "no": Flag.NEGATIVE}
# CheXpert writes -1 for an uncertain finding.
_FLAG_NUMBERS = {1.0: Flag.POSITIVE, 0.0: Flag.NEGATIVE, -1.0: Flag.UNCERTAIN}
_MAX_ERROR_SHARE = 0.02
_NO_FINDING_KEYS = ("nofinding", "nofindings", "none", "")
_INTEGER = re.compile(r"\+?(\d+)([.,]0+)?")

type Findings = tuple[str, ...]


def normalize_labels(cells: Sequence[str]) -> list[str]:
    """Give each class one spelling, and make cells such as `NA` empty."""
    distinct_cells = set(cells)
    # Beside `+` or `++`, a minus is a grade. Otherwise it marks a missing value.
    is_graded = any(cell.startswith("+") or cell.endswith("+") for cell in distinct_cells)
    labels = {c: c if is_graded and c == "-" else normalize_cell(c) for c in distinct_cells}
    spellings = defaultdict(set)
    for label in labels.values():
        if match := _INTEGER.fullmatch(label):
            spellings[match[1].lstrip("0") or "0"].add(label)
    numbers = {s: number for number, group in spellings.items() if len(group) > 1 for s in group}
    return unify_spelling([numbers.get(labels[cell], labels[cell]) for cell in cells])


def split_findings(labels: Sequence[str]) -> list[Findings] | None:
    """Return each cell's findings, or `None` if the cells are single classes."""
    separator = _find_separator({label.casefold() for label in set(labels)})
    if separator is None:
        return None
    parts = {label: _split_cell(label, separator) for label in set(labels)}
    names = [name for cell_parts in parts.values() for name in cell_parts]
    spellings = dict(zip(names, unify_spelling(names), strict=True))
    findings = {
        label: tuple(sorted({spellings[name] for name in cell_parts if is_finding(name)}))
        for label, cell_parts in parts.items()
    }
    return [findings[label] for label in labels]


def is_flag_column(cells: Sequence[str]) -> bool:
    """A few other values are typing errors, which `read_flag_columns` then names."""
    counts = Counter(cells)
    flags = {cell: parse_flag(cell) for cell in counts}
    error_count = sum(counts[cell] for cell, flag in flags.items() if flag is None)
    has_flags = any(normalize_cell(cell) and flag is not None for cell, flag in flags.items())
    return has_flags and error_count <= max(len(cells) >= 8, _MAX_ERROR_SHARE * len(cells))


def read_flag_columns(table: Table, columns: Sequence[str]) -> list[Findings]:
    """Return the columns that are 1 in each row. Raises `InputError` for a cell not 0 or 1."""
    cells = [table.get_column(column) for column in columns]
    flags = {cell: parse_flag(cell) for column_cells in cells for cell in set(column_cells)}
    rows = []
    for line_number, *row in zip(table.line_numbers, *cells, strict=True):
        if any(flags[cell] is None for cell in row):
            raise InputError(
                f"{table.path}, line {line_number}: each of {format_list(columns, 9)} must be 0 "
                f"or 1, but they are {format_list(row, 9)}. Correct it, or set data.columns.label."
            )
        pairs = zip(columns, row, strict=True)
        rows.append(tuple(name for name, cell in pairs if flags[cell] is Flag.POSITIVE))
    return rows


def select_one_hot_classes(
    table: Table, columns: Sequence[str], rows: Sequence[Findings]
) -> list[str]:
    """Return each row's one set column. Raises `InputError` for a row with another count."""
    for line_number, row in zip(table.line_numbers, rows, strict=True):
        if len(row) != 1:
            raise InputError(
                f"{table.path}, line {line_number}: exactly one of {format_list(columns, 9)} "
                f"must be 1 and the others 0, but {len(row)} are 1."
            )
    return [row[0] for row in rows]


def parse_flag(cell: str) -> Flag | None:
    text = normalize_cell(cell).lower()
    try:
        return _FLAG_NUMBERS.get(float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")))
    except ValueError:
        return _FLAG_WORDS.get(text)


def is_finding(name: str) -> bool:
    return normalize_column_name(name) not in _NO_FINDING_KEYS


def _split_cell(cell: str, separator: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):
        return [part.strip(" '\"") for part in cell[1:-1].split(",")]
    return [part.strip() for part in cell.split(separator) if part.strip()]


def _find_separator(labels: set[str]) -> str | None:
    if any("|" in label for label in labels):
        return "|"
    if any(re.fullmatch(r"\[.*,.*\]", label) for label in labels):
        return ","
    for separator in ";,/ ":
        # Class names contain these too, as in `melanoma, NOS`, so the parts have to recur.
        cells = [_split_cell(label, separator) for label in labels]
        counts = Counter(part for parts in cells for part in set(parts))
        combinations = [parts for parts in cells if len(parts) > 1]
        recurring = [parts for parts in combinations if all(counts[part] > 1 for part in parts)]
        is_numeric = all(part.isdigit() for part in counts)
        has_single_parts = any(part in labels for parts in recurring for part in parts)
        if separator == " ":
            has_single_parts = is_numeric or all(part in labels for part in counts)
        if recurring and len(recurring) >= len(combinations) / 2 and has_single_parts:
            return separator
    return None

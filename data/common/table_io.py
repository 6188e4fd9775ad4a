"""Delimited text and workbooks as people save them, and CSV that spreadsheets open safely."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from .atomic_io import write_text
from .errors import InputError

MAX_TABLE_BYTES = 200_000_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_MISSING_VALUES = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "-"))
# A spreadsheet evaluates a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")

type HeaderTest = Callable[[set[str]], bool]
type _NumberedRow = tuple[int, list[str]]

csv.field_size_limit(MAX_TABLE_BYTES)  # run-length masks exceed the default of 128 kB


class MissingHeaderError(InputError):
    """The file is readable, but no row passes the header test."""


def normalize_column_name(name: str) -> str:
    """Map `Lesion ID`, `lesion-id`, `LesionID` and `lesion_id` to one key."""
    return _NON_ALPHANUMERIC.sub("", name.casefold())


@dataclass(frozen=True)
class Table:
    """Trimmed text cells under a header, with each row's line number for messages."""

    path: Path
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    line_numbers: Sequence[int]

    def find_column(self, *names: str) -> str | None:
        """Return the header's spelling of the first of `names` that it has."""
        keys = [normalize_column_name(cell) for cell in self.header]
        for name in names:
            key = normalize_column_name(name)
            if keys.count(key) > 1:
                raise InputError(f"{self.path} has two columns called '{name}'. Rename one.")
            if key in keys:
                return self.header[keys.index(key)]
        return None

    def get_column(self, *names: str) -> list[str]:
        """Return the cells of the first of these columns that exists, or empty cells."""
        name = names[0] if len(names) == 1 and names[0] in self.header else None
        if name is None or self.header.count(name) > 1:
            name = self.find_column(*names)
        if name is None:
            return [""] * len(self.rows)
        index = self.header.index(name)
        return [row[index] for row in self.rows]


def read_table(
    path: Path, is_header: HeaderTest, header_description: str, sheet: str | None = None
) -> Table:
    """Read the table below the first wide row whose column keys pass `is_header`.

    A workbook is read from `sheet`, by default its first. Raises `MissingHeaderError`, with
    `header_description`, if no row passes, and `InputError` if the file is malformed.
    """
    if path.name.lower().endswith(WORKBOOK_SUFFIXES):
        sheets = read_workbook(path)
        readings = {"": sheets[sheet] if sheet else next(iter(sheets.values()), [])}
        text = ""
    else:
        text = read_text(path)
        readings = {
            delimiter: _parse_rows(text[:1_000_000], delimiter) for delimiter in _DELIMITERS
        }
    candidates = [
        (delimiter, line_number, row)
        for delimiter, rows in readings.items()
        for line_number, row in islice(rows, _MAX_TITLE_ROWS)
        if is_header({normalize_column_name(cell) for cell in row if cell})
    ]
    if not candidates:
        raise MissingHeaderError(f"{path} has no header row with {header_description}.")
    # The delimiter that gives the most cells, and then the first row that is nearly that wide.
    delimiter, _, widest = max(candidates, key=lambda item: sum(map(bool, item[2])))
    header_line, header = next(
        (line_number, row)
        for row_delimiter, line_number, row in candidates
        if row_delimiter == delimiter and sum(map(bool, row)) > 0.6 * sum(map(bool, widest))
    )
    rows, line_numbers = [], []
    for line_number, row in _parse_rows(text, delimiter) if delimiter else readings[""]:
        if line_number <= header_line or row == header:
            continue
        if delimiter:
            _validate_row(row, len(header), delimiter, f"{path}, line {line_number}")
        rows.append([cell.strip() for cell in row] + [""] * (len(header) - len(row)))
        line_numbers.append(line_number)
    return Table(path, [" ".join(name.split()) for name in header], rows, line_numbers)


def read_workbook(path: Path) -> dict[str, list[_NumberedRow]]:
    """Return the non-empty rows of each visible, non-empty sheet, as text."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _validate_size(path)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = (
                s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            )
            has_merges = not path.name.lower().endswith(".ods")
            sheets = {name: _read_sheet(workbook, name, has_merges) for name in names}
    except (CalamineError, OSError) as error:
        raise InputError(f"{path} is not a readable workbook: {error}.") from error
    return {name: rows for name, rows in sheets.items() if rows}


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which no text can run as a formula. `read_table` restores the text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in (header, *rows)
    )
    write_text(path, text.getvalue())


def normalize_cell(cell: str) -> str:
    """Undo what spreadsheets and pandas do to cells: `NA` is empty and `1.0` is `1`."""
    if cell.casefold() in _MISSING_VALUES:
        return ""
    integer, _, fraction = cell.replace(",", ".").partition(".")
    return integer if integer.isdigit() and fraction in ("0", "00") else cell


def unify_spelling(cells: Sequence[str]) -> list[str]:
    """Give cells that differ only in case, spacing or Unicode form their most common spelling."""
    counts = Counter(cells)
    spellings: dict[str, str] = {}
    unified = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        composed = unicodedata.normalize("NFC", cell)
        unified[cell] = spellings.setdefault(" ".join(composed.casefold().split()), composed)
    return [unified[cell] for cell in cells]


def _read_sheet(workbook: Any, name: str, has_merges: bool) -> list[_NumberedRow]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
    rows = [[_format_cell(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    # A cell that is merged over several rows, such as a patient's diagnosis, holds for each.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [(number, row) for number, row in enumerate(rows, 1) if any(row)]


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def _validate_size(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES // 10**6} MB.")


def read_text(path: Path) -> str:
    _validate_size(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _parse_rows(text: str, delimiter: str) -> Iterator[_NumberedRow]:
    """Yield each non-empty row with its first line's number. Line breaks in cells are kept."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    for cells in reader:
        row = [cell if "\n" in cell else unescape_cell(cell.strip()) for cell in cells]
        if any(row):
            yield line_number, row
        line_number = reader.line_num + 1


def _validate_row(row: Sequence[str], column_count: int, delimiter: str, location: str) -> None:
    for cell in row:
        if "\n" not in cell:
            continue
        # An unclosed quote consumes the following rows, or the rest of the last one.
        first_line, *later_lines = cell.split("\n")
        has_rows = any(line.count(delimiter) >= max(column_count - 1, 1) for line in later_lines)
        if has_rows or (later_lines == [""] and delimiter in first_line):
            raise InputError(
                f'{location}: a quote (") is not closed, so later cells would be lost.'
            )
    if any(row[column_count:]):
        raise InputError(
            f"{location}: {len(row)} cells under {column_count} column names. "
            f"Put quotes around any cell that contains {delimiter!r}."
        )


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe with which `write_table` keeps a text from running as a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

"""The column by which a table names its images."""

from collections.abc import Sequence

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..common.table_io import Table, normalize_cell
from ..names import IMAGE_SUFFIXES, MASK_WORDS, get_words
from .columns import is_id_column
from .lookup import FileLookup

_SAMPLED_CELLS = 50


def find_image_column(table: Table, file_name: str, lookup: FileLookup) -> str | None:
    """Find the column by its cells: file names are the best evidence, and numbers the weakest.

    Raises `InputError` if several columns fit equally, or if the header is a row of data.
    """
    if any(_is_file_name(cell, file_name, lookup) for cell in table.header):
        raise InputError(
            f"{table.path} starts with data ({format_list(table.header, 3)}). Add a header row, "
            f"such as image,label. If it is no label table, set "
            f"{format_setting('ignore', [file_name])}."
        )
    ranks = {}
    for column in dict.fromkeys(filter(None, table.header)):
        cells = _sample_cells(table, column)
        if get_words(column) & MASK_WORDS or not has_file_names(table, column, file_name, lookup):
            continue
        if any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells):
            ranks[column] = 2
        elif not all(cell.isdigit() for cell in cells):
            ranks[column] = 1
        elif is_id_column(column) and len(set(table.get_column(column))) == len(table.rows):
            ranks[column] = 0
    columns = [column for column, rank in ranks.items() if rank == max(ranks.values())]
    if len({tuple(table.get_column(column)) for column in columns}) > 1:
        options = (format_setting("columns.image", column) for column in columns)
        raise InputError(f"{table.path} has several image columns. Set {' or '.join(options)}.")
    return columns[0] if columns else None


def has_file_names(table: Table, column: str, file_name: str, lookup: FileLookup) -> bool:
    cells = _sample_cells(table, column)
    return sum(bool(lookup.find_files(cell, file_name)) for cell in cells) > len(cells) / 2


def has_patient_ids(table: Table, column: str, lookup: FileLookup) -> bool:
    cells = _sample_cells(table, column)
    return sum(bool(lookup.find_patient_files(cell)) for cell in cells) > len(cells) / 2


def _is_file_name(cell: str, file_name: str, lookup: FileLookup) -> bool:
    """A word such as `image` may name a column and also a file."""
    is_word = not any(character.isdigit() or character == "." for character in cell)
    return not is_word and not cell.isdigit() and bool(lookup.find_files(cell, file_name))


def _sample_cells(table: Table, column: str) -> Sequence[str]:
    index = table.header.index(column)
    return [normalize_cell(r[index]) for r in table.rows[:: len(table.rows) // _SAMPLED_CELLS + 1]]

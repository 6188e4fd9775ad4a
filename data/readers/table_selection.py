"""Which of a directory's tables describe its images, and by which column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..common.table_io import (
    WORKBOOK_SUFFIXES,
    MissingHeaderError,
    Table,
    normalize_column_name,
    read_table,
    read_workbook,
)
from ..config import DatasetConfig
from ..names import find_split_in_path
from ..templates import PathTemplate, escape_literal
from .columns import IMAGE_COLUMNS, has_image_column, is_id_column
from .file_index import FileIndex
from .image_column import find_image_column, has_file_names, has_patient_ids
from .lookup import FileLookup

_SUFFIXES = (".csv", ".tsv", ".tab", *WORKBOOK_SUFFIXES)


@dataclass(frozen=True)
class ImageTable:
    name: str
    """Relative to the data directory. A workbook with several sheets has `#SHEET` appended."""
    file_name: str
    table: Table
    image_column: str
    is_per_patient: bool = False
    """Each row stands for all images of a directory or of a DICOM patient."""
    split: str = ""
    """The split that its name gives."""


def select_tables(index: FileIndex, lookup: FileLookup, config: DatasetConfig) -> list[ImageTable]:
    """Return the tables to read. Raises `InputError` if that takes a choice by the user."""
    selection = config.table
    if selection is None and index.selected_table:
        selection = (escape_literal(index.selected_table),)
    tables, errors = [], []
    for name, file_name, sheet in _list_tables(index, selection):
        try:
            tables.append(_read_image_table(index, lookup, config, name, file_name, sheet))
        except MissingHeaderError as error:
            # Tables deep in the tree are usually measurements, and other sheets are legends.
            if (selection and "#" not in name) or name.count("/") < 2:
                errors.append((file_name, error))
    file_names = {table.file_name for table in tables}
    errors = [(file_name, error) for file_name, error in errors if file_name not in file_names]
    if errors and (selection or not tables):
        # To read only the directories could silently drop the user's labels and groups.
        remedy = format_setting("ignore", list(dict.fromkeys(name for name, _ in errors))[:10])
        raise InputError(f"{errors[0][1]} If it is no label table, set {remedy}.")
    if len(tables) <= 1:
        return tables
    splits = [find_split_in_path(table.name) for table in tables]
    if all(splits) and len(set(splits)) > 1 and (selection or len(set(splits)) == len(splits)):
        return [replace(t, split=split) for t, split in zip(tables, splits, strict=True)]
    is_per_directory = len({table.name.rpartition("/")[2] for table in tables}) == 1
    is_selected = config.table and (
        len(file_names) == len(tables) or all("#" in name for name in config.table)
    )
    if is_per_directory or is_selected:
        return tables
    options = (format_setting("table", table.name) for table in tables)
    raise InputError(
        f"{index.root} has several tables. Choose one with {format_list(options, 6)}, or combine "
        f"them with {format_setting('table', [table.name for table in tables][:20])}."
    )


def _list_tables(
    index: FileIndex, selection: Sequence[str] | None
) -> Iterator[tuple[str, str, str | None]]:
    """Yield the name, file name and sheet of each table."""
    if selection is None:
        names = (name for name in index.files if name.lower().endswith(_SUFFIXES))
        choices = [(name, "") for name in names if "submission" not in name.lower()]
    else:
        choices = [choice for text in selection for choice in _resolve_selection(index, text)]
    for file_name, selected_sheet in dict.fromkeys(choices):
        if not file_name.lower().endswith(WORKBOOK_SUFFIXES):
            yield file_name, file_name, None
            continue
        sheets = list(read_workbook(index.root / file_name))
        if selected_sheet and selected_sheet not in sheets:
            raise InputError(
                f"data.table: {file_name} has no sheet '{selected_sheet}'. "
                f"Choose from: {format_list(sheets)}."
            )
        for sheet in [selected_sheet] if selected_sheet else sheets:
            yield f"{file_name}#{sheet}" if len(sheets) > 1 else file_name, file_name, sheet


def _resolve_selection(index: FileIndex, text: str) -> list[tuple[str, str]]:
    path, separator, sheet = text.partition("#")
    if not separator or not path.lower().endswith(WORKBOOK_SUFFIXES):
        path, sheet = text, ""
    for template in (path, f"*/{path}"):
        pattern = PathTemplate(template)
        if names := [name for name in index.files if pattern.match_path(name) is not None]:
            return [(name, sheet) for name in names]
    if (index.root / path).is_file():
        return [(path, sheet)]
    tables = [name for name in index.files if name.lower().endswith(_SUFFIXES)]
    raise InputError(
        f"data.table: {index.root} has no {path}. Its tables: {format_list(tables) or 'none'}."
    )


def _read_image_table(
    index: FileIndex,
    lookup: FileLookup,
    config: DatasetConfig,
    name: str,
    file_name: str,
    sheet: str | None,
) -> ImageTable:
    path, explicit_column = index.root / file_name, config.columns.image
    description = f"an '{explicit_column or 'image'}' column"
    description += " (set data.columns.image if it has another name)"
    if explicit_column:
        key = normalize_column_name(explicit_column)
        table = read_table(path, lambda keys: key in keys, description, sheet)
        column = table.find_column(explicit_column)
    else:
        try:
            table = read_table(path, has_image_column, description, sheet)
            column = table.find_column(*IMAGE_COLUMNS)
        except MissingHeaderError:
            table = read_table(path, bool, description, sheet)
            column = find_image_column(table, file_name, lookup)
    if column is None or not has_file_names(table, column, file_name, lookup):
        for candidate in [column] if column else filter(is_id_column, table.header):
            if has_patient_ids(table, candidate, lookup):
                return ImageTable(name, file_name, table, candidate, is_per_patient=True)
    if column is None:
        raise MissingHeaderError(
            f"{path} has no header row with {description}, and no column's cells name the images."
        )
    return ImageTable(name, file_name, table, column)

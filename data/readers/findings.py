"""Findings of a multi-label table, whose uncertain and empty cells may leave a row unknown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..common.formatting import format_list, format_setting
from ..common.table_io import Table
from ..config import FindingCellConfig
from ..schema import Sample
from .labels import Findings, Flag, is_finding, parse_flag


class RowFindings(NamedTuple):
    findings: Findings | None = None
    is_unknown: bool = False
    has_assumed_negatives: bool = False
    """An empty cell counts as negative, as its table has no other way to say so."""


def read_flag_findings(
    table: Table, columns: Sequence[str], config: FindingCellConfig
) -> list[RowFindings]:
    """Return the findings of each row, from `columns` of 0 and 1."""
    cells = [table.get_column(column) for column in columns]
    flags = {cell: parse_flag(cell) for column_cells in cells for cell in set(column_cells)}
    if config.uncertain in ("negative", "positive"):
        flags |= {c: Flag(config.uncertain) for c, f in flags.items() if f is Flag.UNCERTAIN}
    is_empty_unknown = config.empty == "exclude" or Flag.NEGATIVE in map(parse_flag, flags)
    names = set(filter(is_finding, columns))
    rows = []
    for row_cells in zip(*cells, strict=True):
        row = {name: flags[cell] for name, cell in zip(columns, row_cells, strict=True)}
        positives = {name for name, flag in row.items() if flag is Flag.POSITIVE}
        row_flags = {row[name] for name in names}
        # A 1 under `No Finding` accounts for the empty cells of its row.
        has_empty_cells = (
            Flag.EMPTY in row_flags and config.empty != "negative" and positives <= names
        )
        rows.append(
            RowFindings(
                tuple(sorted(positives & names)),
                is_unknown=Flag.UNCERTAIN in row_flags or (has_empty_cells and is_empty_unknown),
                has_assumed_negatives=has_empty_cells and not is_empty_unknown,
            )
        )
    return rows


def resolve_empty_lists(
    labels: Sequence[str], findings: Sequence[Findings], config: FindingCellConfig
) -> list[RowFindings]:
    """Return the rows of a column of lists. Beside `No Finding`, an empty cell is unknown."""
    has_negatives = any(label and not row for label, row in zip(labels, findings, strict=True))
    empty_row = RowFindings((), has_assumed_negatives=not config.empty)
    if config.empty == "exclude" or (has_negatives and not config.empty):
        empty_row = RowFindings(None, is_unknown=True)
    return [
        RowFindings(row) if label else empty_row
        for label, row in zip(labels, findings, strict=True)
    ]


def describe_findings(samples: Sequence[Sample], assumed_negative_count: int) -> Iterator[str]:
    """Yield the notes on how uncertain and empty cells were read."""
    if images := [sample.image for sample in samples if sample.has_unknown_findings]:
        setting = format_setting("finding_cells", {"uncertain": "negative", "empty": "negative"})
        yield (
            f"{len(images):,} of {len(samples):,} images have an uncertain (-1) or empty cell, so "
            f"their findings are neither trained on nor scored: {format_list(images, 5)}. To use "
            f"them, say what such cells mean, as in {setting}."
        )
    if assumed_negative_count:
        yield (
            f"Empty cells count as negative in {assumed_negative_count:,} rows, as the table "
            "marks only the findings that are present."
        )

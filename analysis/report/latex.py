"""Fits a table to a LaTeX page: long cells are wrapped, and a long table is split."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..tables import Table
from .escaping import escape_latex

# In characters and lines of \small, for the 17 cm by 24 cm of text in `tables.tex`.
_PAGE_WIDTH = 114
_COLUMN_GAP = 2
_MIN_WRAPPED_WIDTH = 12
_MAX_LINE_COUNT = 48


class LatexTable(NamedTuple):
    """The LaTeX source of a table's column specification, header and rows."""

    columns: str
    header: Sequence[str]
    pages: Sequence[Sequence[Sequence[str]]]
    """The rows of each float."""


def lay_out_table(table: Table) -> LatexTable:
    """Return the escaped cells of `table`, with text columns wrapped as far as is needed."""
    columns = list(zip(*table.rows, strict=True))
    widths = _compute_widths(table, columns)
    specifications = []
    for index, (cells, width) in enumerate(zip(columns, widths, strict=True)):
        if index >= table.label_column_count:
            specifications.append("r")
        elif max(map(len, cells)) <= width:
            specifications.append("l")
        else:
            share = width / _PAGE_WIDTH
            specifications.append(rf">{{\raggedright\arraybackslash}}p{{{share:.2f}\linewidth}}")
    header = [
        _stack_lines(title, width, "r" if specification == "r" else "l")
        for title, width, specification in zip(table.header, widths, specifications, strict=True)
    ]
    pages = [
        [list(map(_escape_cell, row, widths)) for row in rows]
        for rows in _split_pages(table.rows, widths)
    ]
    return LatexTable("".join(specifications), header, pages)


def _compute_widths(table: Table, columns: Sequence[Sequence[str]]) -> list[int]:
    """Return each column's width, narrowing the widest headers first and then the widest text."""
    cell_widths = [max(map(len, cells)) for cells in columns]
    widths = list(map(max, cell_widths, map(len, table.header)))
    header_minimums = [max(width, _MIN_WRAPPED_WIDTH) for width in cell_widths]
    text_minimums = [_MIN_WRAPPED_WIDTH] * table.label_column_count
    available_width = _PAGE_WIDTH - _COLUMN_GAP * (len(widths) - 1)
    for minimums in (header_minimums, text_minimums):
        while sum(widths) > available_width:
            indices = [index for index, minimum in enumerate(minimums) if widths[index] > minimum]
            if not indices:
                break
            widths[max(indices, key=widths.__getitem__)] -= 1
    return widths


def _stack_lines(title: str, width: int, alignment: str) -> str:
    lines = [escape_latex(line) for line in textwrap.wrap(title, max(width, 1))]
    if len(lines) < 2:
        return "".join(lines)
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _escape_cell(cell: str, width: int) -> str:
    """Escape `cell`, with discouraged line breaks inside the words that may not fit `width`."""
    if len(cell) <= width:
        return escape_latex(cell)
    chunk_length = width * 2 // 5  # the widest letter is over twice as wide as the average one
    words = (re.findall(f".{{1,{chunk_length}}}", word) for word in cell.split())
    return " ".join(r"\nolinebreak[3]{}".join(map(escape_latex, chunks)) for chunks in words)


def _count_lines(cell: str, width: int) -> int:
    if len(cell) <= width:
        return 1
    return len(textwrap.wrap(re.sub("[A-Z]", "xx", cell), width))  # a capital can be twice as wide


def _split_pages(
    rows: Sequence[Sequence[str]], widths: Sequence[int]
) -> Iterator[list[Sequence[str]]]:
    page: list[Sequence[str]] = []
    line_count = 0
    for row in rows:
        row_line_count = max(map(_count_lines, row, widths))
        if page and line_count + row_line_count > _MAX_LINE_COUNT:
            yield page
            page, line_count = [], 0
        page.append(row)
        line_count += row_line_count
    yield page

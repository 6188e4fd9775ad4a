"""Answers, tables and comparisons on the terminal."""

from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console

from .answer import Answer, build_answer
from .scope import Scope, build_table_scope
from .statistics.family import Family
from .tables import Table, build_means_tables, build_population_table, build_wilcoxon_table


def create_console(stderr: bool = False) -> Console:
    """Return a console that interprets no markup, and wraps lines only on a terminal."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def print_table(table: Table, console: Console) -> None:
    """Print the caption, the table and a blank line."""
    rich_table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
    )
    for index, name in enumerate(table.header):
        justify = "left" if index < table.label_column_count else "right"
        rich_table.add_column(name, justify=justify, overflow="fold")
    for row in table.rows:
        rich_table.add_row(*row)
    console.print(table.caption, style="bold")
    console.print(rich_table)
    console.print()


def print_notes(notes: Iterable[str], console: Console) -> None:
    """Print each of `notes` on its own line, with the prefix `Note:`."""
    for note in notes:
        console.print(f"Note: {note}", style="yellow")


def print_answer(answer: Answer, console: Console, with_overview: bool = True) -> None:
    """Print the sentence, what it covers and its limits, then a blank line and the overview."""
    console.print(answer.sentence, style="bold")
    if answer.details:
        console.print(answer.details)
    print_notes(answer.limits, console)
    console.print()
    if with_overview and answer.overview:
        print_table(answer.overview, console)


def print_tests(family: Family, scope: Scope, console: Console) -> None:
    """Print the population tests and the Wilcoxon tests, with a table for each metric."""
    directions = {info.difference_title: info.direction for info in family.metrics.values()}
    for table in (build_population_table(family, scope), build_wilcoxon_table(family, scope)):
        if table.rows:
            console.print(table.caption, end="\n\n")
        # Without the metric's column, a row fits 80 characters.
        for title in dict.fromkeys(row[0] for row in table.rows):
            rows = [row[1:] for row in table.rows if row[0] == title]
            caption = f"{title}: {directions[title]}"
            print_table(
                Table(caption, table.header[1:], rows, table.label_column_count - 1), console
            )


def print_family(family: Family, console: Console) -> None:
    """Print the answer, the mean scores and the tests of a table of scores."""
    scope = build_table_scope(family)
    print_answer(build_answer(family, scope), console, with_overview=False)
    for table in build_means_tables(family.scores, family.metrics, "Scores"):
        print_table(table, console)
    print_tests(family, scope, console)

"""The report's content, independent of its format. The templates dispatch on these class names."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from ..tables import Table

IMAGES_PAGE = "images.html"
SUBGROUPS_FILE = "subgroups.csv"


@dataclass(frozen=True)
class Summary:
    """A highlighted sentence, and the paragraph that qualifies it."""

    text: str
    details: str = ""


@dataclass(frozen=True)
class WarningList:
    """A highlighted list of warnings."""

    items: Sequence[str]


@dataclass(frozen=True)
class Plot:
    """A captioned figure. `name` is unique in a report, and determines its file name."""

    name: str
    caption: str
    figure: Figure
    is_wide: bool = False
    has_patient_images: bool = False
    """If set, the plot is written only to `IMAGES_PAGE`, which must be kept private."""


@dataclass(frozen=True)
class Gallery:
    """Plots that the HTML page lays out in a grid."""

    plots: Sequence[Plot]


@dataclass(frozen=True)
class CollapsedTable:
    """A long table that the HTML page shows collapsed, and that LaTeX omits."""

    title: str
    table: Table


@dataclass(frozen=True)
class CsvFile:
    """Unformatted rows that are written beside the pages, and shown on none."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


Block = str | Summary | WarningList | Gallery | Table | CollapsedTable | CsvFile


@dataclass(frozen=True)
class Section:
    """A heading and its blocks, in display order."""

    title: str
    blocks: Sequence[Block]


def has_content(block: Block) -> bool:
    """Return `False` for a table without rows, a gallery without plots, or an empty list."""
    match block:
        case Table():
            return bool(block.rows)
        case CollapsedTable():
            return bool(block.table.rows)
        case Gallery():
            return bool(block.plots)
        case WarningList():
            return bool(block.items)
    return True

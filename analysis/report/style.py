"""The style of every figure. Series differ in line style or marker too, never by color alone."""

import math
import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# The Okabe-Ito palette for color-blind readers, without its yellow, which has low contrast.
# The three lengths are coprime, so 28 series have distinct lines, and 35 distinct points.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v")
FIGURE_WIDTH = 4.4  # inches: one column of a two-column page
GUIDE_STYLE: dict[str, Any] = {"color": "#bbbbbb", "linewidth": 0.8, "zorder": 1}
"""For a line that is not data, such as a diagonal."""
_MAX_LABEL_LINES = 3
_LEGEND_CHARACTER_WIDTH = 0.072  # inches, like the next
_LEGEND_HANDLE_WIDTH = 0.6

RC_PARAMS: dict[Any, Any] = {
    "font.size": 10,
    "font.family": "sans-serif",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "legend.handlelength": 2.8,  # a whole period of every line style
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # an automatic position measures both axes at every draw
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.parse_math": False,  # a $ in a user's name is literal
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "stagesweep",
    "pdf.fonttype": 42,  # many journals refuse Type 3 fonts
}


def create_figure(height: float) -> tuple[Figure, Axes]:
    """Return a figure of `height` inches with one axes, independent of pyplot and its backend."""
    figure = Figure((FIGURE_WIDTH, height), layout="constrained")
    return figure, figure.add_subplot()


def get_color(index: int) -> str:
    """Return the color of the series at `index`. An arm's is in `ReportData.arm_indices`."""
    return _COLORS[index % len(_COLORS)]


def get_marker(index: int) -> str:
    """Return the marker of the series at `index`, cycling through the markers."""
    return _MARKERS[index % len(_MARKERS)]


def get_line_style(index: int) -> dict[str, Any]:
    """Return the keyword arguments of `Axes.plot` for the line of the series at `index`."""
    return {"color": get_color(index), "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)]}


def get_point_style(index: int) -> dict[str, Any]:
    """Return the keyword arguments of `Axes.plot` for the points of the series at `index`."""
    return {
        "linestyle": "",
        "marker": get_marker(index),
        "markersize": 5,
        "color": get_color(index),
    }


def get_line_width(series_count: int) -> float:
    """Return the width in points of a line that shares its axes with `series_count` - 1 others."""
    return 1.4 if series_count <= len(_COLORS) else 0.9


def wrap_label(label: str, width: int = 20) -> str:
    """Wrap to at most three lines of `width` characters, omitting the middle of a longer `label`.

    The end is kept because generated names often differ only there.
    """
    lines = textwrap.wrap(label, width)
    if len(lines) > _MAX_LABEL_LINES:
        lines = [*lines[: _MAX_LABEL_LINES - 1], "…" + label[1 - width :]]
    return "\n".join(lines)


def add_legend(figure: Figure) -> None:
    """Add a legend below the axes, with an entry for each line's `gid`, and clear the `gid`s.

    The figure grows by the legend's height, and the legend has as many columns as fit.
    A `label` cannot hold a user's name, as matplotlib hides one that starts with `_`.
    """
    handles: dict[str, Line2D] = {}
    for line in (line for axes in figure.axes for line in axes.lines):
        if name := line.get_gid():
            handles[name] = line
            line.set_gid(None)
    if not handles:
        return
    width = figure.get_figwidth()
    entry_width = _LEGEND_HANDLE_WIDTH + _LEGEND_CHARACTER_WIDTH * max(map(len, handles))
    column_count = max(1, int(width / entry_width))
    character_count = (width / column_count - _LEGEND_HANDLE_WIDTH) / _LEGEND_CHARACTER_WIDTH
    labels = [wrap_label(name, max(8, math.ceil(character_count))) for name in handles]
    legend = figure.legend(
        list(handles.values()), labels, loc="outside lower center", ncols=column_count
    )
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)

"""The forest plot of one metric's scores and differences in each subgroup."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ....data.common.formatting import truncate_middle
from ...metric_info import MetricInfo
from ...statistics.population import ScoreEstimate
from ...subgroups import SubgroupScores
from ..style import FIGURE_WIDTH, GUIDE_STYLE, add_legend, get_point_style, wrap_label

MAX_PLOTTED_SUBGROUPS = 30
_PAIR_STYLES = (("black", "s"), ("#666666", "D"), ("#999999", "o"))
_MAX_TEXT_LENGTH = 24


class _Series(NamedTuple):
    name: str
    style: dict[str, Any]
    estimates: Sequence[ScoreEstimate | None]
    """One for each row."""


def plot_subgroups(
    subgroups: Sequence[SubgroupScores],
    info: MetricInfo,
    arms: Sequence[str],
    pairs: Sequence[tuple[str, str]],
    arm_indices: Mapping[str, int],
) -> Figure:
    """Return a panel of the `arms`' scores and, with up to three `pairs`, one of differences."""
    by_size = sorted(range(len(subgroups)), key=lambda index: -subgroups[index].group_count)
    rows = [subgroups[index] for index in sorted(by_size[:MAX_PLOTTED_SUBGROUPS])]
    height = 1 + len(rows) * (0.13 + 0.055 * len(arms))
    figure = Figure((FIGURE_WIDTH * (1.8 if pairs else 1.1), height), layout="constrained")
    panels = figure.subplots(1, 2 if pairs else 1, squeeze=False)[0]
    scores = [
        _Series(arm, get_point_style(arm_indices[arm]), [row.scores.get(arm) for row in rows])
        for arm in arms
    ]
    _draw_panel(panels[0], rows, scores, info.scale, info.axis_label)
    panels[0].set_yticks(range(len(rows)), list(map(_format_row_label, rows)), fontsize=9)
    if pairs:
        differences = [
            _Series(
                " minus ".join(pair),
                get_point_style(0) | {"color": color, "marker": marker},
                [row.differences.get(pair) for row in rows],
            )
            for pair, (color, marker) in zip(pairs, _PAIR_STYLES, strict=False)
        ]
        panels[1].axvline(0, color="black", linewidth=0.8)
        _draw_panel(panels[1], rows, differences, info.scale, info.difference_label)
        panels[1].set_yticks([])
    add_legend(figure)
    return figure


def _format_row_label(row: SubgroupScores) -> str:
    column, level = (truncate_middle(text, _MAX_TEXT_LENGTH) for text in (row.column, row.level))
    return f"{column}: {level} ({row.group_count:,})"


def _draw_panel(
    axes: Axes, rows: Sequence[SubgroupScores], series: Sequence[_Series], scale: int, label: str
) -> None:
    for index, (name, style, estimates) in enumerate(series):
        # A missing value becomes NaN, which is not drawn.
        means, lows, highs = scale * np.array([e or [None] * 3 for e in estimates], float).T
        positions = np.arange(len(rows)) + 0.75 * ((index + 0.5) / len(series) - 0.5)
        has_interval = np.isfinite(lows)
        axes.hlines(positions, lows, highs, color=style["color"], linewidth=1.1)
        axes.plot(means[has_interval], positions[has_interval], gid=name, **style)
        axes.plot(means[~has_interval], positions[~has_interval], markerfacecolor="white", **style)
    for index, (row, next_row) in enumerate(pairwise(rows)):
        if row.column != next_row.column:
            axes.axhline(index + 0.5, **GUIDE_STYLE)
    axes.set(xlabel=wrap_label(label, 30), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))

"""The "Stages" section: which stages each arm runs, and which of them several arms share."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ....data.common.formatting import pluralize
from ....trainables.store.manifest import RunRecord
from ..document import Block, Gallery, Plot
from ..report_data import ReportData
from ..style import FIGURE_WIDTH, get_line_style, get_marker

# Lengths are in inches, which are also the axes' data units.
_FONT_SIZE = 8
_CHARACTER_WIDTH = 0.068
_LINE_HEIGHT = 0.135
_ROW_PADDING = 0.14
_ROW_GAP = 0.06
_COLUMN_GAP = 0.2
_BOX_PADDING = 0.2
_HANDLE_WIDTH = 0.5
_MAX_ARM_CHARACTERS = 36
_MAX_STAGE_CHARACTERS = 24


class _Node(NamedTuple):
    """A stage at `depth`, which the arms of the consecutive `rows` share."""

    depth: int
    rows: range
    label: str


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the plot of the stage tree, or nothing until a search has ended."""
    if not data.runs_by_arm:
        return
    runs = _sort_depth_first([runs[0] for runs in data.runs_by_arm.values()])
    nodes = list(_iter_nodes(data, runs))
    caption = (
        "The stages of each arm, from left to right, with the epochs trained (their range, where "
        "seeds differ). Each stage starts from the weights that the one before it selected."
    )
    if any(len(node.rows) > 1 for node in nodes):
        caption += " A shaded stage is trained once a seed, and shared by the arms that it spans."
    figure = _plot_tree(nodes, {run.arm: data.arm_indices[run.arm] for run in runs})
    is_wide = figure.get_figwidth() > 1.25 * FIGURE_WIDTH
    yield Gallery([Plot("stage-tree", caption, figure, is_wide=is_wide)])


def _sort_depth_first(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Make the runs that share a stage consecutive, and otherwise keep their order."""
    names = dict.fromkeys(name for run in runs for name in run.directory_names)
    ranks = {name: rank for rank, name in enumerate(names)}
    return sorted(runs, key=lambda run: [ranks[name] for name in run.directory_names])


def _iter_nodes(data: ReportData, runs: Sequence[RunRecord]) -> Iterator[_Node]:
    for depth in range(max(len(run.stages) for run in runs)):
        names = {
            row: run.stages[depth].directory_name
            for row, run in enumerate(runs)
            if depth < len(run.stages)
        }
        for _, group in groupby(names, key=names.get):
            rows = list(group)
            stage_names = dict.fromkeys(runs[row].stages[depth].name for row in rows)
            epochs = _describe_epochs(data, runs[rows[0]].arm, depth)
            label = f"{', '.join(stage_names)} ({epochs})"
            if len(label) > _MAX_STAGE_CHARACTERS:
                label = f"{textwrap.fill(', '.join(stage_names), _MAX_STAGE_CHARACTERS)}\n{epochs}"
            yield _Node(depth, range(rows[0], rows[-1] + 1), label)


def _describe_epochs(data: ReportData, arm: str, depth: int) -> str:
    stage_results = data.results.stage_results
    names = (run.directory_names[depth] for run in data.runs_by_arm[arm])
    counts = [stage_results[name].epochs for name in names if name in stage_results]
    if not counts:
        return "unfinished"
    if min(counts) == max(counts):
        return pluralize(counts[0], "epoch")
    return f"{min(counts)}–{max(counts)} epochs"


def _measure_text(text: str) -> tuple[float, float]:
    """Return an estimate of the width and the height."""
    lines = text.split("\n")
    return _CHARACTER_WIDTH * max(map(len, lines)), _LINE_HEIGHT * len(lines)


def _plot_tree(nodes: Sequence[_Node], arm_indices: dict[str, int]) -> Figure:
    """Draw a box for each node, and end each row with its arm's line style and name."""
    arm_labels = [textwrap.fill(arm, _MAX_ARM_CHARACTERS) for arm in arm_indices]
    labels = [*arm_labels, *(node.label for node in nodes)]
    row_height = _ROW_PADDING + max(_measure_text(label)[1] for label in labels)
    box_widths = [
        _BOX_PADDING + max(_measure_text(node.label)[0] for node in column)
        for _, column in groupby(nodes, key=lambda node: node.depth)
    ]
    *lefts, arms_left = accumulate((width + _COLUMN_GAP for width in box_widths), initial=_ROW_GAP)
    width = arms_left + _HANDLE_WIDTH + max(_measure_text(label)[0] for label in arm_labels)
    width = max(FIGURE_WIDTH, width + _BOX_PADDING)
    height = row_height * len(arm_labels)
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()

    boxes = []
    for node in nodes:
        left, top = lefts[node.depth], row_height * node.rows.start
        box_width, box_height = box_widths[node.depth], row_height * len(node.rows)
        boxes.append(Rectangle((left, top + _ROW_GAP / 2), box_width, box_height - _ROW_GAP))
        _draw_text(axes, left + box_width / 2, top + box_height / 2, node.label, "center")
    colors = ["#dde3e9" if len(node.rows) > 1 else "white" for node in nodes]
    axes.add_collection(
        PatchCollection(boxes, facecolors=colors, edgecolors="#555555", linewidths=0.7, zorder=2)
    )

    # A row's connector passes behind its boxes.
    centers = [row_height * (row + 0.5) for row in range(len(arm_labels))]
    connectors = [[(lefts[0], y), (arms_left - _ROW_GAP, y)] for y in centers]
    axes.add_collection(LineCollection(connectors, colors="#999999", linewidths=0.7, zorder=1))
    for y, label, index in zip(centers, arm_labels, arm_indices.values(), strict=True):
        x = [arms_left + share * (_HANDLE_WIDTH - _ROW_GAP) for share in (0, 0.5, 1)]
        style = get_line_style(index) | {"marker": get_marker(index), "markevery": [1]}
        axes.plot(x, [y] * 3, linewidth=1.4, markersize=4, **style)
        _draw_text(axes, arms_left + _HANDLE_WIDTH, y, label, "left")
    return figure


def _draw_text(axes: Axes, x: float, y: float, text: str, alignment: str) -> None:
    axes.text(x, y, text, ha=alignment, va="center", fontsize=_FONT_SIZE)

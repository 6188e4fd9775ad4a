"""Confusion matrices, in which each tested image counts once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....trainables.metrics.confusion import compute_confusion_matrix
from ...formatting import MISSING_VALUE
from ...tables import Table
from ..document import Block, CollapsedTable, Gallery, Plot
from ..report_data import ArmOutputs, ReportData
from ..style import FIGURE_WIDTH, wrap_label

_MAX_PLOTTED_ARMS = 6
_MAX_ANNOTATED_CLASSES = 12
_MAX_ROWS = 2
_CELL_SIZE = 0.48  # inches


class _Matrix(NamedTuple):
    counts: np.ndarray
    """[true class, predicted class]. A count is fractional where it is a mean over seeds."""
    classes: tuple[str, ...]


def build_confusion_blocks(data: ReportData, prefix: str, by_arm: ArmOutputs) -> Iterator[Block]:
    """Yield plots with a panel for each arm, and a table if they do not show every count."""
    matrices = {}
    for arm, by_seed in by_arm.items():
        seed_matrices = [compute_confusion_matrix(outputs) for outputs in by_seed.values()]
        counts = np.tensordot(data.compute_seed_weights(by_seed), seed_matrices, 1)
        matrices[arm] = _Matrix(counts, next(iter(by_seed.values())).classes)
    arms = _select_arms(data, prefix, list(matrices))
    class_count = max(len(matrix.classes) for matrix in matrices.values())
    is_annotated = class_count <= _MAX_ANNOTATED_CLASSES
    counting = data.describe_pooling(by_arm)
    caption = f"Confusion matrices of {prefix}: image counts, and their share of the true class."
    if not is_annotated:
        caption = f"Confusion matrices of {prefix}, shaded by the share of the true class."
    caption += f" {counting}"
    if len(arms) < len(matrices):
        info = data.results.describe_metric(f"{prefix}.{data.results.tasks[prefix].primary_metric}")
        baseline = "the baseline and " if data.results.settings.baseline in arms else ""
        caption += f" Of {len(matrices)} arms, {baseline}the best in {info.name} are drawn."
    column_count = min(len(arms), 3 if class_count <= 3 else 2 if class_count <= 8 else 1)
    plots = []
    for number, batch in enumerate(batched(arms, _MAX_ROWS * column_count), 1):
        figure = _plot_matrices({arm: matrices[arm] for arm in batch}, column_count, is_annotated)
        is_wide = figure.get_figwidth() > 1.25 * FIGURE_WIDTH
        plots.append(Plot(f"confusion-{prefix}-{number}", caption, figure, is_wide=is_wide))
    yield Gallery(plots)
    if len(arms) < len(matrices) or not is_annotated:
        yield CollapsedTable(f"Every confusion matrix: {prefix}", _build_table(matrices, counting))


def _select_arms(data: ReportData, prefix: str, arms: Sequence[str]) -> list[str]:
    """Return the baseline and the arms with the best primary metric, in the order of `arms`."""
    metric = f"{prefix}.{data.results.tasks[prefix].primary_metric}"
    sign = 1 if data.results.describe_metric(metric).lower_is_better else -1
    scores = data.split_scores.get(metric, {})
    errors = {arm: sign * float(data.average_seeds(by_seed)) for arm, by_seed in scores.items()}
    baseline = data.results.settings.baseline
    ranking = sorted(arms, key=lambda arm: (arm != baseline, errors.get(arm, math.inf)))
    return [arm for arm in arms if arm in ranking[:_MAX_PLOTTED_ARMS]]


def _format_counts(counts: np.ndarray) -> list[list[str]]:
    decimals = 0 if np.allclose(counts, counts.round(), rtol=0) else 1
    return [[f"{count:,.{decimals}f}" for count in row] for row in counts]


def _build_table(matrices: Mapping[str, _Matrix], counting: str) -> Table:
    classes = list(dict.fromkeys(name for matrix in matrices.values() for name in matrix.classes))
    rows = []
    for arm, matrix in matrices.items():
        for true_class, row in zip(matrix.classes, _format_counts(matrix.counts), strict=True):
            cells = dict(zip(matrix.classes, row, strict=True))
            rows.append([arm, true_class, *(cells.get(name, MISSING_VALUE) for name in classes)])
    caption = f"Image counts, with a column for each predicted class. {counting}"
    return Table(caption, ["Arm", "True class", *classes], rows, label_column_count=2)


def _plot_matrices(
    matrices: Mapping[str, _Matrix], column_count: int, is_annotated: bool
) -> Figure:
    row_count = math.ceil(len(matrices) / column_count)
    class_count = max(len(matrix.classes) for matrix in matrices.values())
    name_length = max(len(name) for matrix in matrices.values() for name in matrix.classes)
    label_width = 0.075 * min(name_length, 14)
    side = max(1.5, class_count * _CELL_SIZE) if is_annotated else min(class_count * 0.2, 12)
    width = max(FIGURE_WIDTH, column_count * (side + 0.45 + label_width))
    titles = {arm: wrap_label(arm, int(13 * side)) for arm in matrices}
    title_height = 0.17 * max(title.count("\n") + 1 for title in titles.values())
    height = row_count * (side + 0.55 + label_width + title_height)
    figure = Figure((width, height), layout="compressed")
    grid = figure.add_gridspec(row_count, column_count)
    for index, (arm, matrix) in enumerate(matrices.items()):
        axes = figure.add_subplot(grid[index])
        _draw_matrix(axes, matrix, is_annotated)
        axes.set_title(titles[arm], fontsize=9)
    return figure


def _draw_matrix(axes: Axes, matrix: _Matrix, is_annotated: bool) -> None:
    counts, classes = matrix
    supports = counts.sum(1, keepdims=True)
    percentages = 100 * counts / np.where(supports, supports, 1)
    axes.pcolormesh(percentages, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
    if is_annotated:
        texts = _format_counts(counts)
        for (row, column), percentage in np.ndenumerate(percentages):
            text = f"{texts[row][column]}\n({percentage:.0f}%)" if counts[row, column] else "0"
            axes.text(
                column + 0.5,
                row + 0.5,
                text if supports[row, 0] else MISSING_VALUE,
                ha="center",
                va="center",
                fontsize=8 if len(classes) > 3 else 9,
                color="white" if percentage > 60 else "black",
                in_layout=False,
            )
    ticks = np.arange(len(classes)) + 0.5
    labels = [wrap_label(name, 14) for name in classes]
    if is_annotated and max(map(len, classes)) <= max(5, 18 // len(classes)):
        axes.set_xticks(ticks, labels)
    else:
        axes.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, labels)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(classes), 0), aspect="equal")
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)

"""The "Learning curves" section: each task's validation score and training loss, by arm."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ....trainables.store.manifest import RunRecord
from ...metric_info import MetricInfo
from ..document import Block, Gallery, Plot
from ..report_data import ReportData
from ..style import (
    FIGURE_WIDTH,
    add_legend,
    get_color,
    get_line_style,
    get_line_width,
    get_marker,
    wrap_label,
)

_MAX_ARMS_WITH_BANDS = 4


class _StageCurves(NamedTuple):
    """[seeds, epochs] each, with NaN for an epoch that a seed did not reach."""

    scores: np.ndarray
    losses: np.ndarray


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield a plot for each task that has trained an epoch, with a curve for each arm."""
    plots = []
    for prefix, task in data.results.tasks.items():
        by_arm = {
            arm: stages
            for arm, runs in data.runs_by_arm.items()
            if (stages := list(_iter_stage_curves(data, runs, prefix)))
        }
        if by_arm:
            info = data.results.describe_metric(f"{prefix}.{task.primary_metric}")
            figure = _plot_learning_curves(by_arm, data.arm_indices, info)
            plots.append(Plot(f"curves-{prefix}", _describe_curves(data, by_arm, info), figure))
    yield Gallery(plots)


def _describe_curves(
    data: ReportData, by_arm: Mapping[str, Sequence[_StageCurves]], info: MetricInfo
) -> str:
    sentences = [f"{info.label} on validation data, and the stage's total training loss."]
    if len(data.seeds) > 1:
        bands = ", and bands their range" if len(by_arm) <= _MAX_ARMS_WITH_BANDS else ""
        sentences.append(f"Lines are means over the seeds that reach an epoch{bands}.")
        if data.results.manifest.fold_count:
            sentences.append("Each fold has its own training and validation images.")
    if any(len(stages) > 1 for stages in by_arm.values()):
        sentences.append("After a gap, a later stage trains or validates the same task.")
    if len(by_arm) > 1:
        sentences.append("Arms that share a stage have the same curve.")
    return " ".join(sentences)


def _iter_stage_curves(
    data: ReportData, runs: Sequence[RunRecord], prefix: str
) -> Iterator[_StageCurves]:
    """Yield the curves of each of an arm's stages that validates the task of `prefix`."""
    primary_metric = data.results.tasks[prefix].primary_metric
    for index in range(len(runs[0].stages)):
        history_prefix = _find_history_prefix(runs[0], index, prefix)
        if history_prefix is None:
            continue
        metric = f"{history_prefix}.{primary_metric}"
        histories = [data.read_stage(run.stages[index]).history for run in runs]
        scores = [[epoch["validation"].get(metric, np.nan) for epoch in each] for each in histories]
        losses = [[epoch["train_loss"]["total"] for epoch in each] for each in histories]
        curves = _StageCurves(_pad_rows(scores), _pad_rows(losses))
        if np.isfinite(curves.scores).any():
            yield curves


def _find_history_prefix(run: RunRecord, index: int, prefix: str) -> str | None:
    """Return the prefix that the task of `prefix` would have in the history of stage `index`.

    The latest stage of a task has the task's name there, and an earlier one its position too.
    """
    stages = run.stages[: index + 1]
    positions = [position for position, stage in enumerate(stages, 1) if prefix in stage.task_names]
    if not positions:
        return None
    position = positions[-1]
    task_name = stages[position - 1].task_names[prefix]
    if any(task_name in stage.task_names.values() for stage in stages[position:]):
        return f"{task_name}_{position}"
    return task_name


def _pad_rows(rows: Sequence[Sequence[float]]) -> np.ndarray:
    values = np.full((len(rows), max(map(len, rows))), np.nan)
    for padded_row, row in zip(values, rows, strict=True):
        padded_row[: len(row)] = row
    return values


def _plot_learning_curves(
    by_arm: Mapping[str, Sequence[_StageCurves]], arm_indices: Mapping[str, int], info: MetricInfo
) -> Figure:
    figure = Figure((FIGURE_WIDTH, 4), layout="constrained")
    score_axes, loss_axes = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    last_epoch = 0
    for arm, stages in by_arm.items():
        epoch_offset = 0
        for scores, losses in stages:
            epochs = epoch_offset + 1 + np.arange(scores.shape[1])
            for axes, values in ((score_axes, info.scale * scores), (loss_axes, losses)):
                _draw_curve(axes, epochs, values, arm, arm_indices[arm], len(by_arm))
            epoch_offset += len(epochs)
        last_epoch = max(last_epoch, epoch_offset)
    score_axes.set_ylabel(f"{wrap_label(info.axis_label, 28)}\non validation data")
    loss_axes.set(xlabel="Epoch", ylabel="Training loss", xlim=(0.5, last_epoch + 0.5))
    loss_axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    figure.align_ylabels()
    add_legend(figure)
    return figure


def _draw_curve(
    axes: Axes, epochs: np.ndarray, values: np.ndarray, arm: str, arm_index: int, arm_count: int
) -> None:
    """Draw the mean of [seeds, epochs] `values`, and their range unless bands would overlap."""
    finite_values = np.ma.masked_invalid(values)
    if arm_count <= _MAX_ARMS_WITH_BANDS:
        low, high = finite_values.min(0), finite_values.max(0)
        axes.fill_between(epochs, low, high, color=get_color(arm_index), alpha=0.15, linewidth=0)
    marker_step = max(1, len(epochs) // 5)
    axes.plot(
        epochs,
        finite_values.mean(0),
        linewidth=get_line_width(arm_count),
        marker=get_marker(arm_index),
        markersize=3.5,
        markevery=(arm_index % marker_step, marker_step),  # staggered, for curves that coincide
        gid=arm,
        **get_line_style(arm_index),
    )

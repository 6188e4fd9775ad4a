"""ROC curves with a line for each arm, for classes and for findings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....trainables.metrics import SampleOutputs
from ....trainables.metrics.classes import encode_true_classes, find_labelled_samples
from ..document import Plot
from ..report_data import ArmOutputs, ReportData
from ..style import (
    FIGURE_WIDTH,
    GUIDE_STYLE,
    add_legend,
    create_figure,
    get_line_style,
    get_line_width,
    wrap_label,
)

FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)
_X_LABEL = "1 − specificity (%)"
_Y_LABEL = "Sensitivity (%)"
_MAX_COLUMNS = 5
_PANELS_PER_FIGURE = 20
_MAX_PANELS = 60

type _ArmCurves = dict[str, np.ndarray]
"""By arm, the true-positive rates at `FALSE_POSITIVE_RATES`."""


def compute_roc_curves(outputs: SampleOutputs) -> dict[str, np.ndarray]:
    """Return the true-positive rates of each class that has positive and negative samples.

    This is `sklearn.metrics.roc_curve` without its import and its validation, which for hundreds
    of runs take several seconds.
    """
    is_labelled = find_labelled_samples(outputs)
    columns = zip(
        outputs.classes,
        encode_true_classes(outputs)[is_labelled].T,
        outputs.probabilities[is_labelled].T,
        strict=True,
    )
    curves = {}
    for name, true, scores in columns:
        if true.all() or not true.any():
            continue
        order = np.argsort(-scores)
        tie_ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        true_positives = np.append(0, true[order].cumsum()[tie_ends])
        false_positives = np.append(0, tie_ends + 1) - true_positives
        curves[name] = np.interp(
            FALSE_POSITIVE_RATES,
            false_positives / false_positives[-1],
            true_positives / true_positives[-1],
        )
    return curves


def build_roc_plots(
    data: ReportData, prefix: str, by_arm: ArmOutputs, panel_names: Sequence[str], noun: str
) -> tuple[list[Plot], list[Plot]]:
    """Return the plot of the overall curves, if any exist, and those with a panel for each name.

    `noun` is what `panel_names` are, such as `class`. Without any, the task has two classes, and
    the overall curve is that of the second.
    """
    overall_curves: _ArmCurves = {}
    class_curves: dict[str, _ArmCurves] = {name: {} for name in panel_names}
    for arm, by_seed in by_arm.items():
        seed_curves = {seed: compute_roc_curves(outputs) for seed, outputs in by_seed.items()}
        seed_curves = {seed: curves for seed, curves in seed_curves.items() if curves}
        if not seed_curves:
            continue
        overall = {
            seed: np.mean(list(curves.values()), axis=0) if panel_names else [*curves.values()][-1]
            for seed, curves in seed_curves.items()
        }
        overall_curves[arm] = data.average_seeds(overall)
        for name, arm_curves in class_curves.items():
            if curves := {seed: each[name] for seed, each in seed_curves.items() if name in each}:
                arm_curves[arm] = data.average_seeds(curves)
    if not overall_curves:
        return [], []
    positive_class = next(iter(next(iter(by_arm.values())).values())).classes[-1]
    subject = "macro-averaged" if panel_names else f"for the class {positive_class}"
    metric = f"{prefix}.macro_auc"
    caption = (
        f"ROC curves of {prefix}, {subject}.{_describe_averaging(data)} "
        f"In parentheses: {data.results.describe_metric(metric).name}."
    )
    plot = Plot(f"roc-{prefix}", caption, _plot_overall_curves(data, metric, overall_curves))
    return [plot], list(_iter_panel_plots(data, prefix, class_curves, noun))


def _describe_averaging(data: ReportData) -> str:
    if len(data.seeds) == 1:
        return ""
    runs = "the folds that have such images" if data.is_cross_validated else "seeds"
    return f" A line is the mean sensitivity, at each specificity, over {runs}."


def _plot_overall_curves(data: ReportData, metric: str, curves: _ArmCurves) -> Figure:
    figure, axes = create_figure(3.6)
    _draw_curves(axes, curves, data.arm_indices, data.format_arm_labels(metric))
    axes.set(xlabel=_X_LABEL, ylabel=_Y_LABEL)
    add_legend(figure)
    return figure


def _iter_panel_plots(
    data: ReportData, prefix: str, class_curves: Mapping[str, _ArmCurves], noun: str
) -> Iterator[Plot]:
    names = [name for name, curves in class_curves.items() if curves]
    caption = f"ROC curves of {prefix}, for each {noun} against the rest."
    caption += _describe_averaging(data)
    if len(names) > _MAX_PANELS:
        caption += f" Only the first {_MAX_PANELS} of {len(names)} are drawn."
    for number, batch in enumerate(batched(names[:_MAX_PANELS], _PANELS_PER_FIGURE), 1):
        figure = _plot_panels({name: class_curves[name] for name in batch}, data.arm_indices)
        yield Plot(f"roc-{prefix}-panels-{number}", caption, figure, is_wide=True)


def _plot_panels(class_curves: Mapping[str, _ArmCurves], arm_indices: Mapping[str, int]) -> Figure:
    row_count = math.ceil(len(class_curves) / _MAX_COLUMNS)
    column_count = math.ceil(len(class_curves) / row_count)
    panel_size = min(2.4, 2 * FIGURE_WIDTH / column_count)
    figure = Figure((2 * FIGURE_WIDTH, 0.4 + panel_size * row_count), layout="constrained")
    grid = figure.add_gridspec(row_count, column_count)
    for index, (name, curves) in enumerate(class_curves.items()):
        axes = figure.add_subplot(grid[index])
        _draw_curves(axes, curves, arm_indices, labels={})
        axes.set_title(wrap_label(name, 20), fontsize=9)
        axes.set(xticks=(0, 50, 100), yticks=(0, 50, 100))
        if index % column_count == 0:
            axes.set_ylabel(_Y_LABEL, fontsize=9)
        if index >= len(class_curves) - column_count:
            axes.set_xlabel(_X_LABEL, fontsize=9)
    add_legend(figure)
    return figure


def _draw_curves(
    axes: Axes, curves: _ArmCurves, arm_indices: Mapping[str, int], labels: Mapping[str, str]
) -> None:
    """Draw a line for each arm, named in the legend by `labels`, or else by the arm."""
    axes.set(xlim=(-1, 100), ylim=(0, 101), aspect="equal")
    axes.plot([0, 100], [0, 100], **GUIDE_STYLE)
    for arm, curve in curves.items():
        axes.plot(
            100 * np.append(0, FALSE_POSITIVE_RATES),
            100 * np.append(0, curve),
            linewidth=get_line_width(len(curves)),
            gid=labels.get(arm, arm),
            **get_line_style(arm_indices[arm]),
        )

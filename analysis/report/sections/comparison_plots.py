"""A planned metric's forest plot, and its scores at each seed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...metric_info import MetricInfo
from ...scope import Scope
from ...verdicts import Conclusion, list_conclusions, select_clearest
from ..document import Plot
from ..report_data import ReportData
from ..style import GUIDE_STYLE, create_figure, get_color, wrap_label

_MAX_FOREST_ROWS = 20


def iter_plots(
    data: ReportData, scope: Scope, metric: str, scores: pandas.DataFrame
) -> Iterator[Plot]:
    """Yield the forest plot of `metric`, if it is compared, and its [seeds, arms] `scores`."""
    family = data.results.family
    info = family.metrics[metric]
    conclusions = [each for each in list_conclusions(family) if each.comparison.metric == metric]
    if conclusions:
        has_population = any(conclusion.is_population for conclusion in conclusions)
        # Intervals of two kinds on one axis would be read as one kind.
        candidates = [each for each in conclusions if each.is_population == has_population]
        shown = select_clearest(candidates, _MAX_FOREST_ROWS)
        margin = family.settings.get_margin(metric)
        if has_population:
            subject = f"on {scope.population}, with unadjusted {shown[0].level} CIs"
        else:
            subject = f"on {scope.sample} only, with the Wilcoxon test's unadjusted CIs"
        caption = (
            f"Differences in {info.name} ({info.direction}) {subject}. A filled marker is "
            "conclusive after correction."
        )
        if margin:
            caption += f" The band is the margin of {info.format_margin(margin)}."
        if len(shown) < len(conclusions):
            caption += f" These are the {len(shown)} clearest of {len(conclusions)} comparisons."
        yield Plot(f"effects-{metric}", caption, _plot_effects(shown, info, margin))
    unit = "seed and its fold" if data.is_cross_validated else "seed"
    caption = (
        f"{info.label} at each {unit}. Grey lines join the runs of one seed; bars mark the means."
    )
    yield Plot(f"seeds-{metric}", caption, _plot_seeds(data, info, scores))


def _plot_effects(
    conclusions: Sequence[Conclusion], info: MetricInfo, margin: float | None
) -> Figure:
    labels = []
    for conclusion in conclusions:
        _, a, b = conclusion.comparison.hypothesis
        is_short = len(a) + len(b) < 22
        labels.append(f"{a} − {b}" if is_short else f"{wrap_label(a, 24)}\n− {wrap_label(b, 24)}")
    line_count = max(label.count("\n") for label in labels) + 1
    figure, axes = create_figure(1 + (0.1 + 0.15 * line_count) * len(conclusions))
    if margin:
        axes.axvspan(-info.scale * margin, info.scale * margin, color="#eeeeee")
    axes.axvline(0, color="black", linewidth=0.8)
    # A missing bound becomes NaN, which is not drawn.
    effects, lows, highs = info.scale * np.array([each.estimate for each in conclusions], float).T
    rows = np.arange(len(conclusions))
    face_colors = ["black" if each.is_conclusive else "white" for each in conclusions]
    axes.hlines(rows, lows, highs, color="black", linewidth=1.4)
    axes.scatter(effects, rows, 30, face_colors, marker="s", edgecolors="black", zorder=3)
    axes.set_yticks(rows, labels, fontsize=9)
    axes.set(xlabel=wrap_label(info.difference_label, 34), ylim=(len(labels) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _plot_seeds(data: ReportData, info: MetricInfo, scores: pandas.DataFrame) -> Figure:
    labels = [wrap_label(arm, 20) for arm in scores.columns]
    line_count = max(label.count("\n") for label in labels) + 1
    row_height = max(0.1 + 0.15 * line_count, 1.2 / len(labels))
    figure, axes = create_figure(0.9 + row_height * len(labels))
    values = info.scale * scores.to_numpy()
    rows = np.broadcast_to(np.arange(len(labels)), values.shape)
    axes.add_collection(LineCollection(list(np.stack([values, rows], -1)), **GUIDE_STYLE))
    colors = [get_color(data.arm_indices[arm]) for arm in scores.columns] * len(values)
    axes.scatter(values.ravel(), rows.ravel(), 22, colors, alpha=0.7, linewidths=0, zorder=2)
    axes.vlines(np.nanmean(values, 0), rows[0] - 0.35, rows[0] + 0.35, color="black", zorder=3)
    axes.set_yticks(rows[0], labels, fontsize=9)
    axes.set(xlabel=wrap_label(info.axis_label, 34), ylim=(len(labels) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure

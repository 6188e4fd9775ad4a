"""The "Image size and training data" section: each planned score against the arms' `data`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ....trainables.store.manifest import ArmDataRecord
from ...formatting import format_percent
from ...metric_info import MetricInfo
from ..document import Block, Gallery, Plot
from ..report_data import ReportData
from ..style import add_legend, create_figure, get_point_style, wrap_label

_GROUP_SPREAD = 0.06
"""The share of the x axis over which groups at one value are spread, to keep their bars apart."""


class _Setting(NamedTuple):
    name: Literal["image_size", "train_fraction"]
    label: str
    format_value: Callable[[float], str]


_SETTINGS = (
    _Setting("image_size", "Image size (pixels)", str),
    _Setting("train_fraction", "Share of the training groups", format_percent),
)


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield a plot for each planned metric and each setting in which its arms differ."""
    family = data.results.family
    arm_data = data.results.manifest.arm_data
    plots = []
    for setting in _SETTINGS:
        for metric in family.settings.metrics:
            by_arm = family.scores.get(metric, {})
            records = {arm: record for arm, record in arm_data.items() if arm in by_arm}
            values = {arm: record[setting.name] for arm, record in records.items()}
            if len(set(values.values())) < 2:
                continue
            info = data.results.describe_metric(metric)
            seeds = "each seed on its fold" if data.is_cross_validated else "each seed"
            caption = (
                f"{info.label} ({info.direction}) against {setting.name}: {seeds}, their mean and "
                "their range. A line joins arms that differ in nothing else."
            )
            groups = _group_arms(records, setting)
            figure = _plot_scores(data, info, by_arm, setting, values, groups)
            plots.append(Plot(f"{setting.name}-{metric}", caption, figure))
    yield Gallery(plots)


def _group_arms(records: Mapping[str, ArmDataRecord], setting: _Setting) -> list[list[str]]:
    """Return the groups of arms that differ only in `setting`, each in its ascending order."""
    groups = defaultdict(list)
    for arm, record in records.items():
        other_values = (record[other.name] for other in _SETTINGS if other is not setting)
        groups[record["other_settings"], *other_values].append(arm)
    return [sorted(arms, key=lambda arm: records[arm][setting.name]) for arms in groups.values()]


def _plot_scores(
    data: ReportData,
    info: MetricInfo,
    by_arm: Mapping[str, Mapping[int, float]],
    setting: _Setting,
    values: Mapping[str, float],
    groups: Sequence[Sequence[str]],
) -> Figure:
    figure, axes = create_figure(3)
    ticks = sorted(set(values.values()))
    for index, arms in enumerate(groups):
        offset = _GROUP_SPREAD * ((index + 0.5) / len(groups) - 0.5)
        positions = [values[arm] * (ticks[-1] / ticks[0]) ** offset for arm in arms]
        means = []
        for arm, position in zip(arms, positions, strict=True):
            scores = info.scale * np.array(list(by_arm[arm].values()))
            means.append(info.scale * data.average_seeds(by_arm[arm]))
            style = get_point_style(data.arm_indices[arm])
            style["markersize"] = 7
            x = np.full(len(scores), position)
            axes.plot(x, scores, ".-", color=style["color"], alpha=0.4, linewidth=1)
            axes.plot(position, means[-1], gid=arm, **style)
        axes.plot(positions, means, color="#777777", linewidth=0.8, zorder=1)
    axes.set(xscale="log", xlabel=setting.label, ylabel=wrap_label(info.axis_label, 30))
    axes.set_xticks(ticks, [setting.format_value(tick) for tick in ticks])
    axes.minorticks_off()
    add_legend(figure)
    return figure

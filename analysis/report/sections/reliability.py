"""Reliability diagrams: the bins behind the expected calibration error, with their counts."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ....trainables.metrics import SampleOutputs
from ....trainables.metrics.calibration import BIN_COUNT, ReliabilityBins, compute_reliability_bins
from ..document import Plot
from ..report_data import ArmOutputs, ReportData
from ..style import (
    FIGURE_WIDTH,
    GUIDE_STYLE,
    add_legend,
    get_line_style,
    get_line_width,
    get_marker,
)


def build_reliability_plot(data: ReportData, prefix: str, by_arm: ArmOutputs) -> Plot:
    """Return a diagram with a line for each arm, above the count in each bin."""
    outputs = next(iter(next(iter(by_arm.values())).values()))
    count_label = "Images"
    if outputs.labels.ndim == 2:
        event = "each finding of each image"
        count_label = "Image–finding\npairs"
    elif len(outputs.classes) == 2:
        event = f"the class {outputs.classes[1]}"
    else:
        event = "the predicted class"
    metric = f"{prefix}.ece"
    caption = (
        f"Reliability of {prefix}: the probability of {event}, in {BIN_COUNT} equal bins, against "
        "how often it is true. A calibrated arm is on the diagonal. "
        f"{data.describe_pooling(by_arm)}"
    )
    if metric in data.split_scores:  # a store of an earlier version has none until its next run
        name = data.results.describe_metric(metric).name
        caption += f" In parentheses: {name}, as a mean over runs."
    bins = {arm: _pool_bins(data, by_seed) for arm, by_seed in by_arm.items()}
    figure = _plot_bins(bins, data.arm_indices, data.format_arm_labels(metric), count_label)
    return Plot(f"reliability-{prefix}", caption, figure)


def _pool_bins(data: ReportData, by_seed: Mapping[int, SampleOutputs]) -> ReliabilityBins:
    """Return the bins of all seeds' predictions, in which each image has a total weight of 1."""
    # [seeds, bins] each
    counts, probabilities, frequencies = np.stack(
        [compute_reliability_bins(outputs) for outputs in by_seed.values()], axis=1
    )
    weights = counts * np.array(data.compute_seed_weights(by_seed))[:, None]
    totals = weights.sum(0)
    with np.errstate(invalid="ignore"):  # an empty bin has no mean
        means = [np.nansum(weights * values, 0) / totals for values in (probabilities, frequencies)]
    return ReliabilityBins(totals, *means)


def _plot_bins(
    by_arm: Mapping[str, ReliabilityBins],
    arm_indices: Mapping[str, int],
    labels: Mapping[str, str],
    count_label: str,
) -> Figure:
    figure = Figure((FIGURE_WIDTH, 4.4), layout="constrained")
    frequency_axes, count_axes = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    frequency_axes.plot([0, 100], [0, 100], **GUIDE_STYLE)
    for arm, bins in by_arm.items():
        index = arm_indices[arm]
        style = get_line_style(index) | {"marker": get_marker(index), "markersize": 3.5}
        style["linewidth"] = get_line_width(len(by_arm))
        # An empty bin has a NaN position, and so leaves a gap.
        x = 100 * bins.mean_probabilities
        frequency_axes.plot(x, 100 * bins.observed_frequencies, gid=labels[arm], **style)
        count_axes.plot(x, bins.counts, **style)
    frequency_axes.set(ylabel="Observed frequency (%)", xlim=(-2, 102), ylim=(-2, 102))
    count_axes.set(xlabel="Predicted probability (%)", ylabel=count_label)
    counts = np.concatenate([[1], *(bins.counts[bins.counts > 0] for bins in by_arm.values())])
    count_axes.set(yscale="log", ylim=(counts.min() / 1.5, max(10, counts.max()) * 1.5))
    count_axes.yaxis.set_major_formatter("{x:,g}")
    count_axes.yaxis.set_minor_locator(NullLocator())
    figure.align_ylabels()
    add_legend(figure)
    return figure

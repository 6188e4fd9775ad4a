"""The Pareto front of the objective's terms, for the "Search" section."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ....trainables.store.records import ArmSearchRecord, SearchRecord, TrialRecord
from ...formatting import MISSING_VALUE
from ...tables import Table
from ..document import Block, Gallery, Plot
from ..report_data import ReportData
from ..style import add_legend, create_figure, get_line_style, get_point_style, wrap_label

_WINNER_STYLE: dict[str, Any] = {
    "linestyle": "",
    "marker": "o",
    "markersize": 14,
    "markerfacecolor": "none",
    "markeredgecolor": "black",
}


def build_pareto_blocks(data: ReportData, search: SearchRecord) -> Iterator[Block]:
    """Yield a plot for each pair of terms and a table of the front, if there are two or more."""
    metrics = list(search["objective"])
    if len(metrics) < 2 or not any(_list_scored_trials(arm, metrics) for arm in search["arms"]):
        return
    fronts = [_find_pareto_front(search, arm) for arm in search["arms"]]
    caption = (
        "Complete trials on validation data. Filled ones are on their arm's Pareto front: no "
        "other is at least as good in every term and better in one."
    )
    if len(metrics) > 2:
        caption += f" The front is that of all {len(metrics)} terms, of which two are shown."
    yield Gallery(
        [
            Plot(f"search-pareto-{number}", caption, _plot_term_pair(data, search, fronts, pair))
            for number, pair in enumerate(combinations(metrics, 2), 1)
        ]
    )
    yield _build_front_table(data, search, fronts)


def format_setting(trial: TrialRecord, name: str) -> str:
    """Return the trial's value of a setting, or `MISSING_VALUE` if it had no effect there."""
    if name not in trial["settings"] or name in trial.get("inactive_settings", ()):
        return MISSING_VALUE
    value = trial["settings"][name]
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _list_scored_trials(arm: ArmSearchRecord, metrics: Sequence[str]) -> list[TrialRecord]:
    return [trial for trial in arm["trials"] if trial.get("terms", {}).keys() >= set(metrics)]


def _collect_terms(trials: Sequence[TrialRecord], metrics: Sequence[str]) -> np.ndarray:
    """Return [trials, metrics] values."""
    rows = [[trial.get("terms", {})[metric] for metric in metrics] for trial in trials]
    return np.array(rows, float).reshape(len(trials), len(metrics))


def _find_pareto_front(search: SearchRecord, arm: ArmSearchRecord) -> list[TrialRecord]:
    """Return the arm's trials that no other dominates, from the best in the first term."""
    metrics = list(search["objective"])
    trials = _list_scored_trials(arm, metrics)
    signs = [-1 if metric in search.get("minimized_metrics", ()) else 1 for metric in metrics]
    scores = _collect_terms(trials, metrics) * signs
    return [
        trials[index]
        for index in np.argsort(-scores[:, 0], stable=True)
        if not ((scores >= scores[index]).all(1) & (scores > scores[index]).any(1)).any()
    ]


def _plot_term_pair(
    data: ReportData,
    search: SearchRecord,
    fronts: Sequence[Sequence[TrialRecord]],
    pair: tuple[str, str],
) -> Figure:
    metrics = list(search["objective"])
    figure, axes = create_figure(3.6)
    infos = [data.results.describe_metric(metric) for metric in pair]
    scales = np.array([info.scale for info in infos])
    winners = []
    for arm, front in zip(search["arms"], fronts, strict=True):
        index = data.arm_indices[arm["arm"]]
        trials = _list_scored_trials(arm, metrics)
        style = get_point_style(index)
        axes.plot(*(scales * _collect_terms(trials, pair)).T, **style, markerfacecolor="none")
        front_terms = (scales * _collect_terms(front, pair)).T
        axes.plot(*front_terms, **style, gid=arm["arm"])
        if len(metrics) == 2:
            # The steps bound the dominated region. A straight line would imply trials between.
            axes.plot(*front_terms, drawstyle="steps-post", linewidth=1, **get_line_style(index))
        winners += [trial for trial in trials if trial["trial"] == arm["best"]]
    axes.plot(*(scales * _collect_terms(winners, pair)).T, **_WINNER_STYLE, gid="Best objective")
    for set_label, metric, info in zip(
        (axes.set_xlabel, axes.set_ylabel), pair, infos, strict=True
    ):
        direction = "lower" if metric in search.get("minimized_metrics", ()) else "higher"
        set_label(f"{wrap_label(info.axis_label, 36)}\n({direction} is better)")
    axes.margins(0.1)
    axes.locator_params(nbins=5)
    add_legend(figure)
    return figure


def _build_front_table(
    data: ReportData, search: SearchRecord, fronts: Sequence[Sequence[TrialRecord]]
) -> Table:
    infos = {metric: data.results.describe_metric(metric) for metric in search["objective"]}
    names = list(dict.fromkeys(name for arm in search["arms"] for name in arm["space"]))
    rows = [
        [
            arm["arm"],
            f"{trial['trial']} (best)" if trial["trial"] == arm["best"] else str(trial["trial"]),
            *(info.format_value(trial.get("terms", {})[metric]) for metric, info in infos.items()),
            *(format_setting(trial, name) for name in names),
        ]
        for arm, front in zip(search["arms"], fronts, strict=True)
        for trial in front
    ]
    header = ["Arm", "Trial", *(info.axis_label for info in infos.values()), *names]
    return Table("The trials on each arm's Pareto front, on validation data.", header, rows)

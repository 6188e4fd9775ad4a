"""The "Search" section: each arm's best trial, the epochs saved, and plots of the trials."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ....data.common.formatting import pluralize
from ....trainables.store.records import ArmSearchRecord, SearchRecord, TrialRecord
from ...metric_info import COEFFICIENT, MetricInfo
from ...results import Results
from ...tables import Table
from ..document import Block, Gallery, Plot
from ..report_data import ReportData
from ..style import (
    add_legend,
    create_figure,
    get_color,
    get_line_style,
    get_point_style,
    wrap_label,
)
from .search_pareto import build_pareto_blocks, format_setting

_TRIAL_STATES = ("complete", "pruned", "infeasible", "running")
_AXIS_CHARACTER_COUNT = 45


class _Objective(NamedTuple):
    """How a trial's value is shown: `info` formats the value divided by `weight`."""

    info: MetricInfo
    weight: float = 1


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the description, tables and plots of the search, or nothing if there is none."""
    search = data.results.search
    if search is None:
        return
    arms = search["arms"]
    parameter_names = list(dict.fromkeys(name for arm in arms for name in arm["space"]))
    objective = _find_objective(data.results, search)
    indices = data.arm_indices
    yield describe_search(data.results, search)
    yield _build_best_trials_table(arms, objective, parameter_names)
    yield _build_trial_counts_table(arms)
    plots = []
    if any(arm["best"] is not None for arm in arms):
        caption = "Complete trials, and the best so far."
        plots.append(Plot("search-history", caption, _plot_history(arms, indices, objective)))
        for name in parameter_names:
            if not any(_list_active_trials(arm, name) for arm in arms if name in arm["space"]):
                continue
            caption = f"The objective by {name}. Crosses below are pruned or infeasible trials."
            figure = _plot_slice(arms, indices, objective, name)
            plots.append(Plot(f"search-{name}", caption, figure))
    if any(arm["importances"] for arm in arms):
        caption = "How much each setting explains among the complete trials. Rough with few trials."
        figure = _plot_importances(arms, indices, parameter_names)
        plots.append(Plot("search-importances", caption, figure))
    yield Gallery(plots)
    yield from build_pareto_blocks(data, search)


def describe_search(results: Results, search: SearchRecord) -> str:
    """Return a paragraph on the sampler, the objective, the budget and the discarded arms."""
    arms = search["arms"]
    objective = _describe_objective(results, search)
    sampler = "TPE" if search["sampler"] == "tpe" else search["sampler"]
    sentences = [
        f"Settings were searched with Optuna ({sampler} sampler, up to "
        f"{max(arm['planned'] for arm in arms)} trials for each arm) for the best validation "
        f"{objective}, on {pluralize(search['seeds'], 'seed')} that the comparison does not use."
    ]
    sentences += [
        f"In {arm['arm']}, {results.describe_metric(metric).name} was read after the objective's "
        "last stage."
        for arm in arms
        for metric in arm.get("deferred_metrics", ())
    ]
    sentences.append("The verdicts hold for the frozen winners.")
    discarded_arms = ", ".join(arm["arm"] for arm in arms if arm["kept"] is False)
    if discarded_arms:
        sentences.append(f"These arms were screened out on validation data: {discarded_arms}.")
    return " ".join(sentences)


def _list_terms(results: Results, search: SearchRecord) -> list[_Objective]:
    """Return the objective's metrics that have a weight."""
    weights = search["objective"].items()
    return [_Objective(results.describe_metric(name), weight) for name, weight in weights if weight]


def _describe_objective(results: Results, search: SearchRecord) -> str:
    terms = _list_terms(results, search)
    if len(terms) == 1:
        return terms[0].info.name
    parts = []
    for info, weight in terms:
        factor = "" if abs(weight) == 1 else f"{abs(weight):g} × "
        parts.append(f"{'−' if weight < 0 else '+'} {factor}{info.name}")
    text = " ".join(parts).removeprefix("+ ")
    has_mixed_scales = len({info.scale for info, _ in terms}) > 1
    return f"{text} (with percentages as fractions of 1)" if has_mixed_scales else text


def _find_objective(results: Results, search: SearchRecord) -> _Objective:
    """Show a single term as its metric, and a sum in the unit that its terms share, if any."""
    terms = _list_terms(results, search)
    if len(terms) == 1:
        return terms[0]
    units = {info.unit for info, _ in terms}
    unit = units.pop() if len(units) == 1 else COEFFICIENT
    return _Objective(MetricInfo(unit=unit, name="objective", label="Objective"))


def _build_best_trials_table(
    arms: Sequence[ArmSearchRecord], objective: _Objective, parameter_names: Sequence[str]
) -> Table:
    rows = []
    for arm in arms:
        if arm["best"] is None:
            continue
        best_trial = arm["trials"][arm["best"]]
        objectives = [
            objective.info.format_value(value / objective.weight)
            for value in _get_objectives([best_trial, arm["trials"][0]])
        ]
        parameters = (format_setting(best_trial, name) for name in parameter_names)
        rows.append([arm["arm"], str(best_trial["trial"]), *objectives, *parameters])
    caption = "Each arm's best trial. Its validation score is optimistic, as it was chosen for it."
    header = ["Arm", "Trial", objective.info.axis_label, "At trial 0", *parameter_names]
    return Table(caption, header, rows)


def _build_trial_counts_table(arms: Sequence[ArmSearchRecord]) -> Table:
    rows = []
    for arm in arms:
        states = [trial["state"] for trial in arm["trials"]]
        counts = (str(states.count(state)) for state in _TRIAL_STATES)
        rows.append([arm["arm"], *counts, f"{arm['epochs_trained']:,}", f"{arm['epochs_whole']:,}"])
    caption = "Trials, and the epochs trained against those that whole pipelines would have taken."
    states = (state.capitalize() for state in _TRIAL_STATES)
    return Table(caption, ["Arm", *states, "Epochs trained", "Epochs as whole pipelines"], rows)


def _list_active_trials(arm: ArmSearchRecord, name: str) -> list[TrialRecord]:
    """Return the trials in which the setting `name` has an effect."""
    return [trial for trial in arm["trials"] if name not in trial.get("inactive_settings", ())]


def _get_objectives(trials: Sequence[TrialRecord]) -> np.ndarray:
    """Return each trial's objective, with NaN for one that is not complete."""
    return np.array([trial["value"] for trial in trials], float)


def _plot_history(
    arms: Sequence[ArmSearchRecord], indices: Mapping[str, int], objective: _Objective
) -> Figure:
    figure, axes = create_figure(2.9)
    scale = objective.info.scale / objective.weight
    for arm in arms:
        index = indices[arm["arm"]]
        objectives = _get_objectives(arm["trials"])
        best_objectives = np.fmax.accumulate(objectives)
        axes.plot(scale * objectives, **get_point_style(index), gid=arm["arm"])
        axes.plot(scale * best_objectives, drawstyle="steps-post", **get_line_style(index))
    axes.set(xlabel="Trial", ylabel=wrap_label(objective.info.axis_label, 30))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure)
    return figure


def _plot_slice(
    arms: Sequence[ArmSearchRecord], indices: Mapping[str, int], objective: _Objective, name: str
) -> Figure:
    """Plot the objective against the parameter `name`, for the arms that search it."""
    figure, axes = create_figure(2.9)
    scale = objective.info.scale / objective.weight
    trials_by_index = {
        index: _list_active_trials(arm, name)
        for index, arm in enumerate(arms)
        if name in arm["space"]
    }
    values_by_index = {
        index: [trial["settings"][name] for trial in trials]
        for index, trials in trials_by_index.items()
    }
    distribution = arms[min(values_by_index)]["space"][name]
    choices = []
    if distribution["choices"]:
        sampled_values = (value for values in values_by_index.values() for value in values)
        choices = list(dict.fromkeys([*distribution["choices"], *sampled_values]))
    for index, values in values_by_index.items():
        offset = 0.4 * (index + 0.5) / len(arms) - 0.2
        x = np.array([choices.index(v) + offset for v in values] if choices else values, float)
        objectives = _get_objectives(trials_by_index[index])
        arm_name = arms[index]["arm"]
        axes.plot(x, scale * objectives, **get_point_style(indices[arm_name]), gid=arm_name)
        incomplete_x = x[np.isnan(objectives)]
        axes.plot(
            incomplete_x,
            [0.03] * len(incomplete_x),
            "x",
            color=get_color(indices[arm_name]),
            transform=axes.get_xaxis_transform(),
        )
    if choices:
        width = max(12, _AXIS_CHARACTER_COUNT // len(choices))
        axes.set_xticks(range(len(choices)), [wrap_label(str(choice), width) for choice in choices])
        axes.set_xlim(-0.5, len(choices) - 0.5)
    elif distribution["log"]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
    axes.margins(y=0.15)
    axes.set(xlabel=name, ylabel=wrap_label(objective.info.axis_label, 30))
    add_legend(figure)
    return figure


def _plot_importances(
    arms: Sequence[ArmSearchRecord], indices: Mapping[str, int], parameter_names: Sequence[str]
) -> Figure:
    row_count = len(parameter_names)
    figure, axes = create_figure(0.9 + max(0.5, 0.1 * len(arms)) * row_count)
    for index, arm in enumerate(arms):
        importances = [arm["importances"].get(name, np.nan) for name in parameter_names]
        y = np.arange(row_count) + 0.5 * (index + 0.5) / len(arms) - 0.25
        axes.hlines(y, 0, importances, color=get_color(indices[arm["arm"]]))
        axes.plot(importances, y, **get_point_style(indices[arm["arm"]]), gid=arm["arm"])
    labels = [name.replace(".", ".\n", 1) for name in parameter_names]
    axes.set_yticks(range(row_count), labels, fontsize=9)
    axes.set(xlabel="Importance", xlim=(0, 1.03), ylim=(row_count - 0.5, -0.5))
    add_legend(figure)
    return figure

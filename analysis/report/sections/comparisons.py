"""The "Comparisons" section: the planned tests, the scores at each seed, and exploratory tests."""

from collections.abc import Iterator, Mapping

import pandas

from ...formatting import MISSING_VALUE
from ...scope import build_sweep_scope
from ...statistics.wilcoxon import compute_paired_differences
from ...tables import Table, build_population_table, build_wilcoxon_table
from ..document import Block, CollapsedTable, Gallery
from ..report_data import ReportData
from .comparison_plots import iter_plots
from .exploratory import build_exploratory_table


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the population tests, their plots, the Wilcoxon tests and the further tables."""
    family = data.results.family
    scope = build_sweep_scope(data.results)
    # Seeds by arms, with NaN for a missing score.
    seed_scores = {
        metric: pandas.DataFrame(family.scores[metric])
        for metric in family.settings.metrics
        if metric in family.scores
    }
    yield build_population_table(family, scope)
    for metric, scores in seed_scores.items():
        yield Gallery(list(iter_plots(data, scope, metric, scores)))
    yield build_wilcoxon_table(family, scope)
    yield _build_mean_ranks_table(data, seed_scores)
    for metric, scores in seed_scores.items():
        title = f"{family.metrics[metric].label}: every seed"
        yield CollapsedTable(title, _build_seeds_table(data, metric, scores.reindex(data.seeds)))
    yield CollapsedTable("Exploratory comparisons", build_exploratory_table(data))


def _build_seeds_table(data: ReportData, metric: str, scores: pandas.DataFrame) -> Table:
    info = data.results.describe_metric(metric)
    rows = []
    for seed, values in zip(data.seeds, scores.to_numpy(), strict=True):
        fold = data.fold_by_seed[seed]
        cells = (MISSING_VALUE if pandas.isna(each) else info.format_value(each) for each in values)
        rows.append([str(seed) if fold is None else f"{seed} (fold {fold})", *cells])
    rows.append(
        ["Mean ± SD", *(info.format_mean_sd(scores[arm].dropna().tolist()) for arm in scores)]
    )
    return Table(f"{info.axis_label} at every seed.", ["Seed", *scores.columns], rows)


def _build_mean_ranks_table(data: ReportData, seed_scores: Mapping[str, pandas.DataFrame]) -> Table:
    mean_ranks = {}
    for metric, scores in seed_scores.items():
        arms = list(scores.columns)
        complete_scores = scores.dropna()
        if len(arms) <= 2 or complete_scores.empty:
            continue
        if not data.is_comparable(metric, data.results.split, arms):
            continue
        # Rounded as the test's differences are, so that the same scores tie.
        rounded = pandas.DataFrame(compute_paired_differences(complete_scores, 0), columns=arms)
        info = data.results.describe_metric(metric)
        mean_ranks[info.label] = rounded.rank(axis="columns", ascending=info.lower_is_better).mean()
    rows = [
        [
            arm,
            *(
                f"{ranks[arm]:.2f}" if arm in ranks else MISSING_VALUE
                for ranks in mean_ranks.values()
            ),
        ]
        for arm in data.runs_by_arm
        if any(arm in ranks for ranks in mean_ranks.values())
    ]
    caption = (
        "Mean rank over seeds, 1 being best. An overview only: verdicts come from the pairwise "
        "tests."
    )
    return Table(caption, ["Arm", *mean_ranks], rows)

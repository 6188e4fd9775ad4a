"""The table of uncorrected comparisons in the metrics that were not planned."""

from collections.abc import Collection

from ....trainables.metric_names import split_final_suffix
from ...formatting import format_p_value
from ...statistics.comparisons import compare_scores
from ...statistics.family import Hypothesis
from ...tables import Table, format_interval_cell
from ...verdicts import build_seed_conclusion
from ..report_data import ReportData
from .scores import list_main_metrics

_MAX_PAIR_COUNT = 6
"""With more pairs, the table is restricted, so that it grows only linearly with the arms."""


def build_exploratory_table(data: ReportData, metrics: Collection[str] | None = None) -> Table:
    """Return uncorrected Wilcoxon tests of the unplanned `metrics`, by default of all."""
    results = data.results
    arms = list(data.runs_by_arm)
    pairs = results.settings.list_pairs(arms)
    caption = (
        "Exploratory: not planned, two-sided and not corrected, so some small p-values are chance. "
        "These Wilcoxon tests hold for the scored images only. Arms that are scored on different "
        "data are not paired."
    )
    if len(pairs) > _MAX_PAIR_COUNT:
        reference = results.settings.baseline or arms[0]
        pairs = [pair for pair in pairs if reference in pair]
        caption += f" As there are many arms, each is compared with {reference} only"
        caption += ", in the main metrics." if metrics is None else "."
        metrics = list_main_metrics(data) if metrics is None else metrics
    rows = []
    for split in results.reported_splits:
        scores = results.get_scores(split)
        planned_metrics = results.settings.metrics if split == results.split else ()
        hypotheses = [
            Hypothesis(metric, a, b)
            for metric, by_arm in scores.items()
            if metric not in planned_metrics and (metrics is None or metric in metrics)
            for a, b in pairs
            if a in by_arm and b in by_arm and _is_explored(data, metric, split, (a, b))
        ]
        family = compare_scores(
            scores,
            tests=hypotheses,
            metrics={metric: results.describe_metric(metric) for metric in scores},
            finished=False,
            folds=results.folds,
            population_estimates={},
        )
        for comparison in family.comparisons:
            conclusion = build_seed_conclusion(comparison, family)
            labels = [split, conclusion.info.difference_title, comparison.a, comparison.b]
            rows.append([*labels, format_interval_cell(conclusion), format_p_value(comparison.p)])
    header = ["Set", "Metric", "A", "B", "A minus B (CI)", "p"]
    return Table(caption, header, rows, label_column_count=4)


def _is_explored(data: ReportData, metric: str, split: str, arms: tuple[str, str]) -> bool:
    """Return whether the arms can be paired, and a `@final` metric is primary and no repetition."""
    name, is_final = split_final_suffix(metric)
    if is_final:
        runs = (data.runs_by_arm[arm][0] for arm in arms)
        is_repeated = all(run.find_metric_stage(name) is run.stages[-1] for run in runs)
        if is_repeated or name not in data.results.primary_metrics:
            return False
    return data.is_comparable(metric, split, arms)

"""Tables of formatted text, shared by the terminal and the report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

from ..data.common.formatting import format_list
from .formatting import MISSING_VALUE, describe_sidedness, format_p_value, format_percent
from .metric_info import MetricInfo
from .scope import Scope
from .statistics.family import Family, Scores
from .verdicts import (
    Conclusion,
    build_seed_conclusion,
    format_verdict,
    list_conclusions,
    select_clearest,
)

_PAIR_HEADER = ("Metric", "A", "B", "Verdict")
_MAX_SCORE_COLUMNS = 4
"""As many scores with their intervals as fit across a journal's page."""


@dataclass(frozen=True)
class Table:
    """A caption, a header, and rows of formatted cells."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1
    """The leading columns that are aligned left. The others hold numbers, and are aligned right."""


def build_score_tables(
    caption: str, arms: Sequence[str], cells_by_metric: Mapping[MetricInfo, Sequence[str]]
) -> list[Table]:
    """Lay out each metric's cells, one for each of `arms`, in tables that fit a page's width.

    A few arms are the columns of one table. More are the rows of as many as the metrics need.
    """
    if not cells_by_metric:
        return []
    caption += describe_directions(cells_by_metric)
    cells_by_label = {info.axis_label: cells for info, cells in cells_by_metric.items()}
    if len(arms) <= _MAX_SCORE_COLUMNS:
        rows = [[label, *cells] for label, cells in cells_by_label.items()]
        return [Table(caption, ["Metric", *arms], rows)]
    tables = []
    for labels in batched(cells_by_label, _MAX_SCORE_COLUMNS):
        all_rows = zip(arms, *(cells_by_label[label] for label in labels), strict=True)
        rows = [row for row in all_rows if set(row[1:]) != {MISSING_VALUE}]
        continuation = f"{caption.partition(':')[0]}, continued."
        tables.append(Table(continuation if tables else caption, ["Arm", *labels], rows))
    return tables


def build_means_tables(scores: Scores, infos: Mapping[str, MetricInfo], title: str) -> list[Table]:
    """Return each arm's mean and standard deviation in those metrics of `infos` that it has."""
    metrics = [metric for metric in infos if metric in scores]
    arms = list(dict.fromkeys(arm for metric in metrics for arm in scores[metric]))
    cells = {
        infos[metric]: [
            infos[metric].format_mean_sd(scores[metric].get(arm, {}).values()) for arm in arms
        ]
        for metric in metrics
    }
    return build_score_tables(
        f"{title}: mean ± SD over {describe_seed_counts(scores, metrics)}.", arms, cells
    )


def describe_directions(infos: Iterable[MetricInfo]) -> str:
    """Return a sentence to append to a caption, on the metrics in which lower is better, or ""."""
    names = [info.name for info in infos if info.lower_is_better]
    return f" Lower is better in {format_list(names)}." if names else ""


def describe_seed_counts(scores: Scores, metrics: Sequence[str]) -> str:
    """Return the arms' number of scores in `metrics`, as `10 runs` or `3 to 10 runs`."""
    counts = {len(by_seed) for metric in metrics for by_seed in scores[metric].values()} or {0}
    if len(counts) > 1:
        return f"{min(counts)} to {max(counts)} runs"
    return "1 run" if counts == {1} else f"{min(counts)} runs"


def build_overview_table(family: Family, scope: Scope, max_row_count: int) -> Table:
    """Return the verdict and the interval of the clearest comparisons."""
    conclusions = list_conclusions(family)
    shown = select_clearest(conclusions, max_row_count)
    has_population = any(conclusion.is_population for conclusion in shown)
    rows = []
    for conclusion in shown:
        *labels, verdict = _list_pair_cells(conclusion, family)
        if has_population and not conclusion.is_population:
            verdict += f", on {scope.sample} only"
        rows.append([*labels, verdict, format_interval_cell(conclusion)])
    subject = "The planned comparisons"
    if len(shown) < len(conclusions):
        subject = f"The {len(shown)} clearest of {len(conclusions)} planned comparisons"
    caption = (
        f"{subject}, on {scope.population if has_population else scope.sample}. The verdicts are "
        "corrected for their number, and the intervals are not."
    )
    title = _format_interval_title(family) if has_population else "A minus B (CI)"
    return Table(caption, [*_PAIR_HEADER, title], rows, len(_PAIR_HEADER))


def build_population_table(family: Family, scope: Scope) -> Table:
    """Return a row for each comparison that has a population test."""
    conclusions = [each for each in list_conclusions(family) if each.is_population]
    rows = [
        [
            *_list_pair_cells(conclusion, family),
            format_interval_cell(conclusion),
            format_p_value(conclusion.p),
            format_p_value(conclusion.p_adjusted),
        ]
        for conclusion in conclusions
    ]
    if any(each.comparison.population_method == "folds" for each in conclusions):
        test = "Nadeau and Bengio's corrected t-test over the folds"
    else:
        test = f"t-test that covers both the seeds and the sample of {scope.noun}"
    caption = (
        f"On {scope.population}: {test}, {describe_sidedness(family.settings)}. The verdict "
        "follows Holm's adjusted p. The interval of the mean difference is unadjusted."
    )
    if any(each.comparison.population_is_descriptive for each in conclusions):
        caption += " As the seeds stopped early, all of these are descriptive."
    header = [*_PAIR_HEADER, _format_interval_title(family), "p", "Holm p"]
    limits = [conclusion.comparison.population_limit for conclusion in conclusions]
    if any(limits):
        header.append("Needs more")
        for row, limit in zip(rows, limits, strict=True):
            row.append(scope.noun if limit == "groups" else limit or "")
    return Table(caption, header, rows, len(_PAIR_HEADER))


def build_wilcoxon_table(family: Family, scope: Scope) -> Table:
    """Return a row for each comparison, with its test across seeds or folds."""
    rows = []
    for comparison in family.comparisons:
        conclusion = build_seed_conclusion(comparison, family)
        rows.append(
            [
                *_list_pair_cells(conclusion, family),
                format_interval_cell(conclusion),
                f"{comparison.wins}/{comparison.ties}/{comparison.losses}",
                format_p_value(comparison.p),
                format_p_value(comparison.p_adjusted),
            ]
        )
    caption = (
        f"On {scope.sample} only: exact Wilcoxon signed-rank test across "
        f"{'folds' if family.folds else 'seeds'}, {describe_sidedness(family.settings)}. The "
        "interval of the Hodges-Lehmann difference is unadjusted, and has at least the level "
        "shown. W/T/L counts A's wins, ties and losses."
    )
    header = [*_PAIR_HEADER, "A minus B (CI)", "W/T/L", "p", "Holm p"]
    return Table(caption, header, rows, len(_PAIR_HEADER))


def _list_pair_cells(conclusion: Conclusion, family: Family) -> list[str]:
    verdict = format_verdict(conclusion, family.settings.alpha)
    _, a, b = conclusion.comparison.hypothesis
    return [conclusion.info.difference_title, a, b, verdict]


def _format_interval_title(family: Family) -> str:
    return f"A minus B ({format_percent(1 - family.settings.alpha)} CI)"


def format_interval_cell(conclusion: Conclusion) -> str:
    """Format the difference and its interval, with the level where that depends on the row."""
    text = conclusion.info.format_effect(conclusion.estimate)
    if conclusion.is_population or conclusion.comparison.ci_level is None:
        return text
    return f"{text.removesuffix(')')}; {conclusion.level})"

"""The "Subgroups" section: each planned metric and difference within each subgroup."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ....data.config import SPLITS
from ....trainables.store.subgroups import read_subgroups
from ...formatting import MISSING_VALUE, format_percent
from ...statistics.population import MIN_GROUP_COUNT, ScoreEstimate
from ...subgroups import Breakdown, SubgroupScores, compute_breakdowns
from ...tables import Table
from ..document import SUBGROUPS_FILE, Block, CsvFile, Gallery, Plot
from ..report_data import ReportData
from .source_names import SPLIT_NOUNS, format_source_name
from .subgroup_plots import MAX_PLOTTED_SUBGROUPS, plot_subgroups

_MAX_SHOWN_ARMS = 4
_MAX_SHOWN_PAIRS = 3
_CSV_HEADER = (
    *("split", "source", "metric", "column", "subgroup", "images", "groups"),
    *("a", "b", "value", "ci_low", "ci_high"),
)


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the tables of each breakdown, a forest plot on the compared split, and the CSV file."""
    results = data.results
    record = read_subgroups(results.store)
    breakdowns = compute_breakdowns(results, record) if record else []
    if not breakdowns:
        return
    text = (
        "These results are exploratory: nothing is tested, the intervals are not corrected for "
        "their number, and among many subgroups some differ by chance. A dash is a metric that is "
        f"undefined in a subgroup. A score has no interval with fewer than {MIN_GROUP_COUNT} "
        "groups, with too few of a class that it depends on, with one seed or fold, or without any "
        f"variation. {SUBGROUPS_FILE} has the scores of all arms"
    )
    is_limited = any(len(each.interval_arms) < len(each.arms) for each in breakdowns)
    yield f"{text}, and intervals for the best of them." if is_limited else f"{text}."
    for breakdown in breakdowns:
        yield from _build_breakdown_blocks(data, breakdown)
    rows = [row for breakdown in breakdowns for row in _iter_csv_rows(breakdown)]
    yield CsvFile(SUBGROUPS_FILE, _CSV_HEADER, rows)


def _build_breakdown_blocks(data: ReportData, breakdown: Breakdown) -> Iterator[Block]:
    results = data.results
    info = results.describe_metric(breakdown.metric)
    level = format_percent(1 - results.settings.alpha)
    scope = _describe_scope(data, breakdown)
    if not any(each.scores for each in breakdown.subgroups):
        yield f"{info.label} is undefined in every subgroup, {scope}."
        return
    arms = [arm for arm in breakdown.arms if arm in breakdown.interval_arms[:_MAX_SHOWN_ARMS]]
    pairs = [pair for pair in breakdown.pairs if set(pair) <= set(arms)]
    pairs = pairs[:_MAX_SHOWN_PAIRS]
    caption = f"Exploratory: {info.axis_label} by subgroup, {scope}, with {level} CIs."
    if len(arms) < len(breakdown.arms):
        baseline = "the baseline and " if results.settings.baseline in arms else ""
        caption += f" Of {len(breakdown.arms)} arms, these are {baseline}the best overall."
    cells = [
        [_format_cell(each.scores, arm, info.format_estimate) for arm in arms]
        for each in breakdown.subgroups
    ]
    yield _build_table(caption, breakdown.subgroups, arms, cells)
    if pairs:
        caption = f"Exploratory: {info.difference_label} by subgroup, {scope}, with {level} CIs."
        if len(pairs) < len(breakdown.pairs):
            caption += f" {SUBGROUPS_FILE} has {len(breakdown.pairs) - len(pairs)} more."
        cells = [
            [_format_cell(each.differences, pair, info.format_effect) for pair in pairs]
            for each in breakdown.subgroups
        ]
        yield _build_table(
            caption, breakdown.subgroups, [f"{a} minus {b}" for a, b in pairs], cells
        )
    if breakdown.split == results.split:
        shown = "scores and planned differences" if pairs else "scores"
        caption = (
            f"Exploratory: {shown} in {info.name} ({info.direction}), {scope}, with {level} CIs. "
            "Each subgroup's number of groups is in parentheses. A hollow marker has no interval."
        )
        if len(breakdown.subgroups) > MAX_PLOTTED_SUBGROUPS:
            caption += f" These are the {MAX_PLOTTED_SUBGROUPS} largest subgroups."
        figure = plot_subgroups(breakdown.subgroups, info, arms, pairs, data.arm_indices)
        name = f"subgroups-{breakdown.metric}-{breakdown.source}"
        yield Gallery([Plot(name, caption, figure, is_wide=bool(pairs))])


def _describe_scope(data: ReportData, breakdown: Breakdown) -> str:
    if breakdown.split not in SPLITS:
        return f"on the external set {breakdown.split}"
    scope = f"on the {SPLIT_NOUNS[breakdown.split]} split"
    if data.results.manifest.is_cross_validated(breakdown.split):
        scope = f"on the pooled {SPLIT_NOUNS[breakdown.split]} splits of the folds"
    source = next(each for each in data.sources if each["name"] == breakdown.source)
    return scope if source is data.sources[0] else f"{scope} of {format_source_name(data, source)}"


def _format_cell[Key](
    estimates: Mapping[Key, ScoreEstimate], key: Key, format_estimate: Callable[..., str]
) -> str:
    return format_estimate(estimates[key]) if key in estimates else MISSING_VALUE


def _build_table(
    caption: str,
    subgroups: Sequence[SubgroupScores],
    titles: Sequence[str],
    cells: Sequence[Sequence[str]],
) -> Table:
    rows = [
        [f"{each.column}: {each.level}", f"{each.image_count:,}", f"{each.group_count:,}", *row]
        for each, row in zip(subgroups, cells, strict=True)
    ]
    return Table(caption, ["Subgroup", "Images", "Groups", *titles], rows)


def _iter_csv_rows(breakdown: Breakdown) -> Iterator[tuple[object, ...]]:
    """Yield each arm's score, with an empty `b`, and each difference of `a` minus `b`."""
    undefined = (None, None, None)
    for each in breakdown.subgroups:
        labels = (breakdown.split, breakdown.source, breakdown.metric, each.column, each.level)
        labels += (each.image_count, each.group_count)
        for arm in breakdown.arms:
            yield *labels, arm, None, *each.scores.get(arm, undefined)
        for pair in breakdown.pairs:
            yield *labels, *pair, *each.differences.get(pair, undefined)

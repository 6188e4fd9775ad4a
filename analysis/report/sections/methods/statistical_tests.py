"""The paragraphs on the intervals, the two tests with their correction, and the subgroups."""

from collections.abc import Iterator

from .....data.common.formatting import format_list, join_words, pluralize
from .....trainables.store.subgroups import read_subgroups
from ....config import MAX_SUBGROUP_VALUES, MIN_NAMED_GROUPS
from ....formatting import describe_sidedness, format_percent
from ....scope import build_sweep_scope
from ....statistics.bootstrap import DRAW_COUNT, MIN_DRAW_COUNT, select_exploratory_draw_count
from ....statistics.population import MIN_GROUP_COUNT
from ...report_data import ReportData

_MAX_LISTED_PAIRS = 3


def describe_statistics(data: ReportData) -> Iterator[str]:
    """Yield the sentences on the planned comparisons, if any, and on the scores' intervals."""
    results = data.results
    has_comparisons = bool(results.family.comparisons)
    if has_comparisons:
        yield from _describe_plan(data)
    if len(data.seeds) > 1 and results.rows:
        yield from _describe_intervals(data)
    if has_comparisons:
        yield from _describe_population_test(data)
        yield from _describe_wilcoxon_test(data)
        yield from _describe_correction(data)
    if results.manifest.plan_changes:
        yield "The plan was changed after test results existed."


def describe_subgroups(data: ReportData) -> Iterator[str]:
    """Yield the sentences on the subgroups, or nothing if the sweep has none."""
    record = read_subgroups(data.results.store)
    if record is None:
        return
    columns = record.columns
    yield (
        "As an exploratory analysis, we estimated the planned metrics within subgroups of "
        f"{join_words(column.name for column in columns)}, without tests or a correction for "
        "their number. Missing values formed a subgroup of their own."
    )
    if names := [column.name for column in columns if column.is_binned]:
        yield f"We cut {join_words(names)} into ranges at the quartiles of all splits together."
    if names := [column.name for column in columns if column.has_pooled_values]:
        yield (
            f"In {join_words(names)}, we pooled the rare values: those outside the "
            f"{MAX_SUBGROUP_VALUES} most frequent, and those of fewer than {MIN_NAMED_GROUPS} "
            "groups unless they were classes."
        )
    if data.is_cross_validated:
        yield (
            "A subgroup's images were pooled over the folds, and its variance came from a "
            "jackknife that left out one fold at a time, with Nadeau and Bengio's correction."
        )
    yield f"A subgroup of fewer than {MIN_GROUP_COUNT} groups got no interval."


def _describe_plan(data: ReportData) -> Iterator[str]:
    results = data.results
    settings = results.settings
    comparisons = results.family.comparisons
    pairs = list(dict.fromkeys((each.a, each.b) for each in comparisons))
    if len(pairs) <= _MAX_LISTED_PAIRS:
        subject = join_words(f"{a} with {b}" for a, b in pairs)
    elif settings.baseline:
        subject = f"{len(pairs)} arms with {settings.baseline}"
    else:
        subject = f"{len(pairs)} pairs of arms"
    metrics = dict.fromkeys(each.metric for each in comparisons)
    names = join_words(_format_metric_name(data, metric) for metric in metrics)
    exception = ""
    if len(comparisons) < len(pairs) * len(metrics):
        exception = ", though not every pair in every metric"
    yield (
        f"We compared {subject} in {names}{exception}, on {data.describe_split()}: "
        f"{pluralize(len(comparisons), 'planned comparison')}."
    )
    if settings.side != "two-sided":
        direction = "higher" if settings.side == "greater" else "lower"
        subject = "the arm that is named first"
        reference = "the other"
        if settings.baseline:
            subject, reference = "an arm", settings.baseline
        yield f"The alternative was that {subject} has a {direction} value than {reference}."


def _format_metric_name(data: ReportData, metric: str) -> str:
    """Put the qualifiers in parentheses, as their commas would be ambiguous in a list."""
    name, _, qualifiers = data.results.describe_metric(metric).name.partition(", ")
    return f"{name} ({qualifiers})" if qualifiers else name


def _describe_intervals(data: ReportData) -> Iterator[str]:
    results = data.results
    level = format_percent(1 - results.settings.alpha)
    is_cross_validated = set(map(results.manifest.is_cross_validated, results.reported_splits))
    replicates = "folds" if results.folds else "seeds"
    if results.folds and len(data.seeds) > results.folds.fold_count:
        yield "The seeds of each fold were averaged first."
    if True in is_cross_validated:
        yield (
            f"An arm's score is its mean over the folds, and its {level} confidence interval has "
            "Nadeau and Bengio's correction for overlapping training sets: the variance of the "
            "folds' scores was multiplied by 1/n + 1/(K - 1), for n tested of K folds, with n - 1 "
            "degrees of freedom."
        )
    if False in is_cross_validated:
        subject = "On a set that all folds share, an" if results.folds else "An"
        draws = _describe_draws(data)
        yield (
            f"{subject} arm's score is its mean over the {replicates}, and its {level} confidence "
            f"interval covers both the {replicates} and the sample. We drew {draws}, the same for "
            f"all runs. The variance was that due to the {replicates} plus that due to the groups, "
            "less their interaction but no less than either, with Satterthwaite's degrees of "
            "freedom."
        )
    yield (
        "Proportions have Wilson intervals at the effective sample size, and other scores and "
        "all differences have t intervals."
    )


def _describe_draws(data: ReportData) -> str:
    manifest = data.results.manifest
    exceptions = []
    if select_exploratory_draw_count(len(manifest.runs)) < DRAW_COUNT:
        exceptions.append(f"at least {MIN_DRAW_COUNT} for exploratory results")
    if manifest.plugins.metrics:
        exceptions.append(f"{MIN_DRAW_COUNT} for a custom metric of a whole split")
    draws = f"{DRAW_COUNT:,} bootstrap resamples of the tested groups"
    return f"{draws} ({'; '.join(exceptions)})" if exceptions else draws


def _describe_population_test(data: ReportData) -> Iterator[str]:
    results = data.results
    comparisons = results.family.comparisons
    population = build_sweep_scope(results).population
    untested = [each for each in comparisons if each.population_method is None]
    if len(untested) < len(comparisons):
        variance = "variance over the folds" if data.is_cross_validated else "two-part variance"
        yield (
            f"To infer a difference on {population}, we applied a "
            f"{describe_sidedness(results.settings)} t-test to the paired differences between two "
            f"arms, with the same {variance}."
        )
    if untested and not results.unfinished_runs:
        causes = dict.fromkeys(each.population_note for each in untested if each.population_note)
        is_partial = len(untested) < len(comparisons)
        subject = f"For {len(untested)} of the comparisons, no test" if is_partial else "No test"
        yield f"{subject} on {population} was possible, because {format_list(causes, 3)}."


def _describe_wilcoxon_test(data: ReportData) -> Iterator[str]:
    results = data.results
    yield (
        "With the tested images held fixed, we applied the exact "
        f"{describe_sidedness(results.settings)} Wilcoxon signed-rank test, paired by "
        f"{'fold' if results.folds else 'seed'}, with midranks and Pratt's treatment of zeros. "
        "Its effect is the Hodges-Lehmann estimate, with an interval from the Walsh averages."
    )
    if design := results.design:
        yield (
            f"That test was repeated after each seed, from {design.min_seeds} to at most "
            f"{len(design.seeds)}, under exact sign-flip alpha spending of the O'Brien-Fleming "
            "type, with alpha divided equally between the comparisons."
        )
        metrics = {each.metric for each in results.family.comparisons}
        if None in map(results.settings.get_margin, metrics):
            yield "Without a margin, it could stop for futility at 50% and 75% of the maximum."
        if len(data.seeds) < len(design.seeds) and not results.unfinished_runs:
            yield "As it stopped early, all p-values and intervals are descriptive."


def _describe_correction(data: ReportData) -> Iterator[str]:
    results = data.results
    settings = results.settings
    margins = [
        f"{results.describe_metric(metric).format_margin(margin)} in "
        f"{_format_metric_name(data, metric)}"
        for metric in settings.metrics
        if (margin := settings.get_margin(metric))
    ]
    if margins:
        yield f"Two one-sided tests assessed equivalence, with a margin of {join_words(margins)}."
    method = "Holm's method with Shaffer's modification" if margins else "Holm's method"
    yield (
        f"Each test's p-values were adjusted over the planned comparisons by {method}, at a "
        f"family-wise alpha of {settings.alpha:g}. Intervals are not adjusted, and all other "
        "comparisons are exploratory."
    )

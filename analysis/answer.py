"""The answer that opens both the report and the terminal's output."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..data.common.formatting import format_list
from .formatting import format_percent
from .results import Results
from .scope import Scope, build_sweep_scope
from .statistics.family import Family
from .tables import Table, build_overview_table
from .verdicts import (
    Conclusion,
    describe_conclusion,
    explain_conclusion,
    list_conclusions,
    select_clearest,
)

UNFINISHED_SENTENCE = "There is no verdict yet, as the sweep is unfinished."
_MAX_OVERVIEW_ROWS = 6
_OUTCOME_PHRASES = {
    "different": ("shows a difference", "show a difference"),
    "equivalent": ("shows equivalence", "show equivalence"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "missing": ("has only a Wilcoxon verdict", "have only a Wilcoxon verdict"),
}


@dataclass(frozen=True)
class Answer:
    """A finding and its limits, in the order in which they are shown."""

    sentence: str
    """One verdict, with one interval."""
    details: str = ""
    """How to read `sentence`, and what it covers."""
    limits: Sequence[str] = ()
    overview: Table | None = None
    """The clearest comparisons, if there are several."""


def build_sweep_answer(results: Results) -> Answer:
    """Return the answer of a sweep, whether or not it is finished or has two arms to compare."""
    scope = build_sweep_scope(results)
    family = results.family
    if not family.comparisons and (results.unfinished_runs or not results.manifest.runs):
        return Answer(UNFINISHED_SENTENCE, limits=scope.limits)
    if len(results.manifest.arms) == 1 and (answer := _describe_single_arm(results, scope)):
        return answer
    # A note may be about a metric that has no score yet.
    infos = {metric: results.describe_metric(metric) for metric in results.settings.metrics}
    return build_answer(replace(family, metrics=infos), scope)


def build_answer(family: Family, scope: Scope) -> Answer:
    """Return the clearest comparison of `family` as a sentence, with the others as a table."""
    conclusions = list_conclusions(family)
    notes = _format_notes(family)
    if not conclusions:
        sentence = "There is no verdict, as no two arms can be compared."
        return Answer(sentence, limits=[*notes, *scope.limits])
    [leading] = select_clearest(conclusions, 1)
    details = list(explain_conclusion(leading, family, scope))
    if leading.verdict:
        details.append(scope.describe_claim(leading.is_population))
    overview = None
    if len(conclusions) > 1:
        details.append(_count_outcomes(conclusions))
        overview = build_overview_table(family, scope, _MAX_OVERVIEW_ROWS)
    limits = [*_explain_missing_verdicts(conclusions, scope), *scope.limits, *notes]
    return Answer(describe_conclusion(leading, family, scope), " ".join(details), limits, overview)


def _describe_single_arm(results: Results, scope: Scope) -> Answer | None:
    """Return the score of the first planned metric, or `None` if the arm lacks it."""
    [arm] = results.manifest.arms
    metric = [*results.settings.metrics, *results.primary_metrics][0]
    estimate = results.estimate_scores([metric]).get(metric, {}).get(arm)
    if estimate is None:
        return None
    info = results.describe_metric(metric)
    # The checkpoints were selected on the validation split, so its scores are optimistic.
    is_population = estimate.low is not None and results.split != "validation"
    score = info.format_estimate(estimate, format_percent(1 - results.settings.alpha))
    return Answer(
        f"On {scope.population if is_population else scope.sample}, the {info.name} of {arm} is "
        f"{score}.",
        f"{scope.describe_claim(is_population)} With one arm, there is no verdict.",
        scope.limits,
    )


def _count_outcomes(conclusions: Sequence[Conclusion]) -> str:
    """Return a sentence that discloses that the leading comparison was selected."""
    opening = f"This comparison is the clearest of {len(conclusions)} planned ones"
    if conclusions[0].verdict is None:
        return f"{opening} so far."
    has_population = any(conclusion.is_population for conclusion in conclusions)
    verdicts = [each.verdict for each in conclusions if each.is_population == has_population]
    counts = Counter("different" if each in ("better", "worse") else each for each in verdicts)
    counts["missing"] = len(conclusions) - len(verdicts)
    clauses = []
    for outcome, (singular, plural) in _OUTCOME_PHRASES.items():
        count = counts[outcome]
        subject = str(count)
        if count == len(conclusions):
            subject = "both" if count == 2 else "all"
        if count:
            clauses.append(f"{subject} {singular if count == 1 else plural}")
    return f"{opening}: {', '.join(clauses)}."


def _explain_missing_verdicts(conclusions: Sequence[Conclusion], scope: Scope) -> Iterator[str]:
    """Yield a sentence for each reason that a finished comparison has only a Wilcoxon verdict."""
    names_by_reason = defaultdict(dict)
    for conclusion in conclusions:
        if conclusion.verdict and not conclusion.is_population:
            reason = conclusion.comparison.population_note
            reason = reason or "scores alone, without folds, cannot show how much cases vary"
            names_by_reason[reason][conclusion.info.name] = None
    is_general = len(names_by_reason) == 1 and not any(each.is_population for each in conclusions)
    for reason, names in names_by_reason.items():
        metrics = "" if is_general else f" in {format_list(names, 4)}"
        yield f"There is no verdict on {scope.population}{metrics}, because {reason}."


def _format_notes(family: Family) -> list[str]:
    """Return the family's notes, with a leading metric key replaced by the metric's label."""
    notes = []
    for note in family.notes:
        for metric, info in family.metrics.items():
            if note.startswith(f"{metric}: "):
                note = info.label + note.removeprefix(metric)
        notes.append(note)
    return notes

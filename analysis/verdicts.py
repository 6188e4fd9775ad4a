"""The result that leads each comparison, and its wording."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .config import MAX_SEEDS
from .formatting import format_level, format_p_value, format_percent
from .metric_info import Estimate, MetricInfo
from .scope import Scope
from .statistics.family import Comparison, Family, Verdict


class Conclusion(NamedTuple):
    """One test's result for a comparison: the population test's, or the Wilcoxon test's."""

    comparison: Comparison
    info: MetricInfo
    is_population: bool
    verdict: Verdict | None
    estimate: Estimate
    """The difference, a minus b, with its unadjusted interval."""
    level: str
    p: float
    p_adjusted: float

    @property
    def is_conclusive(self) -> bool:
        return self.verdict not in (None, "inconclusive")

    @property
    def excludes_zero(self) -> bool:
        _, low, high = self.estimate
        return low is not None and high is not None and (low > 0 or high < 0)


def build_seed_conclusion(comparison: Comparison, family: Family) -> Conclusion:
    """Return the result of the Wilcoxon test, which holds the test set or the folds fixed."""
    return Conclusion(
        comparison,
        family.metrics[comparison.metric],
        is_population=False,
        verdict=comparison.verdict,
        estimate=(comparison.effect, comparison.ci_low, comparison.ci_high),
        level=format_level(comparison.ci_level or 0),
        p=comparison.p,
        p_adjusted=comparison.p_adjusted,
    )


def list_conclusions(family: Family) -> list[Conclusion]:
    """Return each comparison's population result or, if it has none, its Wilcoxon result."""
    conclusions = []
    for comparison in family.comparisons:
        effect = comparison.population_effect
        p, p_adjusted = comparison.population_p, comparison.population_p_adjusted
        if effect is None or p is None or p_adjusted is None:
            conclusions.append(build_seed_conclusion(comparison, family))
            continue
        conclusions.append(
            Conclusion(
                comparison,
                family.metrics[comparison.metric],
                is_population=True,
                verdict=comparison.population_verdict,
                estimate=(effect, comparison.population_ci_low, comparison.population_ci_high),
                level=format_percent(1 - family.settings.alpha),
                p=p,
                p_adjusted=p_adjusted,
            )
        )
    return conclusions


def select_clearest(conclusions: Sequence[Conclusion], count: int) -> list[Conclusion]:
    """Return up to `count` in their order: by scope, then conclusiveness, then p-value."""

    def get_rank(index: int) -> tuple[bool, bool, float, float]:
        each = conclusions[index]
        return not each.is_population, not each.is_conclusive, each.p, -abs(each.estimate[0])

    indices = sorted(range(len(conclusions)), key=get_rank)[:count]
    return [conclusions[index] for index in sorted(indices)]


def format_verdict(conclusion: Conclusion, alpha: float) -> str:
    """Return the verdict for a table whose columns name the arms A and B."""
    match conclusion.verdict:
        case None:
            return "no verdict yet"
        case "inconclusive" if conclusion.p <= alpha < conclusion.p_adjusted:
            return "inconclusive after correction"
        case "better":
            return "A is better"
        case "worse":
            return "B is better"
    return conclusion.verdict


def describe_conclusion(conclusion: Conclusion, family: Family, scope: Scope) -> str:
    """Return one sentence with the verdict, its scope, the difference and its interval."""
    metric, a, b = conclusion.comparison.hypothesis
    info = conclusion.info
    opening = f"On {scope.population if conclusion.is_population else scope.sample}"
    difference = f"{a} minus {b} is {info.format_effect(conclusion.estimate, conclusion.level)}"
    if conclusion.comparison.n == 1:
        difference += " in one fold" if family.folds else " at one seed"
    match conclusion.verdict:
        case "better" | "worse":
            winner, loser = (a, b) if conclusion.verdict == "better" else (b, a)
            gain = _compute_gain(conclusion, winner)
            return (
                f"{opening}, {winner} is better than {loser} in {info.name}, by "
                f"{info.format_effect(gain, conclusion.level)}."
            )
        case "equivalent":
            margin = info.format_margin(family.settings.get_margin(metric) or 0)
            return (
                f"{opening}, {a} and {b} are equivalent in {info.name}, to within {margin}: "
                f"{difference}."
            )
        case "inconclusive":
            return (
                f"{opening}, it is inconclusive whether {a} or {b} is better in {info.name}: "
                f"{difference}."
            )
    return f"There is no verdict yet, as the sweep is unfinished: in {info.name}, {difference}."


def explain_conclusion(conclusion: Conclusion, family: Family, scope: Scope) -> Iterator[str]:
    """Yield the sentences that keep the verdict and its interval from being misread."""
    comparison = conclusion.comparison
    if conclusion.verdict == "inconclusive":
        yield from _explain_inconclusive(conclusion, family)
        if not conclusion.is_population:
            yield from _describe_seeds_needed(comparison, family)
        elif comparison.population_limit == "seeds":
            yield f"More seeds would help more than more {scope.noun}."
        elif comparison.population_limit == "groups":
            yield f"More {scope.noun} would help more than more seeds."
    is_one_sided = family.settings.side != "two-sided"
    if conclusion.verdict in ("better", "worse") and is_one_sided and not conclusion.excludes_zero:
        yield "The planned test is one-sided, so the two-sided interval can include 0."
    if conclusion.is_population:
        if comparison.population_note:
            yield f"There is no interval, because {comparison.population_note}."
        if comparison.population_is_descriptive:
            yield "This verdict is descriptive, as the seeds stopped early."
    elif comparison.decided_at:
        yield f"The stopping rule decided at {comparison.decided_at} seeds."


def _compute_gain(conclusion: Conclusion, arm: str) -> Estimate:
    """Return the estimate with the sign that is positive where `arm` is better."""
    effect, low, high = conclusion.estimate
    if (arm == conclusion.comparison.a) != conclusion.info.lower_is_better:
        return effect, low, high
    if low is None or high is None:
        return -effect, None, None
    return -effect, -high, -low


def _explain_inconclusive(conclusion: Conclusion, family: Family) -> Iterator[str]:
    _, a, b = conclusion.comparison.hypothesis
    if not conclusion.excludes_zero:
        # The interval of a few seeds has too low a level to bound the difference.
        is_bound = conclusion.is_population or (
            (conclusion.comparison.ci_level or 0) >= 1 - family.settings.alpha
        )
        a_gain, b_gain = (_compute_gain(conclusion, arm)[2] for arm in (a, b))
        if not is_bound or not a_gain or not b_gain:
            yield "That does not show that they are equal."
            return
        a_text, b_text = conclusion.info.format_bounds([a_gain, b_gain])
        yield (
            f"That does not show that they are equal: {a} may be better by up to {a_text}, or "
            f"{b} by up to {b_text}."
        )
    elif conclusion.p <= family.settings.alpha < conclusion.p_adjusted:
        yield (
            "The interval excludes 0, but it is for this comparison alone. Corrected for all "
            f"planned comparisons, p = {format_p_value(conclusion.p_adjusted)}."
        )
    else:
        test = "one-sided test" if family.settings.side != "two-sided" else "test"
        yield (
            f"The interval excludes 0, but the verdict comes from the planned {test} at alpha "
            f"{family.settings.alpha:g}, which does not pass."
        )


def _describe_seeds_needed(comparison: Comparison, family: Family) -> Iterator[str]:
    if comparison.n < 3:
        return
    low, high = comparison.seeds_needed_low, comparison.seeds_needed_high
    above_limit = f"more than {family.folds.fold_count if family.folds else MAX_SEEDS}"
    if low is None:
        count = above_limit
    elif low == high:
        count = f"about {low}"
    else:
        count = f"{low} to {high or above_limit}"
    noun = "folds" if family.folds else "seeds"
    yield f"A difference of the size seen would take {count} {noun} for 80% power."

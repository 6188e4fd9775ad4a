"""Verdicts for a planned family of comparisons between arms, paired by seed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...data.common.formatting import pluralize
from ..config import CompareSettings
from ..metric_inference import infer_metrics
from ..metric_info import MetricInfo
from .family import Comparison, Family, Hypothesis, Scores
from .folds import FoldDesign
from .multiplicity import adjust_p_values
from .pairing import compute_differences, describe_unmatched_seeds, list_common_seeds
from .population import PopulationEstimate
from .population_verdicts import add_population_fields, estimate_fold_difference
from .power import compute_min_seeds, estimate_seed_range
from .sequential import Decision, SequentialDesign, decide
from .wilcoxon import (
    compute_paired_differences,
    hodges_lehmann,
    remove_float_noise,
    signed_rank_test,
)


def compare_scores(
    scores: Scores,
    settings: CompareSettings | None = None,
    tests: Sequence[Hypothesis] | None = None,
    *,
    arms: Sequence[str] = (),
    lower_is_better: Collection[str] = (),
    metrics: Mapping[str, MetricInfo] | None = None,
    looks: SequentialDesign | None = None,
    finished: bool = True,
    folds: FoldDesign | None = None,
    population_estimates: Mapping[Hypothesis, PopulationEstimate] | None = None,
) -> Family:
    """Test a family of hypotheses on `scores[metric][arm][seed]`.

    `tests` defaults to the pairs of `settings`, for every metric that both arms have. `arms`
    orders each pair, and defaults to the order of `scores`. Without `metrics`, directions come
    from `lower_is_better` and the metrics' names. With `looks`, the sequential test gives the
    verdicts; unless `finished`, there are none. With `folds`, each fold's seeds are averaged.
    The population fields come from `population_estimates`, by default those of the folds' means,
    and are empty without any. Raises `InputError` for an unknown baseline.
    """
    settings = settings or CompareSettings()
    metrics = metrics or infer_metrics(scores, dict.fromkeys(lower_is_better, True))
    notes = []
    if tests is None:
        tests, notes = _list_default_hypotheses(scores, settings, arms)
    differences = {
        each: compute_differences(scores, each, list_common_seeds(scores, each), folds)
        for each in tests
    }
    # A pair without any common seed still counts in the correction.
    results = [
        signed_rank_test(values, settings.get_side(hypothesis.a))
        for hypothesis, values in differences.items()
    ]
    equivalence_p_values = [
        _compute_equivalence_p_value(values, settings.get_margin(hypothesis.metric))
        for hypothesis, values in differences.items()
    ]
    p_values = np.array([[result.p for result in results], equivalence_p_values], float).T
    adjusted_p_values, adjusted_equivalence_p_values = adjust_p_values(p_values).T
    decisions = {}
    if looks:
        # Bonferroni, as tests that stop at different seeds cannot reallocate their alpha.
        adjusted_equivalence_p_values = np.multiply(equivalence_p_values, len(tests)).clip(max=1)
        decisions = run_sequential_tests(scores, settings, tests, looks)

    comparisons = []
    for index, (hypothesis, values) in enumerate(differences.items()):
        if len(values) == 0:
            continue
        is_lower_better = metrics[hypothesis.metric].lower_is_better
        improvements = -values if is_lower_better else values
        scale = max(map(abs, scores[hypothesis.metric][hypothesis.a].values()))
        *estimates, level = hodges_lehmann(values, 1 - settings.alpha)
        effect, low, high = remove_float_noise(estimates, scale).tolist()
        has_interval = len(values) > 1
        has_margin = settings.get_margin(hypothesis.metric) is not None
        decision = decisions.get(hypothesis)
        comparison = Comparison(
            *hypothesis,
            n=len(values),
            w_plus=results[index].w_plus,
            p=results[index].p,
            p_adjusted=float(adjusted_p_values[index]),
            effect=effect,
            ci_low=low if has_interval else None,
            ci_high=high if has_interval else None,
            ci_level=level if has_interval else None,
            verdict=None,
            wins=int((improvements > 0).sum()),
            ties=int((improvements == 0).sum()),
            losses=int((improvements < 0).sum()),
            p_equivalence=float(adjusted_equivalence_p_values[index]) if has_margin else None,
            lower_is_better=is_lower_better,
        )
        if finished:
            comparison = _add_verdict(comparison, values, settings, len(tests), looks, decision)
        comparisons.append(_limit_seeds_needed(comparison, folds) if folds else comparison)

    if population_estimates is None and folds:
        population_estimates = {
            each: estimate_fold_difference(scores, each, folds, finished) for each in tests
        }
    if population_estimates:
        comparisons = add_population_fields(
            comparisons, population_estimates, settings, len(tests), finished, looks
        )
    if finished:
        notes += describe_unmatched_seeds(scores, tests, folds)
    if finished and comparisons:
        pair_count = max(comparison.n for comparison in comparisons)
        fold_count = folds.fold_count if folds else None
        notes += describe_seed_shortage(pair_count, len(tests), settings, fold_count)
    return Family(scores, settings, comparisons, notes, metrics, folds)


def run_sequential_tests(
    scores: Scores,
    settings: CompareSettings,
    hypotheses: Sequence[Hypothesis],
    design: SequentialDesign,
) -> dict[Hypothesis, Decision | None]:
    """Run each sequential test, with an equal share of alpha, up to its first missing seed."""
    decisions = {}
    for hypothesis in hypotheses:
        common_seeds = set(list_common_seeds(scores, hypothesis))
        seeds = []
        for seed in design.seeds:
            if seed not in common_seeds:
                break
            seeds.append(seed)
        decisions[hypothesis] = decide(
            compute_differences(scores, hypothesis, seeds),
            design.min_seeds,
            len(design.seeds),
            settings.alpha / len(hypotheses),
            settings.get_side(hypothesis.a),
            futility=settings.get_margin(hypothesis.metric) is None,
        )
    return decisions


def describe_seed_shortage(
    seed_count: int, hypothesis_count: int, settings: CompareSettings, fold_count: int | None = None
) -> list[str]:
    """Return one warning if no scores can be significant in the Wilcoxon test, else none.

    With `fold_count`, the test has one pair for each fold that `seed_count` seeds reach.
    """
    min_count = compute_min_seeds(hypothesis_count, settings.alpha, settings.side)
    count, unit = seed_count, "seed"
    if fold_count and fold_count < min_count:
        count, unit = min(seed_count, fold_count), "fold"
    if not hypothesis_count or count >= min_count:
        return []
    subject = "one test" if hypothesis_count == 1 else f"{hypothesis_count} tests"
    verb = "takes" if hypothesis_count == 1 else "take"
    return [
        f"In the Wilcoxon test, {pluralize(count, unit)} cannot show a difference, whatever the "
        f"scores: {subject} at alpha {settings.alpha:g} {verb} at least {min_count} {unit}s."
    ]


def _list_default_hypotheses(
    scores: Scores, settings: CompareSettings, arms: Sequence[str]
) -> tuple[list[Hypothesis], list[str]]:
    """Return a hypothesis for each metric and pair, and a note for each that lacks scores."""
    arms = arms or list(dict.fromkeys(arm for by_arm in scores.values() for arm in by_arm))
    hypotheses = []
    notes = []
    for metric, by_arm in scores.items():
        for a, b in settings.list_pairs(arms):
            if a in by_arm and b in by_arm:
                hypotheses.append(Hypothesis(metric, a, b))
            else:
                notes.append(f"{metric}: {a} and {b} are not compared, as one has no scores.")
    return hypotheses, notes


def _add_verdict(
    comparison: Comparison,
    differences: np.ndarray,
    settings: CompareSettings,
    hypothesis_count: int,
    design: SequentialDesign | None,
    decision: Decision | None,
) -> Comparison:
    if design:
        outcome = decision.outcome if decision else None
        is_significant = outcome in ("greater", "less")
        is_a_greater = outcome == "greater"
        # An equivalence test is valid only at a seed count that does not depend on the data.
        can_test_equivalence = decision is not None and decision.seeds == len(design.seeds)
    else:
        is_significant = comparison.p_adjusted <= settings.alpha
        is_a_greater = signed_rank_test(differences, "greater").p < 0.5
        can_test_equivalence = True
    comparison = replace(comparison, decided_at=decision.seeds if decision else None)
    p_equivalence = comparison.p_equivalence
    if can_test_equivalence and p_equivalence is not None and p_equivalence <= settings.alpha:
        return replace(comparison, verdict="equivalent")
    if is_significant:
        is_a_better = is_a_greater != comparison.lower_is_better
        return replace(comparison, verdict="better" if is_a_better else "worse")
    if comparison.n <= 2:
        return replace(comparison, verdict="inconclusive")
    side = settings.get_side(comparison.a)
    low, high = estimate_seed_range(differences, settings.alpha / hypothesis_count, side)
    return replace(comparison, verdict="inconclusive", seeds_needed_low=low, seeds_needed_high=high)


def _limit_seeds_needed(comparison: Comparison, folds: FoldDesign) -> Comparison:
    """Remove the bounds above the fold count: further seeds add no pair to the test."""
    low, high = (
        bound if bound and bound <= folds.fold_count else None
        for bound in (comparison.seeds_needed_low, comparison.seeds_needed_high)
    )
    return replace(comparison, seeds_needed_low=low, seeds_needed_high=high)


def _compute_equivalence_p_value(differences: np.ndarray, margin: float | None) -> float:
    """Return the larger p-value of two one-sided tests (TOST), or NaN without a margin."""
    if margin is None:
        return np.nan
    return max(
        signed_rank_test(compute_paired_differences(differences, -margin), "greater").p,
        signed_rank_test(compute_paired_differences(differences, margin), "less").p,
    )

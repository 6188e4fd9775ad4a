"""The population fields of a family's comparisons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...data.common.formatting import pluralize
from ..config import CompareSettings
from .family import Comparison, Hypothesis, Scores, Verdict
from .folds import FoldDesign
from .multiplicity import adjust_p_values
from .pairing import compute_differences, list_common_seeds
from .population import PopulationEstimate, estimate_over_folds
from .sequential import SequentialDesign


def estimate_fold_difference(
    scores: Scores,
    hypothesis: Hypothesis,
    folds: FoldDesign,
    is_finished: bool,
    group_variance: float = math.nan,
) -> PopulationEstimate:
    """Estimate a minus b from the folds' means. If `is_finished`, every fold needs both scores."""
    seeds = list_common_seeds(scores, hypothesis)
    differences = compute_differences(scores, hypothesis, seeds, folds)
    run_fold_count = len(set(folds.fold_by_seed.values()))
    missing_count = run_fold_count - len(differences)
    if not seeds or (is_finished and missing_count):
        note = f"the score is missing in {missing_count} of {pluralize(run_fold_count, 'fold')}"
        return PopulationEstimate(float(differences.mean()) if seeds else math.nan, note=note)
    return estimate_over_folds(differences, folds.fold_count, group_variance)


def add_population_fields(
    comparisons: Sequence[Comparison],
    estimates: Mapping[Hypothesis, PopulationEstimate],
    settings: CompareSettings,
    hypothesis_count: int,
    is_finished: bool,
    design: SequentialDesign | None,
) -> list[Comparison]:
    """Return `comparisons` with their population fields, and verdicts if `is_finished`.

    Holm's correction is over `hypothesis_count` pairs, including those that have no test.
    """
    p_values = np.tile([1.0, np.nan], (hypothesis_count, 1))
    for index, comparison in enumerate(comparisons):
        estimate = estimates[comparison.hypothesis]
        p_values[index, 0] = estimate.compute_p_value(settings.get_side(comparison.a))
        if margin := settings.get_margin(comparison.metric):
            p_values[index, 1] = estimate.compute_equivalence_p_value(margin)
    adjusted_p_values = adjust_p_values(p_values)

    completed = []
    for index, comparison in enumerate(comparisons):
        estimate = estimates[comparison.hypothesis]
        interval = estimate.compute_interval(1 - settings.alpha)
        has_test = estimate.method is not None
        verdict = None
        if is_finished and has_test:
            is_different, is_equivalent = adjusted_p_values[index] <= settings.alpha
            is_a_better = (estimate.mean > 0) != comparison.lower_is_better
            verdict = _select_verdict(is_different, is_equivalent, is_a_better)
        is_open = is_finished and verdict in (None, "inconclusive")
        has_stopped_early = design is not None and comparison.n < len(design.seeds)
        completed.append(
            replace(
                comparison,
                population_effect=estimate.mean,
                population_ci_low=interval.low,
                population_ci_high=interval.high,
                population_p=float(p_values[index, 0]) if has_test else None,
                population_p_adjusted=float(adjusted_p_values[index, 0]) if has_test else None,
                population_verdict=verdict,
                population_method=estimate.method,
                population_note=estimate.note,
                population_limit=estimate.limit if is_open else None,
                population_is_descriptive=verdict is not None and has_stopped_early,
            )
        )
    return completed


def _select_verdict(is_different: bool, is_equivalent: bool, is_a_better: bool) -> Verdict:
    if is_equivalent:
        return "equivalent"
    if is_different:
        return "better" if is_a_better else "worse"
    return "inconclusive"

"""What size of difference a sweep's test groups and seeds can show, for each planned metric."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from ..analysis.metric_info import describe_sweep_metric, split_metric_name
from ..analysis.statistics.detectable import (
    SHARED_ASSUMPTION,
    StudyDesign,
    compute_detectable_range,
)
from ..analysis.statistics.metric_sampling import compute_sampling, get_assumption
from ..data.common.formatting import pluralize
from ..data.dataset_split import DatasetSplit
from .sweep_plan import SweepPlan

STANDARD_DEVIATIONS = "standard deviations"
_DEFAULT_FOLD_COUNT = 10
_PRACTICAL_FOLD_COUNTS = range(5, 21)


@dataclass(frozen=True)
class DetectableDifference:
    """The smallest true difference in `metric` that the population test finds with 80% power."""

    metric: str
    label: str
    alpha: float
    """The level of Holm's first step."""
    unit: str
    """The metric's own, or `STANDARD_DEVIATIONS` of one group's difference."""
    assumptions: tuple[str, str]
    """The metric's own and the shared one, which the bounds of each range follow."""
    group_count: int
    range: tuple[float, float] | None = None
    note: str | None = None
    """Why there is no `range`."""
    rarest_class: str | None = None
    """The class that limits the metric, with its group count."""
    proposed_fold_count: int | None = None
    range_with_folds: tuple[float, float] | None = None
    """With `proposed_fold_count` folds and as many seeds, in place of the one split."""


def list_detectable_differences(sweep: SweepPlan) -> list[DetectableDifference]:
    """Return an entry for each metric that has a planned test."""
    arms = {hypothesis.metric: hypothesis.a for hypothesis in sweep.hypotheses}
    if not sweep.family_size:
        return []
    return [_estimate_difference(sweep, metric, arm) for metric, arm in arms.items()]


def _estimate_difference(sweep: SweepPlan, metric: str, arm: str) -> DetectableDifference:
    prefix, name, class_name = split_metric_name(metric)
    task = sweep.metric_sources[prefix].task
    info = describe_sweep_metric(metric, {prefix: task})
    assumption = get_assumption(name)
    alpha = sweep.compare.alpha / sweep.family_size
    split_name = sweep.compare.compared_split
    is_cross_validated = split_name == "test" and sweep.collection.tests_on_folds

    # An observation is a seed or, with folds, the mean of one fold's seeds.
    keys = [sweep.get_fold(seed) if sweep.fold_count else seed for seed in sweep.seeds]
    seeds = dict(zip(keys, sweep.seeds, strict=True)).values()
    splits = [_get_split(sweep, metric, arm, seed) for seed in seeds]
    if not is_cross_validated:
        splits = splits[:1]
    samplings = [compute_sampling(split, task.target, name, class_name) for split in splits]
    pooled = replace(splits[0], samples=tuple(s for split in splits for s in split.samples))
    support = compute_sampling(pooled, task.target, name, class_name).support
    factors = [sampling.variance_factor for sampling in samplings]
    result = DetectableDifference(
        metric,
        info.label,
        alpha,
        STANDARD_DEVIATIONS if assumption.is_standardized else info.unit,
        (assumption.description, SHARED_ASSUMPTION),
        support.total_count,
    )
    if support.class_description:
        groups = pluralize(support.class_count, "group")
        result = replace(result, rarest_class=f"{groups} of {support.class_description}")

    if split_name == "validation":
        return replace(result, note="the validation split selects the checkpoints")
    if info.is_scale_dependent:
        return replace(result, note="the features behind it are not stored")
    if missing_count := sum(map(math.isnan, factors)):
        location = f"{missing_count} of {len(factors)} folds" if is_cross_validated else split_name
        result = replace(result, note=f"it is undefined in {location}")
    elif len(seeds) < 2:
        result = replace(result, note="one seed cannot show how much the score varies")
    elif not is_cross_validated and (shortage := support.describe_shortage()):
        result = replace(result, note=shortage)
    else:
        fold_count = sweep.fold_count if is_cross_validated else None
        design = StudyDesign(list(Counter(keys).values()), factors, support.class_count, fold_count)
        result = replace(
            result, range=compute_detectable_range(design, assumption, alpha, sweep.compare.side)
        )

    has_given_test = any("test" in each.given_splits for each in sweep.collection.datasets.values())
    if sweep.fold_count or split_name != "test" or has_given_test:
        return result
    # As many folds as seeds cost no more training.
    fold_count = len(seeds) if len(seeds) in _PRACTICAL_FOLD_COUNTS else _DEFAULT_FOLD_COUNT
    whole = replace(pooled, samples=tuple(pooled.cache.samples))
    factor, support = compute_sampling(whole, task.target, name, class_name)
    if math.isnan(factor) or support.class_count < fold_count:
        return result
    design = StudyDesign([1] * fold_count, [factor * fold_count], support.class_count, fold_count)
    bounds = compute_detectable_range(design, assumption, alpha, sweep.compare.side)
    return replace(result, proposed_fold_count=fold_count, range_with_folds=bounds)


def _get_split(sweep: SweepPlan, metric: str, arm: str, seed: int) -> DatasetSplit:
    score_id = sweep.build_run_record(arm, seed).find_score(metric, sweep.compare.compared_split)
    assert score_id is not None, "a hypothesis has only arms with the score"
    return sweep.splits[score_id.split_id]

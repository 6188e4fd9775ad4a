"""Exploratory scores and differences within the subgroups that the store records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..data.config import SPLITS
from ..trainables.evaluation.predictions import Predictions
from ..trainables.store.manifest import RunRecord
from ..trainables.store.subgroups import SubgroupColumn, SubgroupRecord
from .hypotheses import plan_hypotheses
from .results import Results
from .statistics.family import Hypothesis
from .statistics.population import ScoreEstimate
from .subgroup_predictions import RunPredictions

# The time of the intervals grows with the runs times the subgroups, and with the pairs of arms.
MAX_INTERVAL_RUNS = 60
MAX_INTERVAL_ARMS = 8


class SubgroupScores(NamedTuple):
    """One metric in one subgroup. An arm or a pair without a defined value has no entry."""

    column: str
    level: str
    image_count: int
    group_count: int
    scores: dict[str, ScoreEstimate]
    differences: dict[tuple[str, str], ScoreEstimate]


class Breakdown(NamedTuple):
    """One metric on one split of one data set, in each subgroup that has scored images."""

    metric: str
    split: str
    source: str
    arms: list[str]
    interval_arms: list[str]
    """The baseline and the best arms, in that order. Only these get intervals and differences."""
    pairs: list[tuple[str, str]]
    """The planned pairs of `interval_arms`."""
    subgroups: list[SubgroupScores]


@dataclass(frozen=True, eq=False)
class _ColumnRows:
    """Finds the level of each row of a split's predictions, which is equal for all its runs."""

    level_by_image: Mapping[str, int]
    _cache: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)

    def find_levels(self, predictions: Predictions) -> np.ndarray:
        images = tuple(predictions.images)
        if images not in self._cache:
            self._cache[images] = np.array([self.level_by_image.get(each, -1) for each in images])
        return self._cache[images]


class _LevelSelector(NamedTuple):
    rows: _ColumnRows
    level_index: int

    def __call__(self, predictions: Predictions) -> np.ndarray:
        return self.rows.find_levels(predictions) == self.level_index


def compute_breakdowns(results: Results, record: SubgroupRecord) -> list[Breakdown]:
    """Return each planned metric on each held-out split, by the columns that its data set has."""
    breakdowns = []
    for split in results.reported_splits:
        for metric in results.settings.metrics:
            for source, runs in _group_runs(results, record, metric, split).items():
                breakdown = _build_breakdown(results, record, metric, split, source, runs)
                if breakdown.subgroups:
                    breakdowns.append(breakdown)
    return breakdowns


def _group_runs(
    results: Results, record: SubgroupRecord, metric: str, split: str
) -> dict[str, list[RunRecord]]:
    """Return the runs of the arms that have `metric`, by the data set that it is scored on."""
    scored_arms = results.get_scores(split).get(metric, {})
    runs = defaultdict(list)
    for run in results.manifest.runs:
        stage = run.find_metric_stage(metric)
        sources = record.stage_sources.get(run.arm, [])
        # After a kill, the record may be that of the store's previous sweep.
        if stage and run.arm in scored_arms and len(sources) == len(run.stages):
            source = sources[run.stages.index(stage)] if split in SPLITS else split
            runs[source].append(run)
    return {source: members for source, members in runs.items() if source in record.sources}


def _select_interval_arms(
    results: Results, metric: str, split: str, runs: Sequence[RunRecord]
) -> list[str]:
    arms = list(dict.fromkeys(run.arm for run in runs))
    scores = results.get_scores(split)[metric]
    sign = 1 if results.describe_metric(metric).lower_is_better else -1
    baseline = results.settings.baseline
    ranked_arms = sorted(
        arms, key=lambda arm: (arm != baseline, sign * fmean(scores[arm].values()))
    )
    arm_count = MAX_INTERVAL_RUNS * len(arms) // len(runs)
    return ranked_arms[: min(max(arm_count, 2), MAX_INTERVAL_ARMS)]


def _build_breakdown(
    results: Results,
    record: SubgroupRecord,
    metric: str,
    split: str,
    source: str,
    runs: Sequence[RunRecord],
) -> Breakdown:
    interval_arms = _select_interval_arms(results, metric, split, runs)
    interval_runs = [run for run in runs if run.arm in interval_arms]
    # This view shares the caches of `results`, and is asked only about its own selectors.
    view = replace(results, manifest=replace(results.manifest, runs=interval_runs))
    settings = results.settings.model_copy(update={"metrics": (metric,), "split": split})
    hypotheses, _ = plan_hypotheses(results.manifest.runs, settings)
    pairs = [(a, b) for _, a, b in hypotheses if a in interval_arms and b in interval_arms]
    arms = list(dict.fromkeys(run.arm for run in runs))
    breakdown = Breakdown(metric, split, source, arms, interval_arms, pairs, [])
    predictions = RunPredictions.read(results, metric, split, runs)
    subgroups = record.sources[source]
    for column in record.columns:
        if column.name in subgroups.level_indices:
            indices = subgroups.level_indices[column.name]
            rows = _ColumnRows(dict(zip(subgroups.images, indices, strict=True)))
            breakdown.subgroups.extend(_iter_subgroups(view, breakdown, predictions, column, rows))
    return breakdown


def _iter_subgroups(
    view: Results,
    breakdown: Breakdown,
    predictions: RunPredictions,
    column: SubgroupColumn,
    rows: _ColumnRows,
) -> Iterator[SubgroupScores]:
    metric, split = breakdown.metric, breakdown.split
    level_count = len(column.levels)
    means = {
        arm: predictions.compute_means(arm, rows.find_levels, level_count)
        for arm in breakdown.arms
        if arm not in breakdown.interval_arms
    }
    for index, counts in predictions.count_rows(rows.find_levels).items():
        select = _LevelSelector(rows, index)
        scores = view.estimate_scores([metric], split, select).get(metric, {})
        scores |= {
            arm: ScoreEstimate(float(values[index]))
            for arm, values in means.items()
            if np.isfinite(values[index])
        }
        differences = {
            pair: difference
            for pair in breakdown.pairs
            if (difference := view.estimate_difference(Hypothesis(metric, *pair), split, select))
        }
        yield SubgroupScores(column.name, column.levels[index], *counts, scores, differences)

"""Estimates of a sweep's scores and differences for new patients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..trainables.store.manifest import ScoreId
from .resampled_scores import Resample, ResampledScores, Unavailable
from .statistics.family import Hypothesis
from .statistics.folds import FoldDesign, average_by_fold
from .statistics.pairing import compute_differences, list_common_seeds
from .statistics.population import (
    PopulationEstimate,
    estimate_crossed,
    estimate_from_jackknife,
    estimate_over_folds,
)
from .statistics.population_verdicts import estimate_fold_difference


@dataclass
class PopulationEstimator:
    """The estimates of one metric on one split, or on the rows of it that `resampler` selects.

    A cross-validated split gets the test over folds, and any other the crossed test. Selected
    rows are pooled over the folds, as a small subgroup is absent from many of them.
    """

    scores: Mapping[str, Mapping[int, float]]
    """The stored score of the whole split, as `[arm][seed]`."""
    score_ids: Mapping[str, Mapping[int, ScoreId]]
    """Every run that is scored on the split, also if the metric is undefined there."""
    resampler: ResampledScores
    folds: FoldDesign | None
    is_cross_validated: bool
    _resample_cache: dict[tuple[str, tuple[int, ...]], Resample | Unavailable] = field(
        default_factory=dict
    )

    def estimate_score(self, arm: str) -> PopulationEstimate:
        """Return the estimate of the mean of an arm in `scores`."""
        if self.resampler.select:
            return self._estimate_resample(self._resample_arm(arm, list(self.score_ids[arm])))
        values = average_by_fold(self.scores[arm], self.folds)
        if self.folds and self.is_cross_validated:
            return estimate_over_folds(values, self.folds.fold_count)
        return self._estimate_resample(self._resample_arm(arm, list(self.scores[arm])), values)

    def estimate_difference(self, hypothesis: Hypothesis, is_finished: bool) -> PopulationEstimate:
        """Return the estimate of a minus b, with a mean of NaN if the arms share no seed."""
        if self.resampler.select:
            a_ids, b_ids = (self.score_ids.get(arm, {}) for arm in (hypothesis.a, hypothesis.b))
            seeds = [seed for seed in a_ids if seed in b_ids]
            return self._estimate_resample(self._resample_difference(hypothesis, seeds))
        scores = {hypothesis.metric: self.scores}
        seeds = list_common_seeds(scores, hypothesis)
        if self.folds and self.is_cross_validated:
            variance = self._compute_group_variance(hypothesis, seeds) if is_finished else math.nan
            return estimate_fold_difference(scores, hypothesis, self.folds, is_finished, variance)
        differences = compute_differences(scores, hypothesis, seeds, self.folds)
        return self._estimate_resample(self._resample_difference(hypothesis, seeds), differences)

    def _estimate_resample(
        self, resample: Resample | Unavailable, stored_values: np.ndarray | None = None
    ) -> PopulationEstimate:
        """`stored_values` replace the recomputed ones, which have the predictions' rounding."""
        if isinstance(resample, Unavailable):
            if stored_values is None or len(stored_values) == 0:
                return PopulationEstimate(math.nan, note=resample.note)
            return PopulationEstimate(float(stored_values.mean()), note=resample.note)
        if stored_values is not None:
            resample = resample._replace(values=stored_values)
        if self.folds and self.is_cross_validated:
            return estimate_from_jackknife(*resample, self.folds.fold_count)
        return estimate_crossed(*resample)

    def _compute_group_variance(self, hypothesis: Hypothesis, seeds: Sequence[int]) -> float:
        """Return the mean bootstrap variance of a fold's difference, or NaN if it is unknown."""
        resample = self._resample_difference(hypothesis, seeds)
        if isinstance(resample, Unavailable):
            return math.nan
        return float(np.nanvar(resample.draws, axis=1).mean())

    def _resample_difference(
        self, hypothesis: Hypothesis, seeds: Sequence[int]
    ) -> Resample | Unavailable:
        if not seeds:
            return Unavailable("the arms have no seed in common")
        a = self._resample_arm(hypothesis.a, seeds)
        if isinstance(a, Unavailable):
            return a
        b = self._resample_arm(hypothesis.b, seeds)
        if isinstance(b, Unavailable):
            return b
        support = min(a.support, b.support)
        return Resample(a.values - b.values, a.draws - b.draws, support)

    def _resample_arm(self, arm: str, seeds: Sequence[int]) -> Resample | Unavailable:
        key = (arm, tuple(seeds))
        if key not in self._resample_cache:
            if self.folds and self.is_cross_validated and self.resampler.select:
                fold_seeds = self.folds.group_seeds(seeds).values()
                fold_ids = [[self.score_ids[arm][seed] for seed in each] for each in fold_seeds]
                self._resample_cache[key] = self.resampler.jackknife_folds(fold_ids)
            else:
                self._resample_cache[key] = self._bootstrap_arm(arm, seeds)
        return self._resample_cache[key]

    def _bootstrap_arm(self, arm: str, seeds: Sequence[int]) -> Resample | Unavailable:
        """Return a row for each seed or, with folds, for the mean of each fold's seeds."""
        # All arms at once, as drawing a split's weights takes longer than scoring one run.
        all_ids = [each for by_seed in self.score_ids.values() for each in by_seed.values()]
        bootstraps = self.resampler.bootstrap_scores(all_ids)
        resamples = {}
        for seed in seeds:
            resample = bootstraps[self.score_ids[arm][seed]]
            if isinstance(resample, Unavailable):
                return resample
            resamples[seed] = resample
        values = average_by_fold({s: each.values[0] for s, each in resamples.items()}, self.folds)
        draws = average_by_fold({s: each.draws[0] for s, each in resamples.items()}, self.folds)
        return Resample(values, draws, resamples[seeds[0]].support)

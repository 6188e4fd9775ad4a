"""The comparisons and estimates of a store, whether its sweep is finished or not."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..trainables.metric_names import split_final_suffix
from ..trainables.metrics.base import FRACTION
from .hardware import describe_hardware_differences
from .hypotheses import plan_hypotheses
from .metric_info import split_metric_name
from .population_estimator import PopulationEstimator
from .resampled_scores import ResampledScores, RowSelector
from .statistics.bootstrap import DRAW_COUNT, select_exploratory_draw_count
from .statistics.comparisons import compare_scores, run_sequential_tests
from .statistics.family import Family, Hypothesis
from .statistics.population import PopulationEstimate, ScoreEstimate
from .stored_scores import StoredScores

_VALIDATION_NOTE = "the checkpoints were selected on the validation split"


@dataclass(frozen=True)
class Results(StoredScores):
    """A store's scores, with their statistics. Each run is resampled once for each metric."""

    _estimators: dict[tuple[str, str, RowSelector | None], PopulationEstimator] = field(
        default_factory=dict, repr=False
    )
    _resamplers: dict[tuple[str, RowSelector | None], ResampledScores] = field(
        default_factory=dict, repr=False
    )

    @cached_property
    def family(self) -> Family:
        """The planned comparisons. They have verdicts only if every run is finished."""
        hypotheses, notes = plan_hypotheses(self.manifest.runs, self.settings)
        scores = self.get_scores(self.split)
        family = compare_scores(
            scores,
            self.settings,
            hypotheses,
            metrics={metric: self.describe_metric(metric) for metric in scores},
            looks=self.design,
            finished=not self.unfinished_runs,
            folds=self.folds,
            population_estimates={each: self._estimate_planned(each) for each in hypotheses},
        )
        notes += describe_hardware_differences(self.manifest.runs, self.stage_results, hypotheses)
        return replace(family, notes=notes + family.notes)

    def estimate_scores(
        self, metrics: Iterable[str], split: str | None = None, select: RowSelector | None = None
    ) -> dict[str, dict[str, ScoreEstimate]]:
        """Return `[metric][arm]`: the mean score, with its interval over seeds and groups.

        `split` defaults to the compared one. `select` keeps some of its images, and results are
        cached by that object. A metric or an arm without a defined score has no entry.
        """
        split = split or self.split
        estimates = {}
        for metric in metrics:
            for arm in self.get_scores(split).get(metric, {}):
                estimate = self._get_estimator(metric, split, select).estimate_score(arm)
                if math.isnan(estimate.mean):
                    continue
                estimates.setdefault(metric, {})[arm] = self._compute_interval(estimate, metric)
        return estimates

    def estimate_difference(
        self, hypothesis: Hypothesis, split: str | None = None, select: RowSelector | None = None
    ) -> ScoreEstimate | None:
        """Return a minus b with its unadjusted interval, or `None` if it is undefined.

        The arms must be scored on the same images. The other arguments are `estimate_scores`'s.
        """
        estimator = self._get_estimator(hypothesis.metric, split or self.split, select)
        estimate = estimator.estimate_difference(hypothesis, not self.unfinished_runs)
        if math.isnan(estimate.mean):
            return None
        return estimate.compute_interval(1 - self.settings.alpha)

    def count_decisive_seeds(self) -> int | None:
        """Return the seed count at which the last sequential test stopped.

        Returns `None` while a test needs more seeds, and without a sequential design.
        """
        if self.design is None:
            return None
        hypotheses, _ = plan_hypotheses(self.manifest.runs, self.settings)
        scores = self.get_scores(self.split)
        decisions = run_sequential_tests(scores, self.settings, hypotheses, self.design)
        seed_count = self.design.min_seeds
        for decision in decisions.values():
            if decision is None:
                return None
            seed_count = max(seed_count, decision.seeds)
        return seed_count

    def _compute_interval(self, estimate: PopulationEstimate, metric: str) -> ScoreEstimate:
        """Return the interval of a score, within the range of `metric`."""
        level = 1 - self.settings.alpha
        prefix, name, _ = split_metric_name(metric)
        definition = self.tasks[prefix].metrics.get(name)
        if definition and definition.unit == FRACTION:
            return estimate.compute_fraction_interval(level)
        return estimate.compute_interval(level, definition.bounds if definition else None)

    def _estimate_planned(self, hypothesis: Hypothesis) -> PopulationEstimate:
        estimator = self._get_estimator(hypothesis.metric, self.split, None)
        estimate = estimator.estimate_difference(hypothesis, not self.unfinished_runs)
        if self.split == "validation":
            return PopulationEstimate(estimate.mean, note=_VALIDATION_NOTE)
        return estimate

    def _get_estimator(
        self, metric: str, split: str, select: RowSelector | None
    ) -> PopulationEstimator:
        key = (metric, split, select)
        if key not in self._estimators:
            score_ids = {}
            for run in self.manifest.runs:
                score_id = run.find_score(metric, split)
                if score_id and self.read_score(*score_id):
                    score_ids.setdefault(run.arm, {})[run.seed] = score_id
            self._estimators[key] = PopulationEstimator(
                scores=self.get_scores(split).get(metric, {}),
                score_ids=score_ids,
                resampler=self._get_resampler(metric, select),
                folds=self.folds,
                is_cross_validated=self.manifest.is_cross_validated(split),
            )
        return self._estimators[key]

    def _get_resampler(self, metric: str, select: RowSelector | None) -> ResampledScores:
        """A metric shares this with its `@final` form, as both often score one checkpoint."""
        own_metric, _ = split_final_suffix(metric)
        if (own_metric, select) not in self._resamplers:
            prefix, _, name = own_metric.partition(".")
            planned_metrics = [split_final_suffix(each)[0] for each in self.settings.metrics]
            draw_count = DRAW_COUNT
            if select or own_metric not in planned_metrics:
                draw_count = select_exploratory_draw_count(len(self.manifest.runs))
            self._resamplers[own_metric, select] = ResampledScores(
                self.tasks[prefix], name, self._read_prediction_file, select, draw_count
            )
        return self._resamplers[own_metric, select]

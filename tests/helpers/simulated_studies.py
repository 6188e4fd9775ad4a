"""Simulated comparisons of two arms, analysed by the code that analyses a store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stagesweep.analysis import Comparison, FoldDesign, compare_scores
from stagesweep.analysis.metric_info import MetricInfo
from stagesweep.analysis.population_estimator import PopulationEstimator
from stagesweep.analysis.resampled_scores import ResampledScores
from stagesweep.analysis.statistics.bootstrap import DRAW_COUNT
from stagesweep.analysis.statistics.family import Hypothesis
from stagesweep.analysis.statistics.population import ScoreEstimate
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.store.manifest import ScoreId
from stagesweep.trainables.tasks import TASKS

from .simulated_learners import Images, Learner, list_patient_classes

ARMS = ("a", "b")
_TRAIN_CLASSES = list_patient_classes(270, 20)

type Runs = dict[ScoreId, Predictions]


class Outcome(NamedTuple):
    comparison: Comparison
    interval: ScoreEstimate
    """Of the score of arm `a`."""


@dataclass(frozen=True)
class Scenario:
    """`patient_count` patients are tested, in one split or in `seed_count` folds."""

    learner: Learner
    metrics: Sequence[str]
    patient_count: int
    rare_count: int
    has_folds: bool = False
    seed_count: int = 10
    signal_loss: float = 0.0
    draw_count: int = DRAW_COUNT

    def draw_training_set(self, rng: np.random.Generator) -> Images:
        return self.learner.draw_images(rng, _TRAIN_CLASSES, 0.0)

    def run_study(self, rng: np.random.Generator, training_set: Images) -> dict[str, Outcome]:
        """Return each metric's outcome as the only planned test. Folds ignore `training_set`."""
        classes = list_patient_classes(self.patient_count, self.rare_count)
        images = self.learner.draw_images(rng, classes, self.signal_loss)
        if self.has_folds:
            runs = self._run_folds(rng, images)
        else:
            runs = self._run_split(rng, training_set, images)
        return {metric: self._analyse_runs(runs, metric) for metric in self.metrics}

    def measure_true_scores(
        self, rng: np.random.Generator, training_set: Images, model_count: int
    ) -> dict[str, float]:
        """Return arm a's mean score on new patients, over seeds and, with folds, training sets."""
        classes = list_patient_classes(5 * self.patient_count, 5 * self.rare_count)
        scores = []
        for _ in range(model_count):
            images = self.draw_training_set(rng) if self.has_folds else training_set
            rows = [np.arange(len(images.groups))]
            [model] = self.learner.train_models(rng, images.inputs[0], images.targets, rows)
            test = self.learner.draw_images(rng, classes, 0.0)
            predictions = self._create_predictions(model, test, 0, slice(None))
            scores.append([self._compute_score(predictions, metric) for metric in self.metrics])
        return dict(zip(self.metrics, np.mean(scores, 0), strict=True))

    def _run_split(self, rng: np.random.Generator, train: Images, test: Images) -> Runs:
        """Both arms train on the same images, so the null holds given the training set."""
        rows = [np.arange(len(train.groups))] * (len(ARMS) * self.seed_count)
        models = self.learner.train_models(rng, train.inputs[0], train.targets, rows)
        return {
            self._get_score_id(ARMS[view], seed): self._create_predictions(
                model, test, view, slice(None)
            )
            for (view, seed), model in zip(self._iter_runs(), models, strict=True)
        }

    def _run_folds(self, rng: np.random.Generator, images: Images) -> Runs:
        """Each arm trains on its own view, so the null holds on average over data sets."""
        folds = images.groups % self.seed_count  # stratified, as patients are sorted by class
        rows = [
            np.flatnonzero(folds != fold) + view * len(folds) for view, fold in self._iter_runs()
        ]
        targets = np.concatenate([images.targets] * len(ARMS))
        models = self.learner.train_models(rng, np.concatenate(images.inputs), targets, rows)
        return {
            self._get_score_id(ARMS[view], fold): self._create_predictions(
                model, images, view, folds == fold
            )
            for (view, fold), model in zip(self._iter_runs(), models, strict=True)
        }

    def _analyse_runs(self, runs: Runs, metric: str) -> Outcome:
        seeds = range(self.seed_count)
        score_ids = {arm: {seed: self._get_score_id(arm, seed) for seed in seeds} for arm in ARMS}
        scores = {
            arm: {seed: self._compute_score(runs[each], metric) for seed, each in by_seed.items()}
            for arm, by_seed in score_ids.items()
        }
        folds = FoldDesign({seed: seed for seed in seeds}, len(seeds)) if self.has_folds else None
        task = TASKS[self.learner.task_name]
        resampler = ResampledScores(task, metric, runs.__getitem__, draw_count=self.draw_count)
        estimator = PopulationEstimator(scores, score_ids, resampler, folds, self.has_folds)
        hypothesis = Hypothesis(metric, *ARMS)
        # Folds need no bootstrap for their verdict.
        estimates = None if folds else {hypothesis: estimator.estimate_difference(hypothesis, True)}
        family = compare_scores(
            {metric: scores},
            metrics={metric: MetricInfo()},
            folds=folds,
            population_estimates=estimates,
        )
        interval = estimator.estimate_score(ARMS[0]).compute_fraction_interval(0.95)
        return Outcome(family.comparisons[0], interval)

    def _iter_runs(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(len(ARMS), self.seed_count)

    def _get_score_id(self, arm: str, seed: int) -> ScoreId:
        return ScoreId(f"{arm}{seed}", f"fold{seed}" if self.has_folds else "test")

    def _create_predictions(self, model, images: Images, view: int, rows) -> Predictions:
        outputs = model(images.inputs[view, rows], images.targets[rows])
        groups = images.groups[rows].tolist()
        return Predictions(groups, groups, {self.learner.task_name: outputs})

    def _compute_score(self, predictions: Predictions, metric: str) -> float:
        weights = np.ones((1, len(predictions.images)))
        return predictions.compute_metric_draws(f"{self.learner.task_name}.{metric}", weights)[0]


def is_different(verdict: str | None) -> bool:
    return verdict in ("better", "worse")

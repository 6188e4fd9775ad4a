"""Estimates for new patients, whose variance covers both the seeds and the sample of groups."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ...data.common.formatting import pluralize
from ..config import Side
from .power import import_special

PopulationMethod = Literal["crossed", "folds"]
PopulationLimit = Literal["seeds", "groups"]

# `benchmarks/population.py calibrate` measures the false positives at and below these counts.
MIN_GROUP_COUNT = 10
MIN_CLASS_GROUP_COUNT = 5
# A class of `MIN_CLASS_GROUP_COUNT` groups is absent from fewer draws than this.
_MAX_UNDEFINED_SHARE = 0.03
_RELATIVE_NOISE = 1e-7


class GroupSupport(NamedTuple):
    """The numbers of groups that a metric is computed from."""

    total_count: int
    class_count: int
    """The groups of the rarest class that the metric depends on, or else `total_count`."""
    class_description: str = ""
    """What those groups have, such as `the class nevus`."""

    def describe_shortage(self) -> str | None:
        """Return a clause if the groups are too few for an estimate of the variance."""
        if self.total_count < MIN_GROUP_COUNT:
            return (
                f"the score comes from only {pluralize(self.total_count, 'group')}, and at least "
                f"{MIN_GROUP_COUNT} are needed"
            )
        if self.class_count < MIN_CLASS_GROUP_COUNT:
            return (
                f"the score depends on {self.class_description}, with only "
                f"{pluralize(self.class_count, 'group')}, and at least {MIN_CLASS_GROUP_COUNT} "
                "are needed"
            )
        return None


class ScoreEstimate(NamedTuple):
    """A mean with its confidence interval for new patients, if it has one."""

    mean: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class PopulationEstimate:
    """A mean score or difference, whose ratio to its standard error has a t distribution."""

    mean: float
    method: PopulationMethod | None = None
    """`None` if the data allow no test."""
    standard_error: float = math.nan
    degrees_of_freedom: float = math.nan
    limit: PopulationLimit | None = None
    note: str | None = None
    """Why there is no interval."""

    def compute_p_value(self, side: Side = "two-sided") -> float:
        """Return the p-value against a mean of 0, or 1 if there is no test."""
        if self.method is None:
            return 1.0
        if self.standard_error:
            p_greater = self._compute_tail(self.mean)
            p_less = self._compute_tail(-self.mean)
        else:
            # The t statistic is infinite, also for two folds that agree by chance: use a sign test.
            p_same_sign = 0.5 ** (self.degrees_of_freedom + 1)
            p_greater = p_same_sign if self.mean > 0 else 1.0
            p_less = p_same_sign if self.mean < 0 else 1.0
        p_values = {"greater": p_greater, "less": p_less, "two-sided": 2 * min(p_greater, p_less)}
        return min(p_values[side], 1.0)

    def compute_equivalence_p_value(self, margin: float) -> float:
        """Return the larger p-value of two one-sided tests (TOST), or 1 without an interval."""
        return 1.0 if self.note else self._compute_tail(margin - abs(self.mean))

    def compute_interval(
        self, level: float, bounds: tuple[float, float] | None = None
    ) -> ScoreEstimate:
        """Return the mean with its two-sided t interval, clipped to `bounds`."""
        if self.note:
            return ScoreEstimate(self.mean)
        half_width = self._compute_quantile(level) * self.standard_error
        minimum, maximum = bounds or (-math.inf, math.inf)
        low = max(self.mean - half_width, minimum)
        return ScoreEstimate(self.mean, low, min(self.mean + half_width, maximum))

    def compute_fraction_interval(self, level: float) -> ScoreEstimate:
        """Return Wilson's interval for a mean between 0 and 1, at its effective sample size.

        Near 0 and 1, a t interval is too short on the inner side, and leaves the range.
        """
        if self.note or not 0 < self.mean < 1:  # a plug-in's fraction may exceed 1
            return self.compute_interval(level)
        half_width = self._compute_quantile(level) * self.standard_error
        shrinkage = half_width**2 / (self.mean * (1 - self.mean))
        center = (self.mean + shrinkage / 2) / (1 + shrinkage)
        radius = math.hypot(half_width, shrinkage / 2) / (1 + shrinkage)
        return ScoreEstimate(self.mean, center - radius, center + radius)

    def _compute_tail(self, distance: float) -> float:
        statistic = distance / self.standard_error
        return float(import_special().stdtr(self.degrees_of_freedom, -statistic))

    def _compute_quantile(self, level: float) -> float:
        return float(import_special().stdtrit(self.degrees_of_freedom, (1 + level) / 2))


def estimate_crossed(
    values: np.ndarray, draws: np.ndarray, support: GroupSupport
) -> PopulationEstimate:
    """Estimate the mean of [seeds] `values` on one split, from their [seeds, draws] bootstrap.

    Seeds and groups are crossed. Their interaction is in both variance terms, and counts once.
    """
    mean = float(values.mean())
    seed_count = len(values)
    if shortage := support.describe_shortage():
        return PopulationEstimate(mean, limit="groups", note=shortage)
    if seed_count < 2:
        note = "one seed cannot show how much the score varies between seeds"
        return PopulationEstimate(mean, limit="seeds", note=note)
    is_defined = np.isfinite(draws).all(0)
    undefined_share = 1 - is_defined.mean()
    if undefined_share > _MAX_UNDEFINED_SHARE:
        note = f"the metric is undefined in {undefined_share:.0%} of the resamples of the groups"
        return PopulationEstimate(mean, limit="groups", note=note)
    deviations = draws[:, is_defined] - values[:, None]
    seed_term = float(values.var(ddof=1)) / seed_count
    group_term = float(deviations.mean(0).var(ddof=1))
    overlap = float(deviations.var(0, ddof=1).mean()) / seed_count
    variance = max(seed_term + group_term - overlap, seed_term, group_term)
    group_degrees = support.class_count - 1
    if _is_noise(variance, mean):
        note = "the result is the same at every seed and in every resample of the groups"
        return PopulationEstimate(mean, "crossed", 0.0, group_degrees, "groups", note)
    degrees = variance**2 / (seed_term**2 / (seed_count - 1) + group_term**2 / group_degrees)
    limit = "seeds" if seed_term > group_term else "groups"
    return PopulationEstimate(mean, "crossed", math.sqrt(variance), degrees, limit)


def estimate_over_folds(
    values: np.ndarray, fold_count: int, group_variance: float = math.nan
) -> PopulationEstimate:
    """Estimate the mean of [tested folds] `values` with Nadeau and Bengio's corrected variance.

    `group_variance` is the part of one value's variance that is due to its sample of groups. It
    determines only `limit`.
    """
    mean = float(values.mean())
    tested_count = len(values)
    if tested_count < 2:
        note = "one fold cannot show how much the score varies between folds"
        return PopulationEstimate(mean, limit="seeds", note=note)
    fold_variance = float(values.var(ddof=1))
    limit: PopulationLimit | None = None
    if tested_count < fold_count:
        limit = "seeds"
    elif math.isfinite(group_variance):
        limit = "seeds" if group_variance < fold_variance / 2 else "groups"
    # The second term is the ratio of test to training size, as the training sets overlap.
    variance = fold_variance * (1 / tested_count + 1 / (fold_count - 1))
    if _is_noise(variance, mean):
        note = "the result is the same in every fold"
        return PopulationEstimate(mean, "folds", 0.0, tested_count - 1, limit, note)
    return PopulationEstimate(mean, "folds", math.sqrt(variance), tested_count - 1, limit)


def estimate_from_jackknife(
    values: np.ndarray, draws: np.ndarray, support: GroupSupport, fold_count: int
) -> PopulationEstimate:
    """Estimate a score of pooled folds, from its [replicates, folds] values without each fold.

    For a mean over folds of equal size, the pseudovalues are the folds' own scores.
    """
    mean = float(values.mean())
    if shortage := support.describe_shortage():
        return PopulationEstimate(mean, limit="groups", note=shortage)
    if not np.isfinite(draws).all():
        return PopulationEstimate(mean, limit="groups", note="the score depends on a single fold")
    tested_count = draws.shape[1]
    pseudovalues = tested_count * mean - (tested_count - 1) * draws.mean(0)
    return replace(estimate_over_folds(pseudovalues, fold_count), mean=mean)


def _is_noise(variance: float, mean: float) -> bool:
    return math.sqrt(variance) <= _RELATIVE_NOISE * abs(mean)

"""The smallest true difference that the population test finds, under stated assumptions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist, fmean
from typing import NamedTuple

from ..config import Side
from .power import TARGET_POWER, count_tails, import_special

_ITERATION_COUNT = 30


class Scenario(NamedTuple):
    """The noise in the difference between two arms."""

    group_variance: float
    """Of one group's difference at one seed. For a rate, it is the share of disagreements."""
    repeated_share: float
    """The part of `group_variance` that is the same at every seed."""
    seed_sd: float
    """The SD between seeds that remains on an infinite test set."""


class Assumption(NamedTuple):
    """The bounds of each part of the noise, in the metric's unit unless `is_standardized`."""

    description: str
    scenarios: tuple[Scenario, Scenario]
    is_rate: bool = False
    """Whether each image is right or wrong, so that the difference itself adds disagreements."""
    is_standardized: bool = False


RATE = Assumption(
    "the arms disagree on 5 to 20% of groups besides their true difference, and seeds add an SD "
    "of 0.5 to 1.5 points",
    (Scenario(0.05, 0.1, 0.005), Scenario(0.2, 0.5, 0.015)),
    is_rate=True,
)
SCORE = Assumption(
    "the arms' difference on one group has an SD of 8 to 25 points, and seeds add an SD of "
    "0.5 to 1.5 points",
    (Scenario(0.08**2, 0.1, 0.005), Scenario(0.25**2, 0.5, 0.015)),
)
STANDARDIZED = Assumption(
    "SD is that of the arms' difference on one group, and seeds add 0.05 to 0.1 SD",
    (Scenario(1, 0.1, 0.05), Scenario(1, 0.5, 0.1)),
    is_standardized=True,
)
SHARED_ASSUMPTION = "10 to 50% of a group's variance repeats at every seed"


@dataclass(frozen=True)
class StudyDesign:
    """The paired observations of a population test: its seeds or, with folds, the folds' means."""

    seed_counts: Sequence[int]
    """The seeds that each of the two or more observations averages."""
    variance_factors: Sequence[float]
    """For each observation, the metric's variance if each group's own variance is 1."""
    class_group_count: int
    """The groups of the rarest class, which limit the crossed test's degrees of freedom."""
    fold_count: int | None = None
    """Set if each observation has its own test groups."""

    def compute_variance(self, scenario: Scenario) -> tuple[float, float]:
        """Return the expected variance of the mean difference, and its degrees of freedom.

        They follow `estimate_over_folds` and `estimate_crossed`.
        """
        count = len(self.seed_counts)
        sample_variance = scenario.group_variance * fmean(self.variance_factors)
        repeated = sample_variance * scenario.repeated_share
        seed_share = fmean(1 / seed_count for seed_count in self.seed_counts)
        interaction = (sample_variance - repeated) * seed_share
        between_seeds = interaction + scenario.seed_sd**2 * seed_share
        if self.fold_count:
            return (repeated + between_seeds) * (1 / count + 1 / (self.fold_count - 1)), count - 1
        seed_term = between_seeds / count
        group_term = repeated + interaction / count
        variance = repeated + seed_term
        spread = seed_term**2 / (count - 1) + group_term**2 / (self.class_group_count - 1)
        return variance, variance**2 / spread


def compute_detectable_range(
    design: StudyDesign, assumption: Assumption, alpha: float, side: Side
) -> tuple[float, float]:
    """Return the range of the true difference with 80% power at `alpha`, under `assumption`."""

    def solve_difference(scenario: Scenario) -> float:
        difference = 0.0
        for _ in range(_ITERATION_COUNT if assumption.is_rate else 1):
            rate = min(difference, 0.5)
            group_variance = scenario.group_variance + rate * (1 - rate)
            variance, degrees = design.compute_variance(
                scenario._replace(group_variance=group_variance)
            )
            difference = _compute_noncentrality(degrees, alpha, side) * math.sqrt(variance)
        return difference

    corners = product(*zip(*assumption.scenarios, strict=True))
    differences = [solve_difference(Scenario(*corner)) for corner in corners]
    return min(differences), max(differences)


def _compute_noncentrality(degrees: float, alpha: float, side: Side) -> float:
    """Return the mean, in standard errors, at which a t-test has `TARGET_POWER`.

    This is Jennett and Welch's approximation, as scipy's `nctdtrinc` can hang at few degrees.
    """
    critical_value = float(import_special().stdtrit(degrees, 1 - alpha / count_tails(side)))
    log_ratio = math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)
    expected_sd = math.sqrt(2 / degrees) * math.exp(log_ratio)
    spread = math.sqrt(1 + critical_value**2 * (1 - expected_sd**2))
    return critical_value * expected_sd + NormalDist().inv_cdf(TARGET_POWER) * spread

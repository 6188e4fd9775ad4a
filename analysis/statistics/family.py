"""The records of a family of comparisons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..config import CompareSettings
from ..metric_info import MetricInfo
from .folds import FoldDesign
from .population import PopulationLimit, PopulationMethod
from .wilcoxon import Effect

Scores = Mapping[str, Mapping[str, Mapping[Any, float]]]
"""`scores[metric][arm][seed]`"""
Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


class Hypothesis(NamedTuple):
    """The null hypothesis that arms `a` and `b` do not differ in `metric`."""

    metric: str
    a: str
    b: str


@dataclass(frozen=True)
class Comparison:
    """A row of `comparisons.csv`. The effect is a minus b, and the verdict refers to a."""

    metric: str
    a: str
    b: str
    n: int
    """The number of paired seeds or, with folds, of folds."""
    w_plus: float
    p: float
    p_adjusted: float
    effect: float
    ci_low: float | None
    ci_high: float | None
    ci_level: float | None
    """A lower bound on the interval's confidence level. There is no interval if `n` is 1."""
    verdict: Verdict | None
    """`None` while the sweep is unfinished."""
    wins: int
    ties: int
    losses: int
    p_equivalence: float | None = None
    decided_at: int | None = None
    seeds_needed_low: int | None = None
    seeds_needed_high: int | None = None
    lower_is_better: bool = False
    population_effect: float | None = None
    """The mean difference. The fields from here on refer to new patients."""
    population_ci_low: float | None = None
    population_ci_high: float | None = None
    """The interval is unadjusted and two-sided, at the level 1 - alpha."""
    population_p: float | None = None
    population_p_adjusted: float | None = None
    population_verdict: Verdict | None = None
    """`None` while the sweep is unfinished, or if the data allow no test."""
    population_method: PopulationMethod | None = None
    population_note: str | None = None
    """A clause on why there is no interval, and with it no verdict unless the variance is 0."""
    population_limit: PopulationLimit | None = None
    """What more of would help, if the verdict is inconclusive or missing and the data tell."""
    population_is_descriptive: bool = False
    """Whether the seeds stopped early, so that the error rate is not controlled."""

    @property
    def hypothesis(self) -> Hypothesis:
        """The null hypothesis that was tested."""
        return Hypothesis(self.metric, self.a, self.b)

    @property
    def seed_interval(self) -> Effect | None:
        """The effect with its confidence interval across seeds, or `None` if `n` is 1."""
        if self.ci_low is None or self.ci_high is None or self.ci_level is None:
            return None
        return Effect(self.effect, self.ci_low, self.ci_high, self.ci_level)


@dataclass(frozen=True)
class Family:
    """Comparisons that share one family-wise alpha, with their inputs."""

    scores: Scores
    settings: CompareSettings
    comparisons: list[Comparison]
    notes: list[str]
    metrics: Mapping[str, MetricInfo]
    folds: FoldDesign | None = None
    """If set, the tests took the mean of each fold's seeds. `scores` are still by seed."""

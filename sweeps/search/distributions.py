"""Queries on Optuna's distributions: membership, bounds and grid points."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

type Distribution = CategoricalDistribution | FloatDistribution | IntDistribution
type Distributions = Mapping[str, Distribution]
type Params = dict[str, Any]
"""Values by the dotted name of the searched setting."""


def contains_value(distribution: Distribution, value: Any) -> bool:
    """Return whether `distribution` can yield `value`."""
    # Optuna's only public membership test is the validation in `create_trial`.
    try:
        create_trial(
            state=TrialState.WAITING, params={"x": value}, distributions={"x": distribution}
        )
    except (TypeError, ValueError):
        return False
    return True


def list_extremes(distribution: Distribution) -> tuple[Any, ...]:
    """Return every choice, or the limits of a range."""
    if isinstance(distribution, CategoricalDistribution):
        return tuple(distribution.choices)
    return tuple(dict.fromkeys((distribution.low, distribution.high)))


def list_limits(distribution: Distribution) -> tuple[Any, ...]:
    """Return the minimum and the maximum if every value is a number, or else `()`."""
    extremes = list_extremes(distribution)
    if all(type(value) in (int, float) for value in extremes):
        return min(extremes), max(extremes)
    return ()


def count_points(distribution: Distribution) -> float:
    """Return the number of distinct values, which is infinite for a continuous range."""
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if not distribution.step:
        return math.inf
    return round((distribution.high - distribution.low) / distribution.step) + 1


def list_points(distribution: Distribution) -> tuple[Any, ...]:
    """Return every value of a categorical distribution, or of a range that has a step."""
    if isinstance(distribution, CategoricalDistribution):
        return tuple(distribution.choices)
    assert distribution.step
    indices = range(int(count_points(distribution)))
    return tuple(round(distribution.low + index * distribution.step, 12) for index in indices)

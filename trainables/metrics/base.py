"""`Metric`, and the per-sample outputs that every metric is a function of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType

if TYPE_CHECKING:
    from torch import Tensor

FRACTION = "fraction"
PIXELS = "pixels"
COEFFICIENT = "coefficient"
"""A number without a unit that is not shown in percent."""
FEATURE_DISTANCE = "feature distance"
PER_CLASS_SUFFIX = "_per_class"
"""Ends the name of an [N, classes] array, which has a table column for each class."""


@dataclass(frozen=True)
class SampleOutputs:
    """One task's outputs on a split, with a row for each sample.

    A class-label task has `labels` ([N], -1 if unlabelled) and `probabilities` ([N, classes]).
    A label-set task has the same, with [N, classes] `labels` of 0 and 1, or a row of -1.
    A mask task has an [N] array for each of its metrics, NaN where the sample has no mask.
    """

    arrays: Mapping[str, np.ndarray]
    classes: tuple[str, ...] = ()

    @property
    def labels(self) -> np.ndarray:
        return self.arrays["labels"]

    @property
    def probabilities(self) -> np.ndarray:
        return self.arrays["probabilities"]


@dataclass(frozen=True)
class Metric:
    """A score of every task whose target has one of `target_types`."""

    compute: Callable[[SampleOutputs, np.ndarray], np.ndarray]
    """From outputs and [draws, N] sample weights to [draws], so that a bootstrap is one call."""
    display_name: str
    target_types: tuple[TargetType, ...] = ()
    """May be empty for a metric that is added to a task by name."""
    higher_is_better: bool = True
    unit: str = FRACTION
    bounds: tuple[float, float] | None = None
    """The range of a metric whose unit is not `FRACTION`, if it is known."""
    compute_per_sample: "Callable[[Tensor, Tensor], Tensor] | None" = None
    """From predicted and true [B, classes, S, S] bool masks to [B, classes] scores."""
    is_per_class: bool = False
    """`compute` returns [draws, classes], reported as `<name>.<class>`."""
    includes_mean: bool = False
    """With `is_per_class`: `compute` returns one more column first, reported as `<name>`."""
    required_classes: tuple[str, ...] | None = None
    """If set, the metric exists only for a target with exactly these classes."""
    required_target: str | None = None
    """If set, only a task with this target has the metric."""
    diagnostic_output: str | None = None
    """An array that exists only in scoring, so that the metric cannot select a checkpoint."""
    is_explanatory: bool = False
    """It describes the model's features, so only an explainable task has it."""
    describe_undefined: Callable[[DatasetSplit, str], str | None] | None = None
    """From a split and a target name to what the split lacks for this metric, if anything."""

    @property
    def is_diagnostic(self) -> bool:
        return self.diagnostic_output is not None

    def expand_name(self, name: str, classes: Sequence[str]) -> list[str]:
        """Return the name of each column that `compute` returns."""
        class_names = [f"{name}.{class_name}" for class_name in classes]
        if self.includes_mean:
            return [name, *class_names]
        return class_names if self.is_per_class else [name]


def compute_sample_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [draws, ...] weighted means of [N, ...] `values`, without those that are NaN."""
    return weights @ np.nan_to_num(values) / (weights @ np.isfinite(values))

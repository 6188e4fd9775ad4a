"""The adapter from a plain `f(y_true, y_pred)`, as in scikit-learn, to a `Metric`."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.common.errors import InputError
from ...data.targets import TargetType
from ..metrics import Metric, SampleOutputs
from ..metrics.classes import LABEL_SET_THRESHOLD, LABEL_TYPES, find_labelled_samples
from ..metrics.overlap import create_mask_metric
from ..metrics.regression import PREDICTED_OUTPUT, TRUE_OUTPUT, UNITLESS
from .loading import translate_plugin_errors
from .references import get_part_name

if TYPE_CHECKING:
    from torch import Tensor

_LOWER_IS_BETTER_SUFFIXES = ("_error", "_loss", "_deviance")


@dataclass(frozen=True)
class MetricFunction:
    """A function with the arguments of `define_metric`. It can still be called."""

    function: Callable[..., Any]
    higher_is_better: bool | None = None
    unit: str = UNITLESS
    display_name: str | None = None
    needs_probabilities: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def define_metric(
    *,
    higher_is_better: bool | None = None,
    unit: str = UNITLESS,
    display_name: str | None = None,
    needs_probabilities: bool = False,
) -> Callable[[Callable[..., Any]], MetricFunction]:
    """Return a decorator that describes a metric `f(y_true, y_pred)`.

    By default higher is better, unless the name ends in `_error`, `_loss` or `_deviance`, as in
    scikit-learn. The report shows the `unit` "fraction" in percent. With `needs_probabilities`,
    `y_pred` holds [N, classes] probabilities.
    """
    return lambda function: MetricFunction(
        function, higher_is_better, unit, display_name, needs_probabilities
    )


def create_metric(reference: str, function: Any, target_type: TargetType) -> Metric:
    """Return the metric of `function`, which `reference` names, for a task of `target_type`."""
    name = get_part_name(reference)
    if isinstance(function, type) or not callable(function):
        raise InputError(f"{reference} is not a function. A metric is f(y_true, y_pred).")
    if not isinstance(function, MetricFunction):
        function = MetricFunction(function)
    if function.needs_probabilities and target_type not in LABEL_TYPES:
        raise InputError(
            f"{reference} sets needs_probabilities, which is for class labels and label sets, "
            f"and its task's target is a {target_type}."
        )
    display_name = function.display_name or name
    if target_type == TargetType.MASK:
        metric = create_mask_metric(name, display_name, partial(_score_masks, reference, function))
    else:
        metric = Metric(partial(_score_draws, reference, function), display_name)
    higher_is_better = function.higher_is_better
    if higher_is_better is None:
        higher_is_better = not name.endswith(_LOWER_IS_BETTER_SUFFIXES)
    return replace(metric, higher_is_better=higher_is_better, unit=function.unit)


def _score_masks(
    reference: str, function: MetricFunction, predicted: "Tensor", true: "Tensor"
) -> "Tensor":
    """Return [B, classes] scores, from a call for each pair of [S, S] masks."""
    import torch

    # The copies keep a function that writes to its arguments from changing other metrics.
    true_masks = true.flatten(0, 1).cpu().numpy().copy()
    predicted_masks = predicted.flatten(0, 1).cpu().numpy().copy()
    pairs = zip(true_masks, predicted_masks, strict=True)
    scores = [_call_function(reference, function, *pair) for pair in pairs]
    return torch.tensor(scores, device=true.device).reshape(true.shape[:2])


def _score_draws(
    reference: str, function: MetricFunction, outputs: SampleOutputs, weights: np.ndarray
) -> np.ndarray:
    """Return [draws] scores. A weight is a count, so the function needs no `sample_weight`."""
    true, predicted, is_annotated = _select_arguments(outputs, function.needs_probabilities)
    scores = np.full(len(weights), np.nan)
    for draw, counts in enumerate(weights):
        indices = np.repeat(np.arange(len(true)), counts.astype(int) * is_annotated)
        if not len(indices):
            continue
        try:
            scores[draw] = _call_function(reference, function, true[indices], predicted[indices])
        except InputError:
            if (counts == 1).all():  # only a resampled split may lack a class that it needs
                raise
    return scores


def _select_arguments(
    outputs: SampleOutputs, needs_probabilities: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `y_true`, `y_pred` and whether each sample is annotated."""
    if TRUE_OUTPUT in outputs.arrays:
        true = outputs.arrays[TRUE_OUTPUT].astype(float)
        return true, outputs.arrays[PREDICTED_OUTPUT].astype(float), np.isfinite(true)
    if needs_probabilities:
        predicted = outputs.probabilities
    elif outputs.labels.ndim == 1:
        predicted = outputs.probabilities.argmax(1)
    else:
        predicted = (outputs.probabilities > LABEL_SET_THRESHOLD).astype(np.int64)
    return outputs.labels, predicted, find_labelled_samples(outputs)


def _call_function(
    reference: str, function: MetricFunction, true: np.ndarray, predicted: np.ndarray
) -> float:
    """Return the function's value, with NaN for an infinite one, which no mean could include."""
    # scikit-learn would repeat its warning about an absent class for each draw.
    with translate_plugin_errors(reference, "failed"), warnings.catch_warnings(action="ignore"):
        value = np.asarray(function(true, predicted))
    if value.ndim or value.dtype.kind not in "biuf":
        returned = f"an array of shape {list(value.shape)}" if value.ndim else repr(value.item())
        raise InputError(f"{reference} must return one number, and returned {returned}.")
    return float(value) if math.isfinite(value) else math.nan

"""Errors of a scalar target, and the coefficient of determination, as in scikit-learn."""

import math

import numpy as np

from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType
from .base import COEFFICIENT, Metric, SampleOutputs, compute_sample_mean

TRUE_OUTPUT = "true"
"""[N] in the target's unit, NaN where a sample has no value."""
PREDICTED_OUTPUT = "predicted"

TARGET_UNIT = "unit of the target"
"""The task replaces it with its own unit."""
UNITLESS = "unitless"


def _compute_errors(outputs: SampleOutputs) -> np.ndarray:
    return outputs.arrays[PREDICTED_OUTPUT].astype(float) - outputs.arrays[TRUE_OUTPUT]


def _compute_mae(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    return compute_sample_mean(np.abs(_compute_errors(outputs)), weights)


def _compute_mse(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    return compute_sample_mean(_compute_errors(outputs) ** 2, weights)


def _compute_r2(outputs: SampleOutputs, weights: np.ndarray) -> np.ndarray:
    """NaN where the true values are all equal."""
    true = outputs.arrays[TRUE_OUTPUT].astype(float)
    deviations = np.nan_to_num(true - compute_sample_mean(true, weights)[:, None])
    variance = (weights * deviations**2).sum(1) / (weights @ np.isfinite(true))
    return np.where(variance > 0, 1 - _compute_mse(outputs, weights) / variance, np.nan)


def _describe_constant_values(split: DatasetSplit, target: str) -> str | None:
    values = split.get_labels(target)[split.get_valid(target)]
    return "has the same value in every image" if len(np.unique(values)) < 2 else None


_SCALAR = (TargetType.SCALAR,)
MAE = Metric(
    _compute_mae, "MAE", _SCALAR, higher_is_better=False, unit=TARGET_UNIT, bounds=(0, math.inf)
)
RMSE = Metric(
    lambda outputs, weights: np.sqrt(_compute_mse(outputs, weights)),
    "RMSE",
    _SCALAR,
    higher_is_better=False,
    unit=TARGET_UNIT,
    bounds=(0, math.inf),
)
R2 = Metric(
    _compute_r2,
    "R²",
    _SCALAR,
    unit=COEFFICIENT,
    bounds=(-math.inf, 1),
    describe_undefined=_describe_constant_values,
)

"""The expected improvement of candidate parameters, under a Gaussian process of the trials."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from .distributions import Distributions, Params


def compute_expected_improvement(
    distributions: Distributions,
    trials: Sequence[FrozenTrial],
    candidates: Sequence[Params],
    direction: StudyDirection,
) -> np.ndarray:
    """Return each candidate's expected improvement, in standard deviations of the objective.

    Every trial must have all parameters of `distributions`, and at least one must be complete.
    """
    # Imported here because they take about a second, and many searches never need them.
    from scipy.stats import norm
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    features = np.array([_encode_params(distributions, trial.params) for trial in trials])
    is_complete = np.array([trial.state == TrialState.COMPLETE for trial in trials])
    is_pruned = np.array([trial.state == TrialState.PRUNED for trial in trials])
    scores = np.array([trial.values[0] for trial in trials if trial.state == TrialState.COMPLETE])
    if direction == StudyDirection.MINIMIZE:
        scores = -scores
    scores = (scores - scores.mean()) / (scores.std() or 1)
    signal_kernel = kernels.ConstantKernel(1, (0.3, 100)) * kernels.Matern(1, (0.3, 5), nu=2.5)
    noise_kernel = kernels.WhiteKernel(0.01, (1e-4, 1))
    with warnings.catch_warnings(action="ignore"):
        model = GaussianProcessRegressor(signal_kernel + noise_kernel)
        model.fit(features[is_complete], scores)

        # Trials without a score get the predicted one, capped at the median if they were pruned.
        imputed_scores: Any = model.predict(features)
        incumbent = imputed_scores[is_complete].max()
        imputed_scores[is_pruned] = imputed_scores[is_pruned].clip(max=np.median(scores))
        imputed_scores[is_complete] = scores

        fitted_kernel: Any = model.kernel_
        model = GaussianProcessRegressor(
            fitted_kernel.k1,
            alpha=fitted_kernel.k2.noise_level,
            optimizer=None,  # pyright: ignore[reportArgumentType]
        )
        model.fit(features, imputed_scores)
        encoded = np.array([_encode_params(distributions, params) for params in candidates])
        mean, std = np.array(model.predict(encoded, return_std=True))
    z_score = (mean - incumbent) / (std + 1e-9)
    return std * (z_score * norm.cdf(z_score) + norm.pdf(z_score))


def _encode_params(distributions: Distributions, params: Params) -> list[float]:
    """Scale each range to [0, 1], and encode each choice as a one-hot vector of length 0.5."""
    features = []
    for name, distribution in distributions.items():
        if isinstance(distribution, CategoricalDistribution):
            features += [0.5 if params[name] == choice else 0.0 for choice in distribution.choices]
        else:
            transform = math.log if distribution.log else float
            low, high = transform(distribution.low), transform(distribution.high)
            features.append((transform(params[name]) - low) / ((high - low) or 1))
    return features

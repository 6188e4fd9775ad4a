"""An Optuna sampler for pipelines of stages, in which a trained prefix can be reused."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, override

import numpy as np
import optuna
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ...data.common.hashing import derive_seed
from .acquisition import compute_expected_improvement
from .distributions import Distributions, Params, contains_value
from .optuna_logging import suppress_optuna_logs

TOP_TRIAL_COUNT = 3
"""The number of best trials whose prefixes are reused, and whose weights are therefore kept."""
_STARTUP_TRIAL_COUNT = 5
_DRAW_COUNT = 16
_FALLBACK_DRAW_COUNT = 2000


class _Candidate(NamedTuple):
    params: Params
    first_stage_index: int
    """The first stage that would have to be trained."""


class PrefixAwareSampler(BaseSampler):
    """Samples the parameters with the highest expected improvement per epoch of training.

    TPE draws parameters for whole pipelines. Each draw is also combined with the prefixes of the
    best trials, whose stages need no training, and a Gaussian process ranks all candidates.
    Parameters are repeated only if no untried ones are found. The result depends only on the
    arguments and the earlier trials, so a resumed study continues as an uninterrupted one.

    Args:
        distributions: The parameters that are sampled jointly. Others are sampled at random.
        stage_indices: For each of those parameters, the index of the first stage that it affects.
        stage_epochs: The cost of each stage.
        seed: The random seed.
        use_model: If false, draws are random and are not ranked. Prefixes are still reused.
    """

    def __init__(
        self,
        distributions: Distributions,
        stage_indices: Mapping[str, int],
        stage_epochs: Sequence[int],
        *,
        seed: int = 0,
        use_model: bool = True,
    ) -> None:
        self._distributions = distributions
        self._stage_indices = stage_indices
        self._searched_stages = sorted(set(stage_indices.values()))
        self._stage_epochs = stage_epochs
        self._seed = seed
        self._use_model = use_model

    @override
    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return dict(self._distributions)

    @override
    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Params:
        if not search_space:
            return {}
        history = study.get_trials(deepcopy=False)[: trial.number]
        return self._suggest_params(history, study.direction)

    @override
    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        sampler = RandomSampler(derive_seed(self._seed, trial.number, param_name) % 2**32)
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def _suggest_params(self, history: Sequence[FrozenTrial], direction: StudyDirection) -> Params:
        # With one seed for all trials, a resumed study would repeat its first parameters.
        rng = np.random.default_rng(derive_seed(self._seed, len(history)))
        tried_params = [self._select_params(trial) for trial in history]
        observations = [trial for trial in history if self._is_observation(trial)]
        top_trials = get_top_trials(observations, direction)
        has_model = self._use_model and len(history) >= _STARTUP_TRIAL_COUNT and bool(top_trials)

        draws = self._draw_params(observations if has_model else [], direction, rng, _DRAW_COUNT)
        candidates = [_Candidate(params, self._searched_stages[0]) for params in draws]
        for top_trial in top_trials:
            candidates.extend(self._generate_prefix_candidates(top_trial.params, draws))
        candidates = [candidate for candidate in candidates if candidate.params not in tried_params]

        if not candidates:
            draws = self._draw_params([], direction, rng, _FALLBACK_DRAW_COUNT)
            return next((params for params in draws if params not in tried_params), draws[0])
        if not has_model:
            return self._select_round_robin(candidates, len(history)).params
        if len(self._searched_stages) == 1:  # all candidates cost the same, so TPE decides alone
            return candidates[0].params
        improvements = compute_expected_improvement(
            self._distributions, observations, [params for params, _ in candidates], direction
        )
        costs = [sum(self._stage_epochs[first_index:]) for _, first_index in candidates]
        return candidates[int(np.argmax(improvements / costs))].params

    def _select_params(self, trial: FrozenTrial) -> Params:
        return {name: value for name, value in trial.params.items() if name in self._distributions}

    def _is_observation(self, trial: FrozenTrial) -> bool:
        """Return whether `trial` is a point of the search space, with a finite value if any."""
        if trial.state == TrialState.COMPLETE and not math.isfinite(trial.values[0]):
            return False
        return all(
            name in trial.params and contains_value(distribution, trial.params[name])
            for name, distribution in self._distributions.items()
        )

    def _draw_params(
        self,
        observations: Sequence[FrozenTrial],
        direction: StudyDirection,
        rng: np.random.Generator,
        count: int,
    ) -> list[Params]:
        """Return `count` draws of TPE, or random draws if there are no `observations`."""
        seed = int(rng.integers(2**31))
        sampler = TPESampler(seed=seed, n_startup_trials=0) if observations else RandomSampler(seed)
        return draw_params(sampler, self._distributions, observations, direction, count)

    def _generate_prefix_candidates(
        self, base_params: Params, draws: Sequence[Params]
    ) -> Iterator[_Candidate]:
        """Yield `base_params` with each draw's values in each contiguous range of stages."""
        for start, end in product(self._searched_stages, reversed(self._searched_stages)):
            if start > end:
                continue
            for draw in draws:
                params = {
                    name: draw[name] if start <= index <= end else base_params[name]
                    for name, index in self._stage_indices.items()
                }
                changed_indices = [
                    index
                    for name, index in self._stage_indices.items()
                    if params[name] != base_params[name]
                ]
                yield _Candidate(params, min(changed_indices, default=start))

    def _select_round_robin(
        self, candidates: Sequence[_Candidate], trial_number: int
    ) -> _Candidate:
        """Branch at each searched stage in turn, so that the model gets data about all of them."""
        stage_index = self._searched_stages[(trial_number - 1) % len(self._searched_stages)]
        for candidate in candidates:
            if candidate.first_stage_index == stage_index:
                return candidate
        return candidates[0]


def get_top_trials(
    trials: Sequence[FrozenTrial], direction: StudyDirection = StudyDirection.MAXIMIZE
) -> list[FrozenTrial]:
    """Return the `TOP_TRIAL_COUNT` best complete trials, best first. Earlier trials win ties."""
    complete_trials = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    is_descending = direction == StudyDirection.MAXIMIZE
    complete_trials.sort(key=lambda trial: trial.values[0], reverse=is_descending)
    return complete_trials[:TOP_TRIAL_COUNT]


def draw_params(
    sampler: BaseSampler,
    distributions: Distributions,
    history: Sequence[FrozenTrial],
    direction: StudyDirection,
    count: int = 1,
) -> list[Params]:
    """Return the parameters of `count` new trials of an in-memory study that holds `history`."""
    with suppress_optuna_logs():
        study = optuna.create_study(direction=direction, sampler=sampler)
        study.add_trials(history)
        return [study.ask(dict(distributions)).params for _ in range(count)]

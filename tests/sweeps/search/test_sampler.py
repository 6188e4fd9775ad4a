"""`PrefixAwareSampler` in plain Optuna studies."""

import logging
import math
from statistics import median

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from stagesweep.sweeps.search.sampler import PrefixAwareSampler, get_top_trials

DISTRIBUTIONS = {"first": FloatDistribution(0, 1), "second": FloatDistribution(0, 1)}
STAGE_INDICES = {"first": 0, "second": 1}


def create_study(stage_epochs=(10, 10), direction="maximize", **options):
    sampler = PrefixAwareSampler(DISTRIBUTIONS, STAGE_INDICES, stage_epochs, **options)
    return optuna.create_study(direction=direction, sampler=sampler)


def compute_loss(trial):
    first = trial.suggest_float("first", 0, 1)
    second = trial.suggest_float("second", 0, 1)
    return (first - 0.3) ** 2 + (second - 0.7) ** 2


def compute_score(trial):
    return -compute_loss(trial)


def list_params(study):
    return [trial.params for trial in study.trials]


def count_prefixes(study):
    return len({trial.params["first"] for trial in study.trials})


def test_sampler_finds_the_same_optimum_in_both_directions():
    maximized = create_study()
    maximized.optimize(compute_score, n_trials=20)
    minimized = create_study(direction="minimize")
    minimized.optimize(compute_loss, n_trials=20)

    assert list_params(minimized) == list_params(maximized)
    assert minimized.best_value < 0.002
    assert median(trial.value for trial in minimized.trials[10:]) < 0.05


def test_sampler_reuses_more_prefixes_when_they_cost_more():
    expensive_prefix = create_study(stage_epochs=(1000, 1))
    free_prefix = create_study(stage_epochs=(0, 1))
    for study in (expensive_prefix, free_prefix):
        study.optimize(compute_score, n_trials=12)

    assert count_prefixes(expensive_prefix) < count_prefixes(free_prefix)
    assert count_prefixes(expensive_prefix) <= 6


def test_sampler_without_a_model_branches_at_each_stage_in_turn_from_the_best_trial():
    study = create_study(use_model=False)
    study.optimize(compute_score, n_trials=9)

    for trial in study.trials[1:]:
        history = study.trials[: trial.number]
        if trial.number % 2 == 0:
            assert trial.params["first"] == get_top_trials(history)[0].params["first"]
        else:
            assert trial.params["first"] not in {other.params["first"] for other in history}


def test_sampler_continues_a_resumed_study_like_an_uninterrupted_one():
    uninterrupted = create_study()
    uninterrupted.optimize(compute_score, n_trials=8)
    resumed = create_study()
    resumed.add_trials(uninterrupted.trials[:6])
    resumed.optimize(compute_score, n_trials=2)

    assert list_params(resumed) == list_params(uninterrupted)
    assert create_study(seed=1).ask(DISTRIBUTIONS).params != uninterrupted.trials[0].params


def test_sampler_repeats_a_point_only_after_all_were_asked_for():
    distributions = dict.fromkeys(STAGE_INDICES, CategoricalDistribution([1, 2, 3]))
    study = optuna.create_study(sampler=PrefixAwareSampler(distributions, STAGE_INDICES, [1, 1]))
    study.tell(study.ask(distributions), 0.5)

    points = [tuple(study.ask(distributions).params.values()) for _ in range(9)]

    all_points = {tuple(study.trials[0].params.values()), *points[:8]}
    assert len(all_points) == 9
    assert points[8] in all_points


def test_sampler_draws_parameters_outside_its_space_at_random():
    study = create_study()
    study.optimize(lambda trial: compute_score(trial) * trial.suggest_int("other", 1, 99), 7)

    assert len({trial.params["other"] for trial in study.trials}) > 3
    assert count_prefixes(study) < 7


def test_sampler_accepts_failed_pruned_infinite_and_out_of_range_trials():
    study = create_study()
    study.optimize(compute_score, n_trials=3)
    study.tell(study.ask(DISTRIBUTIONS), state=TrialState.FAIL)
    study.tell(study.ask(DISTRIBUTIONS), state=TrialState.PRUNED)
    study.tell(study.ask(DISTRIBUTIONS), -math.inf)
    study.enqueue_trial({"first": 5, "second": 5})
    with pytest.warns(UserWarning, match="out of range"):
        study.tell(study.ask(DISTRIBUTIONS), 100)
    tried_params = list_params(study)

    params = study.ask(DISTRIBUTIONS).params

    assert params not in tried_params
    assert all(0 <= value <= 1 for value in params.values())


def test_sampler_logs_nothing_and_keeps_the_log_level(caplog):
    study = create_study()
    logger = logging.getLogger("optuna")
    caplog.clear()
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.INFO, "optuna"):
            study.ask(DISTRIBUTIONS)
            assert logger.level == logging.INFO
    finally:
        logger.removeHandler(caplog.handler)
    assert caplog.records == []


@pytest.mark.parametrize(
    ("direction", "expected_indices"),
    [(StudyDirection.MAXIMIZE, [1, 3, 2]), (StudyDirection.MINIMIZE, [0, 2, 1])],
)
def test_get_top_trials_returns_three_complete_trials_and_prefers_earlier_ones(
    direction, expected_indices
):
    values = [0.1, 0.9, 0.5, 0.9]
    trials = [create_trial(value=v, user_attrs={"index": index}) for index, v in enumerate(values)]
    trials.append(create_trial(state=TrialState.PRUNED, value=2))

    top_trials = get_top_trials(trials, direction)

    assert [trial.user_attrs["index"] for trial in top_trials] == expected_indices

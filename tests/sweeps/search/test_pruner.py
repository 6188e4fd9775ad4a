"""The thresholds of `StagePruner`, for two stages of three and two epochs."""

import optuna
import pytest
from optuna.trial import TrialState, create_trial

from stagesweep.sweeps.search.pruner import StagePruner

PRUNER = StagePruner([3, 2])
EARLIER_STEP = PRUNER.get_step(0, 3)
LAST_STAGE_STEP = PRUNER.get_step(1, 1)


def should_prune(curve, peer_curves, peer_state=TrialState.RUNNING):
    """Return the pruner's decision for a trial with the values `curve`, by step."""
    study = optuna.create_study(direction="maximize", pruner=PRUNER)
    value = 0 if peer_state == TrialState.COMPLETE else None
    for peer_curve in peer_curves:
        study.add_trial(create_trial(state=peer_state, value=value, intermediate_values=peer_curve))
    trial = study.ask()
    for step, value in curve.items():
        trial.report(value, step)
    return trial.should_prune()


def test_get_step_numbers_the_epochs_of_all_stages_consecutively():
    epochs = [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2)]
    assert [PRUNER.get_step(*epoch) for epoch in epochs] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("state", [TrialState.RUNNING, TrialState.PRUNED, TrialState.COMPLETE])
@pytest.mark.parametrize(("peer_count", "expected"), [(3, False), (4, True)])
def test_pruner_needs_four_peers_in_any_state(state, peer_count, expected):
    assert should_prune({1: 0}, [{1: 1}] * peer_count, state) == expected


@pytest.mark.parametrize(("step", "threshold"), [(EARLIER_STEP, 20), (LAST_STAGE_STEP, 30)])
def test_pruner_uses_the_lower_quartile_and_in_the_last_stage_the_median(step, threshold):
    peer_curves = [{step: value} for value in (10, 20, 30, 40, 50)]
    assert should_prune({step: threshold - 0.01}, peer_curves)
    assert not should_prune({step: threshold}, peer_curves)


def test_pruner_counts_only_peers_at_the_same_epoch_of_the_same_stage():
    other_epochs = {PRUNER.get_step(0, 1): 1, PRUNER.get_step(1, 2): 1}
    peer_curves = [{LAST_STAGE_STEP: 1}] * 3 + [other_epochs] * 5
    assert not should_prune({LAST_STAGE_STEP: 0}, peer_curves)


def test_pruner_ignores_the_scores_of_an_earlier_stage():
    peer_curves = [{EARLIER_STEP: 0.9, LAST_STAGE_STEP: 0.3}] * 4
    assert should_prune({EARLIER_STEP: 0.99, LAST_STAGE_STEP: 0.2}, peer_curves)
    assert not should_prune({EARLIER_STEP: 0.1, LAST_STAGE_STEP: 0.4}, peer_curves)


def test_pruner_keeps_a_trial_without_reports():
    assert not should_prune({}, [{1: 1}] * 4)

"""An Optuna pruner that compares trials at the same epoch of the same stage."""

from collections.abc import Sequence
from itertools import accumulate
from typing import override

import numpy as np
from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial

_MIN_PEER_COUNT = 4
_LAST_STAGE_QUANTILE = 0.5
# An earlier stage's score is only a proxy for the objective, so its threshold is lower.
_EARLIER_STAGE_QUANTILE = 0.25


class StagePruner(BasePruner):
    """Prunes a trial whose latest value is below a quantile of the other trials' at that step.

    A step is an epoch of one stage, and its value is the stage's best score so far. Optuna's own
    pruners take a trial's best value over all steps, which would compare one stage's IoU with
    another's accuracy. The study must maximize.

    Args:
        stage_epochs: The maximum epoch count of each stage, up to the objective's.
    """

    def __init__(self, stage_epochs: Sequence[int]) -> None:
        self._step_offsets = list(accumulate(stage_epochs[:-1], initial=0))

    def get_step(self, stage_index: int, epoch: int) -> int:
        """Return the step to report for `epoch` (from 1) of the stage at `stage_index` (from 0)."""
        return self._step_offsets[stage_index] + epoch

    @override
    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None:
            return False
        peer_values = [
            peer.intermediate_values[step]
            for peer in study.get_trials(deepcopy=False)
            if peer.number != trial.number and step in peer.intermediate_values
        ]
        if len(peer_values) < _MIN_PEER_COUNT:
            return False
        is_last_stage = step > self._step_offsets[-1]
        quantile = _LAST_STAGE_QUANTILE if is_last_stage else _EARLIER_STAGE_QUANTILE
        return bool(trial.intermediate_values[step] < np.quantile(peer_values, quantile))

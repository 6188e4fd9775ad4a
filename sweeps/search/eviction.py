"""Deletion of the weights that no search trial can use any more."""

from collections.abc import Iterable, Sequence

from optuna.trial import FrozenTrial, TrialState

from ...trainables.store import Store
from .arm_search import ArmSearch
from .sampler import get_top_trials


class WeightEvictor:
    """Deletes trials' weights but not their results. An evicted stage is retrained on demand."""

    def __init__(self, searches: Sequence[ArmSearch], store: Store) -> None:
        self._searches = searches
        self._store = store
        self._tracked_names: set[str] = set()
        """The stage directories that may hold weights, which saves visiting all of them."""

    def track_all_trials(self) -> None:
        """Include the stages of every trial in the next eviction."""
        for search in self._searches:
            self._tracked_names |= _list_directory_names(search, search.trials)

    def evict_weights(self, recent_trial_count: int) -> None:
        """Delete the unneeded weights of tracked stages, and of each arm's most recent trials."""
        required_names: set[str] = set()
        for search in self._searches:
            required_names |= _list_required_names(search)
            recent_trials = search.trials[-recent_trial_count:]
            self._tracked_names |= _list_directory_names(search, recent_trials)
        for name in self._tracked_names - required_names:
            files = self._store.get_stage_files(name)
            files.weights_path.unlink(missing_ok=True)
            files.resume_path.unlink(missing_ok=True)
        self._tracked_names = required_names


def _list_required_names(search: ArmSearch) -> set[str]:
    """Return the directories of running trials, of the best prefixes and of the shared stages."""
    space = search.space
    running_trials = [trial for trial in search.trials if trial.state == TrialState.RUNNING]
    names = _list_directory_names(search, running_trials)
    top_trials = get_top_trials(search.trials)
    if not search.unfinished_count:
        top_trials = top_trials[:1]
    for trial in top_trials:
        for stages in search.build_lineages(trial):
            names.update(stage.directory_name for stage in stages[:-1])  # the last has no child
    for seed in space.config.tuning_seeds:
        shared_stages = space.build_stages({}, seed)[: space.shared_stage_count]
        names.update(stage.directory_name for stage in shared_stages)
    return names


def _list_directory_names(search: ArmSearch, trials: Iterable[FrozenTrial]) -> set[str]:
    return {
        stage.directory_name
        for trial in trials
        for stages in search.build_lineages(trial)
        for stage in stages
    }

"""The controller of the whole search: it keeps one trial active for each worker."""

from collections.abc import Sequence

from ...trainables.jobs import EpochResult, Job, JobId
from ...trainables.store import Store
from ..scheduling.controller import Action, JobFailure, JobGroup, SubmitJobs
from ..spec.schema import Spec
from .arm_search import ArmSearch
from .eviction import WeightEvictor
from .export import export_search
from .space import ArmSearchSpace
from .study import open_journal
from .winners import Winner, freeze_winners


class SearchController:
    """A `Controller` that runs each arm's study. The caller holds the store's lock.

    Raises `CorruptFileError` if the store's journal cannot be replayed.
    """

    def __init__(self, spaces: Sequence[ArmSearchSpace], store: Store) -> None:
        self._store = store
        self._plan = spaces[0].plan
        self._config = spaces[0].config
        storage = open_journal(store)
        self._searches = [ArmSearch(space, storage, store) for space in spaces]
        self._evictor = WeightEvictor(self._searches, store)
        self._max_active_trials = 0
        self._needs_update = False
        """A trial has ended or the worker count has changed since all trial slots were filled."""
        self._has_submitted_shared_stages = False

    @property
    def is_finished(self) -> bool:
        """Whether every arm has a winner and no unfinished trial."""
        return all(search.best_trial and not search.unfinished_count for search in self._searches)

    @property
    def notes(self) -> list[str]:
        """Messages to print before training."""
        return [note for search in self._searches for note in (*search.notes, *search.space.notes)]

    @property
    def excused_job_ids(self) -> set[JobId]:
        """The failed jobs that only made a trial infeasible, and so do not fail the sweep."""
        return {job_id for search in self._searches for job_id in search.excused_job_ids}

    def set_worker_count(self, count: int) -> None:
        """Allow one active trial for each worker, and at least one for each arm.

        Further trials would be suggested from fewer results, and would start no sooner. No trial
        starts before the first call.
        """
        if not self._max_active_trials:
            self._evictor.track_all_trials()
        self._max_active_trials = max(count, len(self._searches))
        self._needs_update = True

    def poll_actions(self, has_idle_worker: bool) -> list[Action]:
        """Start at most one trial, so that one whose stages all exist ends before the next starts.

        Once no more can start, evict unneeded weights and write the summary.
        """
        if not self._needs_update:
            return []
        while search := self._select_search():
            if actions := search.start_trial():
                return actions
        self._needs_update = False
        self._evictor.evict_weights(self._max_active_trials)
        if self.is_finished:  # the caller writes the final summary along with the winners
            return []
        self.write_summary()
        return self._submit_shared_stages()

    def handle_epoch(self, group: JobGroup, job: Job, result: EpochResult) -> list[Action]:
        """Record the epoch, and cancel `group` if its trial is pruned."""
        search = self._find_search(group)
        if search is None:
            return []
        actions = search.handle_epoch(group, job, result)
        if actions:
            self._needs_update = True
        return actions

    def handle_group_end(self, group: JobGroup, failure: JobFailure | None) -> list[Action]:
        """Submit the trial's next tuning seed, or else end the trial."""
        search = self._find_search(group)
        if search is None:
            return []
        actions = search.handle_group_end(group, failure)
        if not actions:
            self._needs_update = True
        return actions

    def build_winner_spec(self) -> Spec:
        """Return a spec without a search, with the values of each arm's best trial."""
        winners = [
            Winner(search.space, trial.user_attrs["changes"], trial.values[0])
            for search in self._searches
            if (trial := search.best_trial)
        ]
        return freeze_winners(winners)

    def write_summary(self) -> None:
        """Write `search.json`, `search.csv` and the finished trials' TensorBoard runs."""
        kept_arms = list(self.build_winner_spec().arms) if self.is_finished else None
        export_search(self._searches, self._store, kept_arms)
        if kept_arms and self._max_active_trials:
            # A pruned stage's worker may have saved its state after the eviction.
            self._evictor.track_all_trials()
            self._evictor.evict_weights(self._max_active_trials)

    def estimate_upcoming_work(self) -> tuple[int, int]:
        """Return the stage count and epoch count not yet submitted, assuming no pruning."""
        plan, keep_count = self._plan, self._config.keep_arms
        kept_fraction = min(1, keep_count / len(self._searches)) if keep_count else 1
        comparison_run_count = len(plan.seeds[: plan.min_seeds]) * kept_fraction
        stage_count = epoch_count = 0
        for search in self._searches:
            space = search.space
            stages = plan.arms[space.arm]
            waiting_count = max(search.unfinished_count - len(search.active_groups), 0)
            trial_stages = stages[space.shared_stage_count : space.depth]
            comparison_stages = stages if keep_count else stages[space.shared_stage_count :]
            for run_count, run_stages in (
                (waiting_count * self._config.seeds, trial_stages),
                (comparison_run_count, comparison_stages),
            ):
                stage_count += round(run_count * len(run_stages))
                epoch_count += round(run_count * sum(stage.train.epochs for stage in run_stages))
        return stage_count, epoch_count

    def _find_search(self, group: JobGroup) -> ArmSearch | None:
        return next((search for search in self._searches if group in search.active_groups), None)

    def _select_search(self) -> ArmSearch | None:
        """Return the arm with the fewest active trials, or `None` if no trial can start."""
        if sum(len(search.active_groups) for search in self._searches) >= self._max_active_trials:
            return None
        return min(
            (search for search in self._searches if search.can_start_trial),
            key=lambda search: (len(search.active_groups), -search.unfinished_count),
            default=None,
        )

    def _submit_shared_stages(self) -> list[Action]:
        """Submit, once, the comparison's stages that no trial can change, for idle workers."""
        if self._has_submitted_shared_stages or self._config.keep_arms:
            return []
        self._has_submitted_shared_stages = True
        plan = self._plan
        actions: list[Action] = []
        for search in self._searches:
            for priority, seed in enumerate(plan.seeds[: plan.min_seeds]):
                jobs = plan.list_training_jobs(search.space.arm, seed)
                if shared_jobs := jobs[: search.space.shared_stage_count]:
                    actions.append(SubmitJobs(JobGroup(priority), shared_jobs))
        return actions

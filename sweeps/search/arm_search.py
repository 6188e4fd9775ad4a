"""The lifecycle of one arm's trials: suggest, train seed by seed, prune and record."""

from statistics import fmean
from typing import Literal, NamedTuple

from optuna import Trial
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial, TrialState

from ...data.common.errors import InputError
from ...trainables.jobs import EpochResult, EvaluateJob, Job, JobId, TrainJob, read_valid_result
from ...trainables.stage import Stage
from ...trainables.store import Store
from ...trainables.store.records import FailureKind
from ..scheduling.controller import Action, CancelJobs, JobFailure, JobGroup, SubmitJobs
from .distributions import Params, list_extremes
from .objective import Terms, compute_objective, locate_terms, read_terms
from .pruner import StagePruner
from .sampler import PrefixAwareSampler, draw_params, get_top_trials
from .space import ArmSearchSpace
from .study import create_running_trial, open_study

# The failures that a trial's own values can cause. Any other would recur in every trial.
_INFEASIBLE_KINDS = (FailureKind.OUT_OF_MEMORY, FailureKind.DIVERGED)
_FIRST_TRIAL_PRIORITY = -1_000_000


class _TrialRun(NamedTuple):
    """One trial at one tuning seed."""

    trial_number: int
    seed_index: int


class ArmSearch:
    """Runs one arm's study. Each active trial has one job group, for its current tuning seed."""

    def __init__(self, space: ArmSearchSpace, storage: JournalStorage, store: Store) -> None:
        self.space = space
        self._storage = storage
        self._store = store
        stage_epochs = _compute_max_epochs(space)
        self._pruner = StagePruner(stage_epochs)
        self._sampler = PrefixAwareSampler(
            space.distributions,
            space.stage_indices,
            stage_epochs,
            use_model=space.config.sampler == "tpe",
        )
        self._study, self.notes = open_study(storage, space, self._pruner)
        self._study_id = storage.get_study_id_from_name(space.study_name)
        self.active_groups: dict[JobGroup, _TrialRun] = {}
        self.excused_job_ids: set[JobId] = set()
        """The jobs whose failure only made a trial infeasible."""
        self._has_failed = False
        self._is_exhausted = False

    @property
    def trials(self) -> list[FrozenTrial]:
        """The study's trials, without those beyond a budget that was lowered."""
        return self._study.get_trials(deepcopy=False)[: self.space.trial_count]

    @property
    def best_trial(self) -> FrozenTrial | None:
        """The complete trial with the highest value."""
        return next(iter(get_top_trials(self.trials)), None)

    @property
    def unfinished_count(self) -> int:
        """The number of trials that are running or are still to be suggested."""
        trials = self.trials
        running_count = sum(trial.state == TrialState.RUNNING for trial in trials)
        if self._is_exhausted:
            return running_count
        return running_count + self.space.trial_count - len(trials)

    @property
    def can_start_trial(self) -> bool:
        """Whether an unfinished trial is not active yet, and no failure has stopped the search."""
        return not self._has_failed and self.unfinished_count > len(self.active_groups)

    def build_lineages(self, trial: FrozenTrial) -> list[list[Stage]]:
        """Return the trial's stages at each tuning seed."""
        values = trial.user_attrs["changes"]
        return [self.space.build_stages(values, seed) for seed in self.space.config.tuning_seeds]

    def read_mean_terms(self, trial: FrozenTrial) -> Terms:
        """Return each term of a complete trial's objective, as its mean over the tuning seeds."""
        if "terms" in trial.user_attrs:
            return trial.user_attrs["terms"]
        seed_terms = self._read_seed_terms(trial)
        return {
            metric: fmean(terms[metric] for terms in seed_terms)
            for metric in self.space.objective
            if all(metric in terms for terms in seed_terms)
        }

    def start_trial(self) -> list[Action]:
        """Resume a trial that an earlier process left running, or else add a new one.

        Returns no action if the space is exhausted, or if the trial's values are invalid.
        """
        trial = self._find_interrupted_trial() or self._add_trial()
        if trial is None:
            self._is_exhausted = True
            return []
        try:
            # Values that are valid alone may not be together, such as two loss weights of 0.
            self.space.validate_values(trial.user_attrs["changes"])
        except InputError as error:
            self._finish_trial(trial.number, "infeasible", cause=str(error))
            return []
        return [self._submit_run(_TrialRun(trial.number, seed_index=0))]

    def handle_epoch(self, group: JobGroup, job: Job, result: EpochResult) -> list[Action]:
        """Report the epoch to the study, and cancel `group` if its trial is pruned."""
        space = self.space
        trial_number, seed_index = self.active_groups[group]
        stage_index = job.position - 1
        is_last_stage = stage_index == space.depth - 1
        if seed_index > 0 or stage_index < space.shared_stage_count:
            return []
        step = self._pruner.get_step(stage_index, result.epoch)
        if step in self.trials[trial_number].intermediate_values:  # repeated after a resume
            return []
        value = result.selection
        if is_last_stage:
            sources = locate_terms(space, self.trials[trial_number].user_attrs["changes"])
            terms = read_terms(sources, self._store, {job.stage.key: result.validation})
            if len(terms) < len(sources):  # a term is known only after an evaluation job
                return []
            value = compute_objective(space.objective, terms)
        trial = self._open_trial(trial_number)
        trial.report(value, step)

        # Trial 0 is the baseline for the others, so it always completes.
        if not space.config.prune or trial_number == 0 or (is_last_stage and result.is_last):
            return []
        if not trial.should_prune():
            return []
        del self.active_groups[group]
        self._finish_trial(trial_number, "pruned")
        return [CancelJobs(group)]

    def handle_group_end(self, group: JobGroup, failure: JobFailure | None) -> list[Action]:
        """Submit the trial's next seed, or else end the trial and return no action.

        Raises `InputError` if the objective is undefined in every trial.
        """
        trial_number, seed_index = self.active_groups.pop(group)
        if failure:
            self._handle_failure(trial_number, failure)
            return []
        # Seeds run in sequence, so that a trial that is pruned at the first costs nothing more.
        if seed_index + 1 < self.space.config.seeds:
            return [self._submit_run(_TrialRun(trial_number, seed_index + 1))]
        self._complete_trial(self.trials[trial_number])
        return []

    @property
    def _can_have_winner(self) -> bool:
        """Whether there may be a winner if one more trial is infeasible."""
        return self.best_trial is not None or self.unfinished_count > 1

    def _read_seed_terms(self, trial: FrozenTrial) -> list[Terms]:
        return [
            read_terms(locate_terms(self.space, trial.user_attrs["changes"], seed), self._store)
            for seed in self.space.config.tuning_seeds
        ]

    def _complete_trial(self, trial: FrozenTrial) -> None:
        weights = self.space.objective
        seed_terms = self._read_seed_terms(trial)
        undefined = [name for name in weights if any(name not in terms for terms in seed_terms)]
        if undefined:
            cause = f"{undefined[0]} is not finite on the validation split"
            if not self._can_have_winner:
                raise InputError(
                    f"search.objective: {cause}, and no trial of {self.space.arm} is complete."
                )
            self._finish_trial(trial.number, "infeasible", cause=cause)
            return
        mean_terms = {name: fmean(terms[name] for terms in seed_terms) for name in weights}
        self._open_trial(trial.number).set_user_attr("terms", mean_terms)
        value = fmean(compute_objective(weights, terms) for terms in seed_terms)
        self._finish_trial(trial.number, "complete", value=value)

    def _find_interrupted_trial(self) -> FrozenTrial | None:
        active_numbers = {run.trial_number for run in self.active_groups.values()}
        for trial in self.trials:
            if trial.state == TrialState.RUNNING and trial.number not in active_numbers:
                return trial
        return None

    def _add_trial(self) -> FrozenTrial | None:
        values = self._suggest_untried_values()
        if values is None:
            return None
        self._study.add_trial(create_running_trial(self.space, values))
        return self.trials[-1]

    def _suggest_untried_values(self) -> Params | None:
        history = self.trials
        if self.space.config.sampler == "grid":
            candidates = self.space.iterate_grid()
        else:
            # `ask` on the journal's study would write each parameter separately, so a kill could
            # leave a partial trial. `add_trial` writes a whole trial as one line.
            direction = self._study.direction
            candidates = draw_params(self._sampler, self.space.distributions, history, direction)
        tried_params = [trial.params for trial in history]
        return next((values for values in candidates if values not in tried_params), None)

    def _submit_run(self, run: _TrialRun) -> SubmitJobs:
        space, number = self.space, run.trial_number
        values = self.trials[number].user_attrs["changes"]
        seed = space.config.tuning_seeds[run.seed_index]
        stages = space.build_stages(values, seed)
        jobs: list[Job] = []
        # The objective needs only results, so a stage whose weights were evicted is not retrained.
        if read_valid_result(stages[-1], self._store) is None:
            jobs.append(TrainJob(stage=stages[-1], arm=space.arm, trial=number))
        sources = locate_terms(space, values, seed).values()
        for stage in stages:
            if scored := [s for s in sources if s.needs_evaluation and s.stage.key == stage.key]:
                job = EvaluateJob(
                    stage=stage,
                    arm=space.arm,
                    trial=number,
                    split_ids=tuple(sorted({source.split_id for source in scored})),
                    required_metrics=tuple(source.key for source in scored),
                )
                jobs.append(job)
        group = JobGroup(priority=_FIRST_TRIAL_PRIORITY + number)
        self.active_groups[group] = run
        return SubmitJobs(group, jobs)

    def _handle_failure(self, trial_number: int, failure: JobFailure) -> None:
        is_trial_specific = failure.job.position > self.space.shared_stage_count
        # If no trial is feasible, the last one stays running and its failure fails the sweep.
        if failure.kind in _INFEASIBLE_KINDS and is_trial_specific and self._can_have_winner:
            self.excused_job_ids.add(failure.job.id)
            self._finish_trial(trial_number, "infeasible", cause=failure.cause)
        else:
            self._has_failed = True

    def _finish_trial(
        self,
        number: int,
        outcome: Literal["complete", "pruned", "infeasible"],
        *,
        value: float | None = None,
        cause: str | None = None,
    ) -> None:
        trial = self._open_trial(number)
        if cause is not None:
            trial.set_user_attr("cause", cause)
        trial.set_user_attr("outcome", outcome)
        # An infeasible trial is PRUNED, as TPE ignores a FAIL and would sample near it again.
        state = TrialState.COMPLETE if outcome == "complete" else TrialState.PRUNED
        self._study.tell(trial, value, state)

    def _open_trial(self, number: int) -> Trial:
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)
        return Trial(self._study, trial_id)


def _compute_max_epochs(space: ArmSearchSpace) -> list[int]:
    """Return the largest epoch count that each stage can have in any trial."""
    max_values = {
        name: max(list_extremes(setting.distribution))
        for name, setting in space.settings.items()
        if setting.path.keys == ("epochs",)
    }
    stage_pairs = zip(space.build_stages({}), space.build_stages(max_values), strict=True)
    return [max(stage.train.epochs for stage in pair) for pair in stage_pairs]

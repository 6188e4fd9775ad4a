"""Each arm's Optuna study, in one journal file in the store.

A study's name has a digest of its space and objective, so a changed search opens a new study,
which imports the trials that are still valid. Each trial has these user attributes, which are a
file format:

    changes   The values that the trial overrides in the spec. Trial 0 has none.
    settings  The value of every searched setting, overridden or not.
    key       The key of the trial's last stage at the first tuning seed.
    goal      `ArmSearchSpace.objective_digest`.
    terms     A complete trial's value of each metric of the objective. Older journals lack it.
    outcome   "complete", "pruned" or "infeasible". It is written just before the final state.
    cause     The reason for which the trial is infeasible.
"""

from collections.abc import Mapping

import optuna
from optuna import Study
from optuna.pruners import BasePruner
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from ...trainables.store import CorruptFileError, Store
from .distributions import Params, contains_value
from .optuna_logging import suppress_optuna_logs
from .space import ArmSearchSpace


def open_journal(store: Store) -> JournalStorage:
    """Open or create the journal. Raises `CorruptFileError` if it cannot be replayed.

    The caller holds the store's lock, so a lock file or a partial last line is from a killed
    process, and is removed.
    """
    path = store.journal_path
    store.journal_lock_path.unlink(missing_ok=True)
    if path.exists():
        with path.open("rb+") as journal:
            journal.truncate(journal.read().rfind(b"\n") + 1)
    try:
        return JournalStorage(JournalFileBackend(str(path)))
    except (ValueError, KeyError) as error:
        remedy = "Move it away to search again; finished stages are not trained again."
        raise CorruptFileError(path, remedy) from error


def open_study(
    storage: JournalStorage, space: ArmSearchSpace, pruner: BasePruner
) -> tuple[Study, list[str]]:
    """Return the arm's study, whose trial 0 has the spec's own values, and notes for the user."""
    studies = {
        name: optuna.load_study(study_name=name, storage=storage)
        for name in optuna.get_all_study_names(storage)
    }
    existing_study = studies.pop(space.study_name, None)
    if existing_study is not None:
        if "arm" in existing_study.user_attrs:
            existing_study.pruner = pruner
            return existing_study, []
        optuna.delete_study(study_name=space.study_name, storage=storage)
    with suppress_optuna_logs():
        study = optuna.create_study(
            study_name=space.study_name, storage=storage, direction="maximize", pruner=pruner
        )
    notes = _initialize_trials(study, space, studies)
    # Written last, so that a study without it is known to be incomplete.
    study.set_user_attr("arm", space.arm)
    return study, notes


def create_running_trial(space: ArmSearchSpace, values: Params) -> FrozenTrial:
    """Return a trial with `values`, and with the spec's own value of every other setting.

    The spec's value may lie outside its distribution, and is then not one of the trial's `params`.
    """
    settings = {
        name: values[name] if name in values else space.get_spec_value(name)
        for name in space.distributions
    }
    params = {
        name: value
        for name, value in settings.items()
        if contains_value(space.distributions[name], value)
    }
    return create_trial(
        state=TrialState.RUNNING,
        params=params,
        distributions={name: space.distributions[name] for name in params},
        user_attrs={
            "changes": values,
            "settings": settings,
            "key": space.build_stages(values)[-1].key,
            "goal": space.objective_digest,
        },
    )


def _initialize_trials(
    study: Study, space: ArmSearchSpace, other_studies: Mapping[str, Study]
) -> list[str]:
    """Add trial 0 and the valid trials of the arm's earlier studies. Return notes for the user."""
    renamed_arm_studies = [
        other
        for name, other in other_studies.items()
        if name.endswith(space.study_digest) and other.user_attrs.get("arm") not in space.plan.arms
    ]
    same_arm_studies = [
        other for other in other_studies.values() if other.user_attrs.get("arm") == space.arm
    ]
    earlier_trials = [
        trial for other in (*renamed_arm_studies, *same_arm_studies) for trial in other.trials
    ]
    trials_by_key = {}
    for trial in earlier_trials:
        if converted_trial := _convert_trial(trial, space):
            trials_by_key[trial.user_attrs["key"]] = converted_trial
    imported_count = len(trials_by_key)

    spec_trial = create_running_trial(space, {})
    first_trial = trials_by_key.pop(spec_trial.user_attrs["key"], spec_trial)
    study.add_trials([first_trial, *trials_by_key.values()])

    if not same_arm_studies or not earlier_trials:
        return []
    earlier_count = len({trial.user_attrs["key"] for trial in earlier_trials})
    return [
        f"The search of {space.arm} has changed: {imported_count} of its {earlier_count} earlier "
        "trials still fit, and are kept."
    ]


def _convert_trial(trial: FrozenTrial, space: ArmSearchSpace) -> FrozenTrial | None:
    """Return a finished trial as a trial of `space`, if it has the same objective and stages."""
    if not trial.state.is_finished() or trial.user_attrs["goal"] != space.objective_digest:
        return None
    settings = trial.user_attrs["settings"]
    for values in ({}, {name: settings[name] for name in space.distributions if name in settings}):
        # A choice that is no longer in the space may name a file or a split that does not exist.
        if not all(contains_value(space.distributions[name], values[name]) for name in values):
            continue
        template = create_running_trial(space, values)
        # Only the spec's own values may lie outside the space.
        is_allowed = not values or len(template.params) == len(space.distributions)
        if is_allowed and template.user_attrs["key"] == trial.user_attrs["key"]:
            return create_trial(
                state=trial.state,
                value=trial.value,
                params=template.params,
                distributions=template.distributions,
                user_attrs=trial.user_attrs | template.user_attrs,
                intermediate_values=trial.intermediate_values,
            )
    return None

"""The search for readers without Optuna: `search.json`, `search.csv` and TensorBoard."""

import warnings
from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from ...data.common.atomic_io import write_json
from ...data.common.table_io import write_table
from ...trainables.store import Store
from ...trainables.store.records import ArmSearchRecord, SearchRecord, TrialRecord, TrialStage
from ...trainables.training.tensorboard import write_search_trial
from .arm_search import ArmSearch
from .objective_weights import get_metric
from .optuna_logging import suppress_optuna_logs

_MIN_TRIALS_FOR_IMPORTANCES = 4


def export_search(
    searches: Sequence[ArmSearch], store: Store, kept_arms: Sequence[str] | None
) -> None:
    """Write the state of every study. `kept_arms` is `None` until the search is finished."""
    previous_records = {}
    if previous_search := store.read_search():
        previous_records = {record["study"]: record for record in previous_search["arms"]}
    arm_records = [
        _build_arm_record(search, store, kept_arms, previous_records.get(search.space.study_name))
        for search in searches
    ]
    space = searches[0].space
    config = space.config
    search_record = SearchRecord(
        objective=dict(space.objective),
        minimized_metrics=[
            metric
            for metric, weight in space.objective.items()
            if weight < 0 or (weight == 0 and not get_metric(metric, space.plan).higher_is_better)
        ],
        sampler=config.sampler,
        seeds=config.seeds,
        arms=arm_records,
    )
    write_json(store.search_path, search_record)
    rows = (
        [record["arm"], trial["trial"], trial["state"], trial["value"]]
        + [trial["settings"].get(name) for name in config.space]
        + [trial.get("terms", {}).get(metric) for metric in space.objective]
        for record in arm_records
        for trial in record["trials"]
    )
    header = ["arm", "trial", "state", "value", *config.space, *space.objective]
    write_table(store.search_table_path, header, rows)


def _build_arm_record(
    search: ArmSearch,
    store: Store,
    kept_arms: Sequence[str] | None,
    previous_record: ArmSearchRecord | None,
) -> ArmSearchRecord:
    space = search.space
    trials = _export_trials(search, store, previous_record["trials"] if previous_record else [])
    was_finished = previous_record is not None and previous_record["kept"] is not None
    if previous_record and was_finished and previous_record["trials"] == trials:
        importances = previous_record["importances"]  # computing them takes seconds
    elif kept_arms is None:
        importances = {}
    else:
        importances = _compute_importances(search)
    epochs_by_directory = {
        stage["folder"]: stage["epochs"] for trial in trials for stage in trial["stages"]
    }
    omitted_stages = space.plan.arms[space.arm][space.depth :]
    omitted_epochs = space.config.seeds * sum(stage.train.epochs for stage in omitted_stages)
    best_trial = search.best_trial
    return ArmSearchRecord(
        arm=space.arm,
        study=space.study_name,
        planned=space.trial_count,
        space={
            name: {
                "log": getattr(distribution, "log", False),
                "choices": getattr(distribution, "choices", None),
            }
            for name, distribution in space.distributions.items()
        },
        trials=trials,
        best=best_trial.number if best_trial else None,
        kept=None if kept_arms is None else space.arm in kept_arms,
        importances=importances,
        epochs_trained=sum(epochs_by_directory.values()),
        epochs_whole=sum(trial["epochs_planned"] + omitted_epochs for trial in trials),
        deferred_metrics=space.deferred_metrics,
    )


def _export_trials(
    search: ArmSearch, store: Store, previous_records: Sequence[TrialRecord]
) -> list[TrialRecord]:
    """Return each trial's record, and write newly finished trials to TensorBoard."""
    previous_by_number = {record["trial"]: record for record in previous_records}
    records = []
    for trial in search.trials:
        record = previous_by_number.get(trial.number)
        if record is None or not _is_final_record(record, trial):
            record = _build_trial_record(search, trial, store)
            if trial.state.is_finished():
                write_search_trial(store, search.space.arm, search.space.study_digest, record)
        if trial.state == TrialState.COMPLETE and "terms" not in record:
            record["terms"] = search.read_mean_terms(trial)
        records.append(record)
    return records


def _is_final_record(record: TrialRecord, trial: FrozenTrial) -> bool:
    # After the journal was truncated, the record's number may belong to another trial.
    has_same_settings = record["settings"] == trial.user_attrs["settings"]
    return has_same_settings and record["state"] == trial.user_attrs.get("outcome")


def _build_trial_record(search: ArmSearch, trial: FrozenTrial, store: Store) -> TrialRecord:
    stages = [stage for lineage in search.build_lineages(trial) for stage in lineage]
    return TrialRecord(
        trial=trial.number,
        state=trial.user_attrs["outcome"] if trial.state.is_finished() else "running",
        value=trial.value if trial.state == TrialState.COMPLETE else None,
        settings=trial.user_attrs["settings"],
        stages=[
            TrialStage(
                name=stage.name,
                folder=stage.directory_name,
                seed=stage.seed,
                position=len(stage.lineage),
                epochs=len(store.get_stage_files(stage.directory_name).read_history()),
            )
            for stage in stages
        ],
        epochs_planned=sum(stage.train.epochs for stage in stages),
        inactive_settings=search.space.list_inactive_settings(trial.user_attrs["changes"]),
    )


def _compute_importances(search: ArmSearch) -> dict[str, float]:
    """Return each setting's fANOVA importance, or `{}` if the trials cannot determine it."""
    setting_count = len(search.space.distributions)
    trials = [
        trial
        for trial in search.trials
        if trial.state == TrialState.COMPLETE and len(trial.params) == setting_count
    ]
    has_variance = len({trial.value for trial in trials}) > 1
    if setting_count < 2 or len(trials) < _MIN_TRIALS_FOR_IMPORTANCES or not has_variance:
        return {}
    with suppress_optuna_logs(), warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(direction="maximize")
        study.add_trials(trials)
        # Optuna's default evaluator uses only the top 10% of trials, which is often one trial.
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=32, seed=0)
        importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(importance) for name, importance in importances.items()}

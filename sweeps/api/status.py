"""`status`: the state of every stage, from the store alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from ...analysis.results import Results
from ...trainables.store import StageFiles, Store, open_existing_store
from ...trainables.store.lock import read_running_stages
from ...trainables.store.manifest import RunRecord, StageRecord, read_manifest
from ...trainables.store.records import ArmSearchRecord

STATES = ("done", "running", "failed", "blocked", "waiting")


@dataclass(frozen=True)
class StageState:
    """One stage, with the arms that share it."""

    directory_name: str
    stage: str
    seed: int
    position: int
    """The stage's position in the arm's order, counted from 1."""
    arms: list[str]
    state: str
    """One of `STATES`."""
    detail: str = ""


@dataclass(frozen=True)
class Status:
    """The result of `status`."""

    stages: list[StageState]
    trials: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each searched arm, the number of trials in each state, and the `planned` number."""
    results: Results | None = field(default=None, repr=False, compare=False)
    """The store's scores and verdicts, which are read on first use."""

    @property
    def counts(self) -> dict[str, int]:
        """The number of stages in each state."""
        counts = Counter(stage.state for stage in self.stages)
        return {state: counts[state] for state in STATES}


def status(out: str | Path) -> Status:
    """Return the state of each stage in the store `out`. Raises `InputError` if it has no sweep."""
    store = open_existing_store(out)
    manifest = read_manifest(store)
    search = store.read_search() if manifest.plan.get("search") else None
    searched_arms = search["arms"] if search else []
    runs: list[RunRecord] = []
    trial_counts = {}
    for arm in searched_arms:
        runs += _iter_trial_runs(arm)
        state_counts = Counter(trial["state"] for trial in arm["trials"])
        trial_counts[arm["arm"]] = dict(state_counts, planned=arm["planned"])
    stages = list_stage_states([*runs, *manifest.runs], store)
    return Status(stages, trial_counts, Results(store, manifest))


def list_stage_states(runs: Sequence[RunRecord], store: Store | None) -> list[StageState]:
    """Return the state of each distinct stage of `runs`. Without a store, all are waiting."""
    running_names = read_running_stages(store) if store and store.manifest_path.exists() else []
    cached_store = store and store.create_cached_view()
    stages: dict[str, StageState] = {}
    for run in runs:
        is_blocked = False
        done_count = len(cached_store.read_lineage(run.directory_names)) if cached_store else 0
        for position, record in enumerate(run.stages, 1):
            name = record.directory_name
            if name not in stages:
                state, detail = "waiting", ""
                if store:
                    state, detail = _read_state(
                        store.get_stage_files(name),
                        is_trial=run.seed < 0,
                        has_valid_result=position <= done_count,
                        is_running=name in running_names,
                        is_blocked=is_blocked,
                    )
                stages[name] = StageState(name, record.name, run.seed, position, [], state, detail)
            if run.arm not in stages[name].arms:
                stages[name].arms.append(run.arm)
            is_blocked = stages[name].state in ("failed", "blocked")
    return list(stages.values())


def _iter_trial_runs(arm: ArmSearchRecord) -> Iterator[RunRecord]:
    """Yield a run for each tuning seed of each running or complete trial."""
    for trial in arm["trials"]:
        if trial["state"] not in ("running", "complete"):
            continue
        for seed, stages in groupby(trial["stages"], key=lambda stage: stage["seed"]):
            records = [StageRecord(stage["name"], stage["folder"], {}, {}) for stage in stages]
            yield RunRecord(arm["arm"], seed, records)


def _read_state(
    files: StageFiles, *, is_trial: bool, has_valid_result: bool, is_running: bool, is_blocked: bool
) -> tuple[str, str]:
    """Return the stage's state and its detail."""
    if failure := files.read_failure():
        return "failed", failure.cause
    # A finished trial keeps its value even if an ancestor's weights are replaced later.
    is_done = files.result_path.exists() if is_trial else has_valid_result
    if is_running:
        if not files.result_path.exists():
            return "running", f"epoch {len(files.read_history()) + 1}"
        if is_done and files.weights_path.exists():
            return "done", ""
        return "running", "again"
    if is_done:
        # A search deletes the weights of its trials.
        if is_trial or files.weights_path.exists():
            return "done", ""
        return "done", "its weights are missing, so `run` trains it again"
    if is_blocked:
        return "blocked", "an earlier stage failed"
    return "waiting", ""

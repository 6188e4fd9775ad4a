"""`plan`: what `run` would do, without training or writing anything."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...analysis.statistics.family import Hypothesis
from ...analysis.statistics.power import compute_min_seeds
from ...trainables.store import open_store
from ..detectable_differences import DetectableDifference, list_detectable_differences
from ..disk import estimate_required_bytes
from ..preflight import find_pending_work, load_sweep
from ..probe_result import ProbeResult
from ..spec.loader import Changes, SpecLike
from ..sweep_plan import SweepPlan
from .status import Status, list_stage_states

if TYPE_CHECKING:
    from ..search.space import ArmSearchSpace


@dataclass(frozen=True)
class Plan:
    """The result of `plan`."""

    sweep: SweepPlan
    status: Status
    pending_stages: set[str]
    """The directory names of the stages to train, including done ones with missing weights."""
    unshared_stage_count: int
    """The number of stages if runs did not share their common prefixes."""
    hypotheses: list[Hypothesis]
    min_seed_count: int
    """The minimum number of seeds, and of folds, with which a Wilcoxon test can be significant."""
    notes: list[str]
    searches: "list[ArmSearchSpace]"
    """The unfinished searches. With any, `status` is for the spec's own, untuned values."""
    disk_bytes: int
    """The estimated growth of the store."""
    probe: ProbeResult | None
    detectable_differences: list[DetectableDifference]
    """For each planned metric, the size of difference that the population test can show."""


def plan(
    spec: SpecLike,
    out: str | Path | None = None,
    changes: Changes = (),
    *,
    probe: bool = False,
    trust_code: bool = False,
) -> Plan:
    """Return what `run` would do with the same arguments. Without `out`, no stage is done.

    `probe` also times a few training steps on this machine. Raises `InputError` for every
    problem that can be detected before training.
    """
    store = open_store(out) if out else None
    work = find_pending_work(*load_sweep(spec, store, changes, trust_code))
    sweep = work.plan
    runs = [sweep.build_run_record(arm, seed) for arm in sweep.arms for seed in work.seeds]
    status = Status(list_stage_states(runs, store))
    probe_result = None
    if probe:
        from ..probe import probe_sweep  # imports torch

        probe_result = probe_sweep(work)
    search_notes = [note for space in work.searches for note in space.notes]
    return Plan(
        sweep=sweep,
        status=status,
        pending_stages=work.directory_names,
        unshared_stage_count=sum(len(run.stages) for run in runs),
        hypotheses=sweep.hypotheses,
        min_seed_count=compute_min_seeds(
            sweep.family_size, sweep.compare.alpha, sweep.compare.side
        ),
        notes=[*search_notes, *sweep.notes],
        searches=list(work.searches),
        disk_bytes=estimate_required_bytes(work),
        probe=probe_result,
        detectable_differences=list_detectable_differences(sweep),
    )

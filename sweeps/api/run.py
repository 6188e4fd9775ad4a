"""`run`: train whatever the store lacks, then write the results."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...analysis import report
from ...analysis.results import Results
from ...analysis.terminal import create_console, print_notes
from ...data.common.atomic_io import translate_write_errors
from ...trainables.stage import Stage
from ...trainables.store import Store, open_store
from ...trainables.store.lock import acquire_lock
from ...trainables.store.opening import initialize_store
from ...trainables.store.repair import repair_store
from ...trainables.store.subgroups import write_subgroups
from ..disk import validate_free_space
from ..execution.executor import execute_jobs
from ..history import supersede_sweep
from ..preflight import PendingWork, find_pending_work, load_sweep
from ..progress import ProgressDisplay
from ..scheduling.controller import JobFailure
from ..scheduling.dispatcher import JobDispatcher
from ..scheduling.sweep_controller import SweepController
from ..spec.loader import Changes, SpecLike
from ..subgroups import build_subgroup_record
from ..sweep_plan import SweepPlan
from ..workload import select_trials_per_gpu

if TYPE_CHECKING:
    from ...trainables.store.tensors import Tensors
    from ..search.space import ArmSearchSpace


@dataclass(frozen=True)
class Outcome:
    results: Results
    failures: list[JobFailure]
    report: Path


def run(
    spec: SpecLike,
    out: str | Path,
    changes: Changes = (),
    *,
    address: str | None = None,
    quiet: bool = False,
    trust_code: bool = False,
) -> Outcome:
    """Run or resume the sweep `spec`, with `changes` applied, in the store `out`.

    `address` is a Ray cluster to join. Failed stages are returned in the outcome. Raises
    `InputError` for bad input, and `DiskFullError` if the store's disk fills up.
    """
    store = open_store(out)
    plan, searches = load_sweep(spec, store, changes, trust_code)
    with prepare_sweep(plan, searches, store, quiet) as sweep:
        if sweep.has_work:
            _run_jobs(sweep, plan, searches, store, address, quiet)
        results = Results.read(store.root)
        report_path = report.write_report(results, only_if_stale=True)
        return Outcome(results, sweep.failures, report_path)


@contextmanager
def prepare_sweep(
    plan: SweepPlan, searches: Sequence["ArmSearchSpace"], store: Store, quiet: bool = False
) -> Iterator[SweepController]:
    """Lock the store, run every check that needs no Ray, and write the plan.

    An `InputError` leaves a new store unwritten, and an existing one with its sweep unchanged.
    """
    with translate_write_errors(store.root), ExitStack() as stack:
        notes = []
        is_new = not store.marker_path.exists()
        if not is_new:
            stack.enter_context(acquire_lock(store))
            notes += repair_store(store)
        work = find_pending_work(plan, searches)
        if work.jobs or work.searches:
            plan.build_caches()
            validate_free_space(work, store)
        pretrained_weights = _fetch_missing_weights(work, store)
        if is_new:
            stack.enter_context(acquire_lock(store))
        initialize_store(store)
        _pin_model_imports(plan, store)
        _store_weights(pretrained_weights, store)
        del pretrained_weights  # or this frame would hold them for the whole sweep
        sweep = SweepController(plan, searches, store)
        if sweep.has_work:
            plan.build_caches()
        notes += supersede_sweep(store, plan.resolved_spec, sweep.build_manifest())
        if not quiet:
            print_notes([*notes, *sweep.notes], create_console(stderr=True))
        sweep.write_sweep_files()
        write_subgroups(store, build_subgroup_record(plan))
        yield sweep


def _run_jobs(
    sweep: SweepController,
    plan: SweepPlan,
    searches: Sequence["ArmSearchSpace"],
    store: Store,
    address: str | None,
    quiet: bool,
) -> None:
    from ...trainables.training.tensorboard import write_hparams_config

    write_hparams_config(store, plan.spec.search.space if plan.spec.search else (), plan.task_table)
    try:
        with ProgressDisplay(sweep, quiet) as progress:
            execute_jobs(
                JobDispatcher(sweep, store, progress),
                store=store,
                splits=plan.splits,
                caches=plan.caches,
                resources=plan.spec.resources,
                max_parallel_stages=plan.max_parallel_stages,
                select_trials_per_gpu=lambda node: select_trials_per_gpu(
                    find_pending_work(plan, searches), node
                ),
                address=address,
            )
    finally:
        sweep.write_sweep_files()


def _fetch_missing_weights(work: PendingWork, store: Store) -> list[tuple[Stage, "Tensors"]]:
    """Return the pretrained weights that the pending stages need and the store lacks."""
    stages = [job.stage for job in work.jobs]
    stages += [stage for space in work.searches for stage in space.list_extreme_stages()]
    missing = {
        stage.backbone_digest: stage
        for stage in stages
        if stage.model.has_weights and not store.get_pretrained_path(stage.backbone_digest).exists()
    }
    if not missing:
        return []
    from ...trainables.model_builder import fetch_pretrained_weights

    return [(stage, fetch_pretrained_weights(stage)) for stage in missing.values()]


def _store_weights(pretrained_weights: Sequence[tuple[Stage, "Tensors"]], store: Store) -> None:
    if not pretrained_weights:
        return  # avoids importing torch
    from ...trainables.model_builder import store_pretrained_weights

    for stage, weights in pretrained_weights:
        store_pretrained_weights(stage, store, weights)


def _pin_model_imports(plan: SweepPlan, store: Store) -> None:
    for arm in plan.arms:
        stage = plan.get_stages(arm, 0)[0]
        if stage.model_imports:
            store.pin_imports(stage.model_files["module"], stage.model_imports)

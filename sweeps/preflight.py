"""The validation and the search for pending work that `plan`, `run` and `submit` share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from ..analysis.metric_info import describe_sweep_metric, validate_margins
from ..data.common.errors import InputError
from ..trainables.jobs import TrainJob
from ..trainables.store import Store
from ..trainables.store.manifest import get_metric_prefix
from .effects import validate_effects
from .folds import prefix_fold_errors
from .metric_validation import validate_metric_defined
from .model_validation import validate_model
from .scheduling.seed_controller import find_counted_seeds
from .spec.loader import Changes, SpecLike, is_stored_spec, load_spec, parse_changes
from .sweep_plan import SweepPlan
from .trust import list_modules, record_trust, require_trust

if TYPE_CHECKING:
    from .search.space import ArmSearchSpace


@dataclass(frozen=True)
class PendingWork:
    """What a sweep still has to train."""

    plan: SweepPlan
    """The plan that is compared: after a finished search, that of its winners."""
    seeds: Sequence[int]
    """The planned seeds, without those after the stopping rule's decision."""
    searches: Sequence["ArmSearchSpace"]
    """Empty unless a search is unfinished."""
    jobs: Sequence[TrainJob]
    """The comparison's pending jobs. During a search, they have the spec's own values."""

    @property
    def directory_names(self) -> set[str]:
        """The directory names of the stages of `jobs`."""
        return {job.stage.directory_name for job in self.jobs}


def load_sweep(
    spec: SpecLike, store: Store | None, changes: Changes, trust_code: bool
) -> tuple[SweepPlan, list["ArmSearchSpace"]]:
    """Return the plan and its arms' search spaces. Raises `InputError` if either is invalid."""
    changes = parse_changes(changes)
    loaded_spec = load_spec(spec, changes)
    for module in list_modules(loaded_spec):
        if is_stored_spec(spec):
            require_trust(module, trust_code)
        record_trust(module)
    plan = SweepPlan(loaded_spec, store)
    if store:
        _validate_store_location(plan, store)
    validate_effects(plan, spec, changes)
    _validate_comparison(plan)
    if not loaded_spec.search:
        return plan, []
    from .search.space_builder import build_search_spaces  # imports Optuna

    return plan, build_search_spaces(plan)


def find_pending_work(plan: SweepPlan, searches: Sequence["ArmSearchSpace"]) -> PendingWork:
    """Compare `plan` with its store. Raises `InputError` if a pending stage cannot train."""
    store = plan.store and plan.store.create_cached_view()
    seeds = plan.seeds
    if store and searches:
        from .search.winners import freeze_winners, read_winners

        if winners := read_winners(searches, store):
            plan = SweepPlan(freeze_winners(winners), plan.store, base=plan)
            searches = ()
    if store and plan.min_seeds and not searches:
        seeds = find_counted_seeds(plan, store)
    jobs = _list_pending_jobs(plan, seeds, searches, store)
    searched_stages = [stage for space in searches for stage in space.list_extreme_stages()]
    for stage in (*(job.stage for job in jobs), *searched_stages):
        validate_model(stage, plan)
    return PendingWork(plan, seeds, searches, jobs)


def _list_pending_jobs(
    plan: SweepPlan, seeds: Sequence[int], searches: Sequence["ArmSearchSpace"], store: Store | None
) -> list[TrainJob]:
    shared_counts = {
        space.arm: space.shared_stage_count for space in searches if space.distributions
    }
    jobs = {}
    for arm, seed in product(plan.arms, seeds):
        for job in plan.list_training_jobs(arm, seed):
            # A searched stage will train with its winner's values, whatever the store has now.
            is_searched = job.position > shared_counts.get(arm, math.inf)
            if is_searched or store is None or not job.is_done(store):
                jobs[job.id] = job
    return list(jobs.values())


def _validate_comparison(plan: SweepPlan) -> None:
    settings = plan.compare
    tasks = {prefix: source.task for prefix, source in plan.metric_sources.items()}
    metric_info = {name: describe_sweep_metric(name, tasks) for name in settings.metrics}
    validate_margins(settings, metric_info)
    for seed, arm in product(plan.seeds[: plan.fold_count or 1], plan.arms):
        run = plan.build_run_record(arm, seed)
        for metric in settings.metrics:
            if score := run.find_score(metric, settings.compared_split):
                task, split = tasks[get_metric_prefix(metric)], plan.splits[score.split_id]
                with prefix_fold_errors(run.fold):
                    validate_metric_defined(metric, task, split, "compare.metrics")
    for metric, *arms in plan.hypotheses:
        backbones = sorted({plan.arms[arm][0].model.backbone for arm in arms})
        if metric_info[metric].is_scale_dependent and len(backbones) > 1:
            raise InputError(
                f"compare.metrics: {metric} grows with the scale of a backbone's features, so it "
                f"cannot compare {backbones[0]} with {backbones[1]}."
            )


def _validate_store_location(plan: SweepPlan, store: Store) -> None:
    """The readers skip a directory with a store's marker, so the data would become unreadable."""
    configs = [plan.spec.data, *plan.spec.data.external.values()]
    configs += [stage.data for stages in plan.arms.values() for stage in stages if stage.data]
    for config in configs:
        data_directory = config.path if config.path.is_dir() else config.path.parent
        if store.root == data_directory:
            raise InputError(
                f"--out {store.root} is the data's own directory. Choose a new directory."
            )

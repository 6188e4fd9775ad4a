"""A spec joined with its data: the stages of every run, and the comparison planned for them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from ..analysis.config import CompareSettings
from ..analysis.hypotheses import plan_hypotheses
from ..analysis.statistics.comparisons import describe_seed_shortage
from ..analysis.statistics.family import Hypothesis
from ..analysis.statistics.power import compute_min_seeds
from ..data.cache import ImageCache
from ..data.collection import DatasetCollection
from ..data.dataset_split import DatasetSplit
from ..trainables.jobs import EvaluateJob, Job, TrainJob
from ..trainables.metric_names import split_final_suffix
from ..trainables.model_profile import ModelProfile
from ..trainables.plugins.references import Plugins, get_part_name
from ..trainables.stage import Stage
from ..trainables.store import Store
from ..trainables.store.manifest import ArmDataRecord, RunRecord, StageRecord
from ..trainables.tasks import Task
from .comparison_settings import resolve_compare_settings
from .earlier_tasks import OrderEntry
from .folds import (
    describe_unused_folds,
    find_seed_fold,
    mark_tuned,
    prefix_fold_errors,
    validate_seed_range,
)
from .metric_validation import MetricSource
from .plan_cache import PlanCache
from .spec.name_validation import validate_final_selection, validate_losses, validate_names
from .spec.schema import ResolvedStage, SeedRange, Spec
from .spec.validation import validate_stage
from .stage_builder import StageBuilder
from .subgroup_columns import ColumnLevels, define_levels

_SPARE_SEED_COUNT = 2
"""Added to the minimum by default, so that one discordant seed leaves a verdict possible."""
_PARALLEL_TRIALS_PER_ARM = 4


@dataclass(frozen=True, eq=False)
class SweepPlan:
    """The runs and the comparison that a spec and its data determine. Nothing is written.

    Construction loads the data, and raises `InputError` if the spec does not fit it.
    """

    spec: Spec
    store: Store | None = None
    base: "SweepPlan | None" = field(default=None, repr=False)
    """A plan on the same data, whose loaded data sets, digests and profiles are reused."""
    is_isolated: bool = False
    """It has its own plug-ins and `splits`. Otherwise it has those of `base`, as winners do."""
    compare: CompareSettings = field(init=False)
    """The spec's `compare` section, with its default metrics and split filled in."""
    subgroup_levels: Sequence[ColumnLevels] = field(init=False, repr=False)
    """The subgroups of each column in `compare.subgroups`."""
    _stages_by_run: dict[tuple[str, int], tuple[Stage, ...]] = field(
        init=False, default_factory=dict, repr=False
    )

    def __post_init__(self) -> None:
        # The spec of a search's winners may name parts that only other trials or arms had.
        validates_names = self.base is None or self.is_isolated
        if validates_names:
            validate_names(self.spec, self.task_table)
        if self.fold_count:
            validate_seed_range(self.spec.seeds, self.fold_count)
        for fold in range(self.fold_count or 1):
            with prefix_fold_errors(fold):
                for arm in self.arms:
                    self.validate_stages(self._resolve_arm(arm, fold))
        if validates_names:
            validate_final_selection(self.spec, self.metric_sources)
        runs = self._fold_runs
        compare = resolve_compare_settings(self.spec.compare, self.metric_sources, runs)
        object.__setattr__(self, "compare", compare)
        levels = define_levels(compare.subgroups or (), self.collection)
        object.__setattr__(self, "subgroup_levels", levels)

    @cached_property
    def arms(self) -> Mapping[str, Sequence[ResolvedStage]]:
        """The resolved stages of each arm, in its order."""
        return {name: tuple(self.spec.resolve_arm(arm)) for name, arm in self.spec.arms.items()}

    @property
    def collection(self) -> DatasetCollection:
        """The loaded data sets and their splits."""
        return self._cache.collection

    @property
    def fold_count(self) -> int | None:
        """The number of cross-validation folds, or `None` for one split."""
        return self.collection.fold_count

    @cached_property
    def fold_stages(self) -> dict[tuple[str, int | None], list[Stage]]:
        """Each arm's stages on each fold at seed 0, for what does not depend on the seeds."""
        folds = range(self.fold_count) if self.fold_count else [None]
        return {
            (arm, fold): self.build_stages(self._resolve_arm(arm, fold), 0)
            for fold in folds
            for arm in self.arms
        }

    @property
    def splits(self) -> Mapping[str, DatasetSplit]:
        """Every split that some job needs, by its ID."""
        return self._cache.splits

    @property
    def caches(self) -> list[ImageCache]:
        """The image caches of `splits`."""
        return list({id(split.cache): split.cache for split in self.splits.values()}.values())

    @property
    def plugins(self) -> Plugins:
        return self._cache.plugins

    @property
    def task_table(self) -> Mapping[str, Task]:
        """The built-in tasks and the spec's plug-ins, by name."""
        return self._cache.task_table

    @cached_property
    def metric_sources(self) -> Mapping[str, MetricSource]:
        """The task and the targets behind each metric prefix."""
        return {
            prefix: MetricSource(task, stage.data.target_schema)
            for arm, resolved_stages in self.arms.items()
            for resolved, stage in zip(resolved_stages, self.get_stages(arm, 0), strict=True)
            for prefix, task in OrderEntry(resolved, stage).metric_tasks.items()
        }

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """The planned tests, each of one metric and one pair of arms."""
        hypotheses, _ = plan_hypotheses(self._arm_runs, self.compare)
        return hypotheses

    @property
    def family_size(self) -> int:
        """The number of hypotheses or, with `search.keep_arms`, its maximum after the search."""
        keep_count = self.spec.search.keep_arms if self.spec.search else None
        if not keep_count:
            return len(self.hypotheses)
        pair_count = keep_count - 1 if self.compare.baseline else math.comb(keep_count, 2)
        return min(len(self.hypotheses), pair_count * len(self.compare.metrics))

    @cached_property
    def seeds(self) -> tuple[int, ...]:
        """All seeds that may be trained, in their planned order."""
        seeds = self.spec.seeds
        if seeds is None:
            if self.fold_count:
                return tuple(range(self.fold_count))
            minimum = compute_min_seeds(self.family_size, self.compare.alpha, self.compare.side)
            return tuple(range(minimum + _SPARE_SEED_COUNT))
        if isinstance(seeds, SeedRange):
            return tuple(range(seeds.max))
        return tuple(range(seeds)) if isinstance(seeds, int) else seeds

    @property
    def min_seeds(self) -> int | None:
        """The number of seeds before the first sequential test, or `None` for a fixed number."""
        return self.spec.seeds.min if isinstance(self.spec.seeds, SeedRange) else None

    @property
    def max_parallel_stages(self) -> int:
        """An estimate of how many stages can train concurrently."""
        trial_count = _PARALLEL_TRIALS_PER_ARM if self.spec.search else 0
        return len(self.arms) * max(len(self.seeds), trial_count)

    @property
    def notes(self) -> list[str]:
        """Warnings about the data and the comparison, to show before training."""
        _, hypothesis_notes = plan_hypotheses(self._arm_runs, self.compare)
        seed_notes = describe_seed_shortage(
            len(self.seeds), self.family_size, self.compare, self.fold_count
        )
        seed_notes += describe_unused_folds(self.seeds, self.fold_count or 0)
        return [*self.collection.notes, *hypothesis_notes, *seed_notes]

    @property
    def resolved_spec(self) -> Spec:
        """The spec with the defaults of `seeds`, `compare` and `data.split.tuned` filled in."""
        values = {"seeds": self.spec.seeds or len(self.seeds), "compare": self.compare}
        if self.spec.search and self.collection.tests_on_folds:
            values["data"] = mark_tuned(self.spec.data)
        return self.spec.model_copy(update=values)

    def get_fold(self, seed: int) -> int | None:
        """Return the fold that `seed` trains and tests on, or `None` without folds."""
        return find_seed_fold(self.spec.seeds, seed, self.fold_count) if self.fold_count else None

    def get_largest_collection(self, fold: int = 0) -> DatasetCollection:
        """Return the data at the arms' largest `train_fraction`, which contains the others."""
        first_stages = (self._resolve_arm(arm, fold)[0] for arm in self.arms)
        return self._cache.get_variant(max(first_stages, key=lambda each: each.train_fraction or 1))

    def get_dataset_name(self, stage: ResolvedStage) -> str:
        """Return the name in `collection` of the data set that `stage` trains on."""
        return self._cache.get_dataset_name(stage)

    def validate_stages(self, resolved_stages: Sequence[ResolvedStage]) -> None:
        """Raise `InputError` if a stage of this order cannot train on its data."""
        for resolved in resolved_stages:
            validate_losses(f"The {resolved.name} stage's loss", resolved.train, self.task_table)
        stages = self.build_stages(resolved_stages, 0)
        for resolved, stage in zip(resolved_stages, stages, strict=True):
            dataset = self.collection.datasets[self._cache.get_dataset_name(resolved)]
            validate_stage(resolved.name, stage, dataset, self.splits)
            if not isinstance(resolved.train.augment, str):
                self._cache.validate_augmentation(resolved, resolved.train.augment)

    def build_stages(self, resolved_stages: Sequence[ResolvedStage], seed: int) -> list[Stage]:
        """Return the stages of any order at `seed`, each with the previous one as its parent."""
        return self._builder.build_stages(resolved_stages, seed)

    def get_stages(self, arm: str, seed: int) -> Sequence[Stage]:
        """Return the stages of one run."""
        if (arm, seed) not in self._stages_by_run:
            resolved_stages = self._resolve_arm(arm, self.get_fold(seed))
            self._stages_by_run[arm, seed] = tuple(self.build_stages(resolved_stages, seed))
        return self._stages_by_run[arm, seed]

    def get_scored_split_ids(self, stage: ResolvedStage, task: Task) -> dict[str, str]:
        """Return the ID of each held-out split that has annotations for `task`, by split name."""
        return self._cache.get_scored_split_ids(stage, task)

    def list_metric_digests(self, metrics: Iterable[str]) -> list[str]:
        """Return the sorted code digests of the plug-ins among `metrics`, which are full names."""
        digests = []
        for metric in metrics:
            prefix, name, *_ = split_final_suffix(metric)[0].split(".")
            references = self.plugins.metrics.get(self.metric_sources[prefix].task.name, ())
            digests += [self.plugins.digests[r] for r in references if get_part_name(r) == name]
        return sorted(digests)

    def build_caches(self) -> None:
        """Build the missing image caches. Raises `InputError` if an image cannot be decoded."""
        for cache in self.caches:
            cache.load_images()

    def get_profile(self, stage: Stage) -> ModelProfile:
        """Return the profile of the stage's model. Raises `InputError` if it cannot be built."""
        return self._cache.get_profile(stage)

    def list_training_jobs(self, arm: str, seed: int) -> list[TrainJob]:
        """Return a training job for each stage of one run, whether or not it is done."""
        return [
            TrainJob(stage=stage, arm=arm, snapshots=self._list_snapshot_epochs(stage))
            for stage in self.get_stages(arm, seed)
        ]

    def list_jobs(self, arm: str, seed: int) -> list[Job]:
        """Return the training jobs of one run, each followed by its evaluation job."""
        run = self.build_run_record(arm, seed)
        jobs: list[Job] = []
        for index, job in enumerate(self.list_training_jobs(arm, seed)):
            split_ids = tuple(run.list_scored_splits(index))
            jobs += [job, EvaluateJob(stage=job.stage, arm=arm, split_ids=split_ids)]
        return jobs

    def build_run_record(self, arm: str, seed: int) -> RunRecord:
        """Return the manifest's record of one run."""
        fold = self.get_fold(seed)
        records = self.build_stage_records(self._resolve_arm(arm, fold), self.get_stages(arm, seed))
        return RunRecord(arm, seed, records, fold)

    def build_stage_records(
        self, resolved_stages: Sequence[ResolvedStage], stages: Sequence[Stage]
    ) -> list[StageRecord]:
        """Return the manifest's records for the `stages` that `resolved_stages` were built to."""
        return list(map(self._builder.build_stage_record, map(OrderEntry, resolved_stages, stages)))

    def build_arm_data_record(self, arm: str) -> ArmDataRecord:
        """Return the manifest's record of the `data` settings of `arm`."""
        stages = self.fold_stages[arm, 0 if self.fold_count else None]
        return self._builder.build_arm_data_record(self.arms[arm], stages)

    @cached_property
    def _cache(self) -> PlanCache:
        if self.base:
            return self.base._cache.fork_cache(self.spec) if self.is_isolated else self.base._cache
        return PlanCache(self.spec, chain.from_iterable(self.arms.values()), self.store)

    @cached_property
    def _builder(self) -> StageBuilder:
        return StageBuilder(self._cache, self.store.list_stage_names() if self.store else {})

    @cached_property
    def _arm_runs(self) -> list[RunRecord]:
        """One run of each arm, for what does not depend on the seed."""
        return [self.build_run_record(arm, 0) for arm in self.arms]

    @property
    def _fold_runs(self) -> list[RunRecord]:
        return [
            RunRecord(arm, 0, self.build_stage_records(self._resolve_arm(arm, fold), stages), fold)
            for (arm, fold), stages in self.fold_stages.items()
        ]

    def _resolve_arm(self, arm: str, fold: int | None) -> Sequence[ResolvedStage]:
        return [replace(stage, fold=fold) for stage in self.arms[arm]] if fold else self.arms[arm]

    def _list_snapshot_epochs(self, stage: Stage) -> tuple[int, ...]:
        """Snapshots serve only `explain`, which reads the first seed's explainable stages."""
        if stage.seed == self.seeds[0] and any(task.is_explainable for task in stage.trained_tasks):
            return stage.train.snapshot_epochs
        return ()

"""The slow inputs of a `SweepPlan`: data sets, digests of model files, and model profiles."""

import copy
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..data.cache_directory import CacheDirectory
from ..data.collection import MAIN_DATASET, DatasetCollection, load_datasets
from ..data.common.hashing import hash_file
from ..data.config import DatasetConfig
from ..data.dataset_split import DatasetSplit
from ..trainables.model_config import ModelConfig
from ..trainables.model_profile import ModelProfile, get_model_profile, hash_profile_inputs
from ..trainables.plugins.imports import hash_imports
from ..trainables.plugins.task_table import load_task_table
from ..trainables.stage import Stage, get_stage_tasks
from ..trainables.store import Store
from ..trainables.tasks import Task
from .folds import mark_tuned
from .spec.references import collect_plugins
from .spec.schema import ResolvedStage, Spec

_MIN_SHARED_FRACTION = 0.5


class TrainingSplits(NamedTuple):
    """The splits that a stage reads while it trains."""

    train: DatasetSplit
    validation: DatasetSplit


class ModelDigests(NamedTuple):
    """The content digests of a model's files."""

    files: dict[str, str]
    """The digests that are part of the stage key."""
    imports: str | None
    """The digest of the files that `model.module` imports."""


class PlanCache:
    """Loads the data once, and memoizes what is derived from it and from the model's files.

    Plans on the same data share one instance, such as a search's and that of its winners.
    """

    def __init__(self, spec: Spec, stages: Iterable[ResolvedStage], store: Store | None) -> None:
        self._store = store
        self._cache_path = spec.data.cache
        self.plugins = collect_plugins(spec)
        self.task_table = load_task_table(self.plugins)
        self._stage_datasets = _name_stage_datasets(stages)
        data_config = mark_tuned(spec.data) if spec.search else spec.data
        self.collection = load_datasets(data_config, self._stage_datasets)
        self.splits: dict[str, DatasetSplit] = {}
        """Every split that a method has returned, by its ID."""
        self._variants = {(spec.data.image_size, spec.data.train_fraction, 0): self.collection}
        self._base_settings = (spec.data.image_size, spec.data.train_fraction)
        self._training_splits: dict[tuple[DatasetSplit, frozenset[str]], TrainingSplits] = {}
        self._scored_split_ids: dict[tuple[DatasetSplit, str], dict[str, str]] = {}
        self._model_digests: dict[tuple[Path | None, Path | None], ModelDigests] = {}
        self._profiles: dict[str, ModelProfile] = {}
        self._valid_augmentations: set[tuple[DatasetSplit, str]] = set()

    def fork_cache(self, spec: Spec) -> Self:
        """Return a cache on the same data, with the plug-ins of `spec` and its own `splits`."""
        cache = copy.copy(self)
        cache.plugins = collect_plugins(spec)
        cache.task_table = load_task_table(cache.plugins)
        cache.splits, cache._training_splits, cache._scored_split_ids = {}, {}, {}
        return cache

    def get_dataset_name(self, stage: ResolvedStage) -> str:
        """Return the name in `collection` of the data set that `stage` trains on."""
        for name, config in self._stage_datasets.items():
            if config == stage.data:
                return name
        return MAIN_DATASET

    def get_training_splits(
        self, stage: ResolvedStage, replayed_tasks: Iterable[str] = ()
    ) -> TrainingSplits:
        """Return the stage's splits, with only the annotations of its and the named tasks."""
        dataset = self.collection.datasets[self.get_dataset_name(stage)]
        has_only_findings = bool(dataset.findings) and not dataset.classes
        tasks = get_stage_tasks(stage.task, self.task_table, has_only_findings)
        tasks += tuple(self.task_table[name] for name in replayed_tasks)
        targets = frozenset(task.target for task in tasks)
        splits = self._get_dataset_splits(stage)
        key = (splits["train"], targets)
        if key not in self._training_splits:
            self._training_splits[key] = TrainingSplits(
                splits["train"].select_annotated(sorted(targets)),
                splits["validation"].select_annotated(sorted(targets)),
            )
            self._register_splits(self._training_splits[key])
        return self._training_splits[key]

    def can_share_batches(self, stage: ResolvedStage, earlier: ResolvedStage, task: str) -> bool:
        """Return whether `stage` can replay the `task` of `earlier` on its own batches.

        That needs all of the task's samples among its own, and at least half of its own annotated.
        """
        if self.get_dataset_name(stage) != self.get_dataset_name(earlier):
            return False
        own_splits = self.get_training_splits(stage)
        joined_splits = self.get_training_splits(stage, [task])
        if list(map(len, own_splits)) != list(map(len, joined_splits)):
            return False
        is_annotated = joined_splits.train.get_valid(self.task_table[task].target)
        return bool(is_annotated.mean() >= _MIN_SHARED_FRACTION)

    def get_scored_split_ids(self, stage: ResolvedStage, task: Task) -> dict[str, str]:
        """Return the ID of each held-out split that has annotations for `task`, by split name.

        These splits keep their labels and masks, so that one pass scores all tasks on those.
        """
        dataset_splits = self._get_dataset_splits(stage)
        key = (dataset_splits["train"], task.target)
        if key not in self._scored_split_ids:
            splits = {
                name: split.include_targets([task.target])
                for name, split in dataset_splits.items()
                if name != "train" and len(split.select_annotated([task.target]))
            }
            self._register_splits(splits.values())
            self._scored_split_ids[key] = {name: split.id for name, split in splits.items()}
        return self._scored_split_ids[key]

    def get_variant(self, stage: ResolvedStage) -> DatasetCollection:
        """Return `collection` at the stage's image size, training fraction and fold."""
        return self._derive_variant(stage.image_size, stage.train_fraction, stage.fold)

    def map_base_split_ids(self, stage: ResolvedStage, task: Task) -> dict[str, str]:
        """Return the ID under the top-level `data` of each scored split that has another here."""
        base = self._derive_variant(*self._base_settings, stage.fold)
        if self.get_variant(stage) is base:
            return {}
        base_splits = base.splits[self.get_dataset_name(stage)]
        return {
            split_id: base_id
            for name, split_id in self.get_scored_split_ids(stage, task).items()
            if (base_id := base_splits[name].include_targets([task.target]).id) != split_id
        }

    def get_model_digests(self, model: ModelConfig) -> ModelDigests:
        """Return the content digests of `model.module`, its imports and `model.weights`."""
        key = (model.module, model.weights)
        if key not in self._model_digests:
            self._model_digests[key] = self._hash_model_files(model)
        return self._model_digests[key]

    def get_profile(self, stage: Stage) -> ModelProfile:
        """Return the profile of the stage's model. Raises `InputError` if it cannot be built."""
        key = hash_profile_inputs(stage)
        if key not in self._profiles:
            self._profiles[key] = get_model_profile(stage, CacheDirectory(self._cache_path))
        return self._profiles[key]

    def validate_augmentation(self, stage: ResolvedStage, transforms: Sequence[Any]) -> None:
        """Raise `InputError` unless the Albumentations `transforms` run on the stage's images."""
        train_split = self._get_dataset_splits(stage)["train"]
        transforms_json = json.dumps(transforms)
        if (train_split, transforms_json) in self._valid_augmentations:
            return
        from ..data.transforms.albumentations import validate_transforms

        image_cache = train_split.cache
        shapes = map(tuple, image_cache.shapes.tolist())
        validate_transforms(json.loads(transforms_json), image_cache.image_size, shapes)
        self._valid_augmentations.add((train_split, transforms_json))

    def _derive_variant(
        self, image_size: int, train_fraction: float | None, fold: int
    ) -> DatasetCollection:
        variant = (image_size, train_fraction, fold)
        if variant not in self._variants:
            self._variants[variant] = self.collection.derive_variant(*variant)
        return self._variants[variant]

    def _get_dataset_splits(self, stage: ResolvedStage) -> Mapping[str, DatasetSplit]:
        return self.get_variant(stage).splits[self.get_dataset_name(stage)]

    def _register_splits(self, splits: Collection[DatasetSplit]) -> None:
        self.splits.update((split.id, split) for split in splits)

    def _hash_model_files(self, model: ModelConfig) -> ModelDigests:
        paths = {"module": model.module, "weights": model.weights}
        files = {name: hash_file(path) for name, path in paths.items() if path}
        imports = hash_imports(model.module) if model.module else None
        if imports and self._store and self._store.get_edited_imports(files["module"], imports):
            files["imports"] = imports
        return ModelDigests(files, imports)


def _name_stage_datasets(stages: Iterable[ResolvedStage]) -> dict[str, DatasetConfig]:
    """Return the stages' own data sets, each named after the first stage that uses it."""
    datasets: dict[str, DatasetConfig] = {}
    for stage in stages:
        if stage.data and stage.data not in datasets.values():
            is_name_taken = stage.name in (MAIN_DATASET, *datasets)
            name = f"{stage.name} {len(datasets)}" if is_name_taken else stage.name
            datasets[name] = stage.data
    return datasets

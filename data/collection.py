"""All data of a sweep: loaded, grouped across data sets and split once.

External test sets are cleared against the result and never affect it, so adding one retrains
nothing.
"""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .cache import ImageCache
from .cache_directory import CacheDirectory
from .class_mapping import (
    describe_external_mapping,
    resolve_external_classes,
    translate_external_labels,
    translate_external_masks,
    unify_classes,
)
from .common.errors import InputError
from .common.formatting import format_list
from .config import SPLITS, DataConfig, DatasetConfig
from .counts import count_folds, count_splits
from .dataset_split import DatasetSplit
from .loading import fit_intensity_range, load_dataset
from .probing import FileProber
from .readers.fold_column import note_unused_fold_columns, read_fold_column
from .scalar_columns import ScalarColumns
from .schema import Dataset, Exclusion, Sample
from .splitting.assignment import assign_groups
from .splitting.folds import CrossValidation
from .splitting.holdout import limit_dataset, subsample_training_groups
from .splitting.leakage import find_leaked_samples, remove_label_conflicts, require_groups
from .splitting.partition import split_grouped_datasets

MAIN_DATASET = "data"
# Sweeps that differ in these keep their own caches, rather than replace each other's.
_CACHE_ORIGIN_KEYS = {"path", "table", "mask_classes", "window", "limit"}


@dataclass(frozen=True)
class DatasetCollection:
    datasets: Mapping[str, Dataset]
    """The data sets that are trained on, with each sample's final group and split."""
    external: Mapping[str, Dataset]
    splits: Mapping[str, Mapping[str, DatasetSplit]]
    """For each data set, its splits and the external sets, by name."""
    fold: int | None
    """The fold whose splits these are. `None` without folds."""
    _cross_validation: CrossValidation | None
    _full_datasets: Mapping[str, Dataset]
    """`datasets` before the selection of a fold, and before `train_fraction`."""
    _configs: Mapping[str, DatasetConfig]
    _config: DataConfig

    @property
    def fold_count(self) -> int | None:
        return self._cross_validation.fold_count if self._cross_validation else None

    @property
    def tests_on_folds(self) -> bool:
        """Whether each fold has its own test split. False if the data gives one."""
        return bool(self._cross_validation and self._cross_validation.tests_on_folds)

    @property
    def is_tuned(self) -> bool:
        """Whether the test folds omit the groups that a search validates on."""
        return bool(self._cross_validation and self._cross_validation.untested_groups)

    @property
    def caches(self) -> list[ImageCache]:
        splits = (split for splits in self.splits.values() for split in splits.values())
        return list({id(split.cache): split.cache for split in splits}.values())

    @property
    def notes(self) -> list[str]:
        datasets = {**self.datasets, **self.external}
        return [
            f"{name}: {note}" if len(datasets) > 1 else note
            for name, dataset in datasets.items()
            for note in dataset.notes
        ]

    def summarize_sources(self) -> list[dict[str, Any]]:
        """Return the counts that the report shows, as they are stored in `sweep.json`."""
        return deepcopy(self._sources)

    @cached_property
    def _sources(self) -> list[dict[str, Any]]:
        """Cached, as every manifest has them, and counting each fold takes a pass over the data."""
        sources = []
        for name, dataset in (*self.datasets.items(), *self.external.items()):
            source = {
                "name": name,
                "layout": dataset.layout,
                "grouping": dataset.grouping or "image",
                "classes": dataset.classes,
                "positive": dataset.positive,
                "subsamples": dataset.subsamples,
                "splits": count_splits(dataset),
                "given_splits": dataset.given_splits,
                "split_seed": self._config.split.seed,
                "exclusions": {cause.value: count for cause, count in dataset.exclusions.items()},
            }
            if self.fold_count:
                source |= count_folds(self._select_folds(name, dataset, self.fold_count))
            sources.append(source)
        return sources

    def derive_variant(
        self, image_size: int, train_fraction: float | None, fold: int = 0
    ) -> "DatasetCollection":
        """Return what `load_datasets` would for these settings and `fold`, and read no file."""
        changes = {"image_size": image_size, "train_fraction": train_fraction}
        config = self._config.model_copy(update=changes)
        return _build_collection(
            self._full_datasets, self.external, self._configs, config, self._cross_validation, fold
        )

    def build_caches(self) -> None:
        """Build the missing caches. Raises `InputError` if any image cannot be decoded."""
        for cache in self.caches:
            cache.load_images()

    def _select_folds(self, name: str, dataset: Dataset, fold_count: int) -> list[Dataset]:
        if dataset is self.external.get(name):
            return [dataset] * fold_count
        return [
            select_samples(self._full_datasets[name], self._config, self._cross_validation, fold)
            for fold in range(fold_count)
        ]


def load_datasets(
    config: DataConfig, stage_configs: Mapping[str, DatasetConfig] | None = None
) -> DatasetCollection:
    """Load the main data set, those of stages that have their own, and the external sets.

    Raises `InputError` with all problems of the data.
    """
    directory = CacheDirectory(config.cache, config.cache_limit_gb)
    configs = {MAIN_DATASET: config, **(stage_configs or {})}
    paths = {c.path for c in (*configs.values(), *config.external.values())}
    probers = {path: FileProber(path, directory) for path in paths}
    loaded = {name: load_dataset(c, probers[c.path]) for name, c in configs.items()}
    loaded_external = {
        name: load_dataset(c, probers[c.path], is_external=True)
        for name, c in config.external.items()
    }
    _raise_problems([p for d in (*loaded.values(), *loaded_external.values()) for p in d.problems])
    for dataset in loaded.values():
        require_groups(dataset)
    # Without one of these settings, a fold column is only metadata.
    if config.split.folds or any(c.columns.fold for c in configs.values()):
        loaded = {name: read_fold_column(loaded[name], c) for name, c in configs.items()}
    else:
        loaded[MAIN_DATASET] = note_unused_fold_columns(loaded[MAIN_DATASET], config)
    grouped = assign_groups(loaded, directory)
    datasets, cross_validation = split_grouped_datasets(
        loaded, grouped, configs, config.split, probers
    )
    datasets = unify_classes(datasets)
    # Joining renamed some groups, so the samples are looked up under their original IDs.
    seen = [
        (originals[sample.image], dataset.is_published)
        for name, dataset in datasets.items()
        for originals in [{sample.image: sample for sample in loaded[name].samples}]
        for sample in dataset.samples
        if sample.split != "test"
    ]
    external = {}
    for name, dataset in loaded_external.items():
        own_config = config.external[name]
        dataset = _clear_external_set(name, dataset, seen, own_config.shared_ids, directory)
        dataset = fit_intensity_range(dataset, own_config, probers[own_config.path])
        dataset = limit_dataset(dataset, own_config.limit, config.split.seed)
        dataset = resolve_external_classes(name, dataset, datasets)
        notes = [n for d in datasets.values() for n in describe_external_mapping(dataset, d)]
        external[name] = dataset.add_notes(*dict.fromkeys(notes))
    return _build_collection(datasets, external, configs, config, cross_validation, fold=0)


def select_samples(
    dataset: Dataset, config: DataConfig, cross_validation: CrossValidation | None, fold: int
) -> Dataset:
    """Return the samples that `fold` uses at `config.train_fraction`, each with its split."""
    if cross_validation:
        dataset = cross_validation.select_fold(dataset, fold)
    return subsample_training_groups(dataset, config.train_fraction, config.split.seed)


def _build_collection(
    full_datasets: Mapping[str, Dataset],
    external: Mapping[str, Dataset],
    configs: Mapping[str, DatasetConfig],
    config: DataConfig,
    cross_validation: CrossValidation | None,
    fold: int,
) -> DatasetCollection:
    datasets, splits = {}, {}
    external_caches: dict[Hashable, ImageCache] = {}
    for name, full_dataset in full_datasets.items():
        dataset = select_samples(full_dataset, config, cross_validation, fold)
        # The cache holds all images, so that every fold and `train_fraction` shares it.
        cache = create_cache(full_dataset, configs[name], config)
        columns = ScalarColumns(dataset.metadata_columns, dataset.samples)
        finding_cells = configs[name].finding_cells
        whole = DatasetSplit(
            name,
            dataset.samples,
            dataset.classes,
            dataset.positive,
            cache,
            dataset.findings,
            dataset.mask_coding,
            columns,
            hashes_mask_classes=len(configs[name].mask_classes or ()) > 1,
            allows_unknown_findings=bool(finding_cells and finding_cells.excludes_rows),
        )
        datasets[name] = dataset
        splits[name] = {
            key: replace(whole, name=key, samples=tuple(s for s in whole.samples if s.split == key))
            for key in SPLITS
        }
        for key, other in external.items():
            split = _build_external_split(whole, dataset, key, other, config)
            cache_key = (key, split.cache.intensity_range, split.cache.mask_coding)
            cache = external_caches.setdefault(cache_key, split.cache)
            splits[name][key] = replace(split, cache=cache)
    own_fold = fold if cross_validation else None
    return DatasetCollection(
        datasets, external, splits, own_fold, cross_validation, full_datasets, configs, config
    )


def _build_external_split(
    whole: DatasetSplit, reference: Dataset, name: str, external: Dataset, config: DataConfig
) -> DatasetSplit:
    """Return `external` in the terms of `reference`, of which `whole` has all samples."""
    # A model sees an external set in the range that it was trained in.
    if reference.intensity_range and not config.external[name].window:
        external = replace(external, intensity_range=reference.intensity_range)
    translated = translate_external_masks(external, reference)
    external = translated or external
    cache = create_cache(external, config.external[name], config, variant=f"{whole.name} {name}")
    samples = translate_external_labels(external, reference)
    if translated is None:
        samples = [sample._replace(masks=(), mask_classes=()) for sample in samples]
    return replace(
        whole,
        name=name,
        samples=tuple(samples),
        cache=cache,
        mask_coding=(translated or reference).mask_coding,
        columns=ScalarColumns(external.metadata_columns, external.samples, whole.columns),
    )


def create_cache(
    dataset: Dataset, own_config: DatasetConfig, config: DataConfig, variant: str = ""
) -> ImageCache:
    """Describe the cache of `dataset`. `variant` keeps apart the uses of one directory."""
    settings = own_config.model_dump_json(include=_CACHE_ORIGIN_KEYS)
    return ImageCache(
        dataset.samples,
        config.image_size,
        dataset.intensity_range,
        dataset.mask_coding,
        CacheDirectory(config.cache, config.cache_limit_gb),
        origin=f"{settings} {variant}",
    )


def _raise_problems(problems: Sequence[str]) -> None:
    if problems:
        lines = [f"  - {problem}" for problem in problems]
        raise InputError("\n".join(["The data has problems. Nothing was trained.", *lines]))


def _clear_external_set(
    name: str,
    dataset: Dataset,
    seen: Sequence[tuple[Sample, bool]],
    shared_ids: bool | None,
    directory: CacheDirectory,
) -> Dataset:
    """Drop the groups that any stage trains or selects on."""
    leaked_indices = find_leaked_samples(name, dataset, seen, shared_ids, directory)
    dataset = assign_groups({name: dataset}, directory)[name]
    leaked_groups = {dataset.samples[index].group for index in leaked_indices}
    leaked_images = [sample.image for sample in dataset.samples if sample.group in leaked_groups]
    samples = [s._replace(split=name) for s in dataset.samples if s.group not in leaked_groups]
    if not samples:
        raise InputError(f"data.external.{name}: all its images are in training or validation.")
    dataset = remove_label_conflicts(dataset.replace_samples(samples))
    if not leaked_images:
        return dataset
    return dataset.count_exclusion(Exclusion.SEEN_IN_TRAINING, len(leaked_images)).add_notes(
        f"{len(leaked_images)} images leave this set, as they or their patients are in training "
        f"or validation: {format_list(leaked_images)}."
    )

"""From grouped data sets to their single split or their folds."""

from collections.abc import Mapping
from pathlib import Path

from ..config import DatasetConfig, SplitConfig
from ..loading import fit_intensity_range
from ..probing import FileProber
from ..schema import Dataset
from .fold_checks import resolve_fold_count, validate_group_folds
from .folds import CrossValidation, assign_dataset_folds, merge_given_splits, remove_test_copies
from .holdout import limit_dataset, split_datasets
from .leakage import remove_label_conflicts, validate_group_splits


def split_grouped_datasets(
    loaded: Mapping[str, Dataset],
    grouped: Mapping[str, Dataset],
    configs: Mapping[str, DatasetConfig],
    config: SplitConfig,
    probers: Mapping[Path, FileProber],
) -> tuple[dict[str, Dataset], CrossValidation | None]:
    """Split the `grouped` data sets, fit their intensity ranges and apply their limits.

    `loaded` are the same before near duplicates were joined. With folds, every sample of a fold
    is in `train` until `CrossValidation.select_fold` is applied. Raises `InputError` for
    conflicting labels, and for a given split or given folds that leak.
    """

    def fit_and_limit(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
        return {
            name: limit_dataset(
                fit_intensity_range(dataset, configs[name], probers[configs[name].path]),
                configs[name].limit,
                config.seed,
            )
            for name, dataset in datasets.items()
        }

    fold_count = resolve_fold_count(loaded, config)
    for dataset in loaded.values():
        validate_group_splits(merge_given_splits(dataset) if fold_count else dataset)
    datasets = {name: remove_label_conflicts(dataset) for name, dataset in grouped.items()}
    if fold_count is None:
        return fit_and_limit(split_datasets(datasets, config)), None
    datasets = remove_test_copies({name: merge_given_splits(d) for name, d in datasets.items()})
    validate_group_folds(datasets)
    datasets = {name: _add_fold_notes(d, config) for name, d in fit_and_limit(datasets).items()}
    return assign_dataset_folds(datasets, fold_count, config)


def _add_fold_notes(dataset: Dataset, config: SplitConfig) -> Dataset:
    """Name the shares that the folds replace, and the intensity range that they share."""
    unused_splits = ["train", "test"]
    if dataset.has_test_split:
        unused_splits.append("validation")
        dataset = dataset.add_notes(
            "The given test split is every fold's test split, and fold k is the validation split."
        )
    if keys := [f"data.split.{split}" for split in config.list_changed_shares(unused_splits)]:
        dataset = dataset.add_notes(f"The folds replace these shares: {', '.join(keys)}.")
    if dataset.intensity_range and not dataset.intensity_range.is_explicit:
        dataset = dataset.add_notes(
            "All folds share one intensity range, taken from the images of all folds without "
            "their labels. data.window sets one that depends on no image."
        )
    return dataset

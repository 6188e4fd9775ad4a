"""Cross-validation: each group's fold, and each fold's train, validation and test split."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from ..common.errors import InputError
from ..config import SplitConfig
from ..schema import Dataset
from .fold_checks import describe_rare_classes, describe_rare_masks, validate_fold_sizes
from .holdout import apply_assignments, get_strata
from .splitters import assign_folds, assign_splits


@dataclass(frozen=True)
class CrossValidation:
    """Selects a fold's splits from the data sets that `assign_dataset_folds` returns."""

    validation_groups: tuple[frozenset[str], ...]
    """For each fold."""
    untested_groups: frozenset[str]
    """Those that a search selects its settings on."""
    tests_on_folds: bool
    """False if the data gives a test split. Fold k is then the validation split."""

    @property
    def fold_count(self) -> int:
        return len(self.validation_groups)

    def select_fold(self, dataset: Dataset, fold: int) -> Dataset:
        """Return `dataset` with each sample's split in `fold`, and without the unused samples."""
        samples = []
        for sample in dataset.samples:
            if sample.group in self.validation_groups[fold]:
                samples.append(sample._replace(split="validation"))
            elif sample.fold != fold:
                samples.append(sample)
            elif sample.group not in self.untested_groups:
                samples.append(sample._replace(split="test"))
        return dataset.replace_samples(samples)


def merge_given_splits(dataset: Dataset) -> Dataset:
    """Put every sample outside a given test split in `train`, which the folds then divide."""
    if any(sample.split == "validation" for sample in dataset.samples):
        dataset = dataset.add_notes(
            "The given train and validation splits are merged, and divided into the folds."
        )
    return dataset.replace_samples(
        s if s.split == "test" else s._replace(split="train") for s in dataset.samples
    )


def remove_test_copies(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Drop the `train` samples whose joined group is in a given test split."""
    samples = [sample for dataset in datasets.values() for sample in dataset.samples]
    assignments = {sample.group: "train" for sample in samples}
    assignments |= {sample.group: "test" for sample in samples if sample.split == "test"}
    return {name: apply_assignments(dataset, assignments) for name, dataset in datasets.items()}


def assign_dataset_folds(
    datasets: Mapping[str, Dataset], fold_count: int, config: SplitConfig
) -> tuple[dict[str, Dataset], CrossValidation]:
    """Give every `train` sample its group's fold: the given one, or else a stratified one.

    Raises `InputError` if a fold would have nothing to train, validate or test on.
    """
    train = {
        name: [sample for sample in dataset.samples if sample.split == "train"]
        for name, dataset in datasets.items()
    }
    samples = [sample for members in train.values() for sample in members]
    strata = get_strata(train)
    folds = {sample.group: sample.fold for sample in samples if sample.fold is not None}
    unassigned = {group: stratum for group, stratum in strata.items() if group not in folds}
    group_sizes = Counter(sample.group for sample in samples)
    folds |= assign_folds(unassigned, group_sizes, fold_count, config.seed)
    tests_on_folds = not any(dataset.has_test_split for dataset in datasets.values())
    assigned = {}
    for name, dataset in datasets.items():
        dataset = dataset.replace_samples(
            s._replace(fold=folds.get(s.group)) for s in dataset.samples
        )
        validate_fold_sizes(name, dataset, fold_count)
        assigned[name] = dataset.add_notes(
            *describe_rare_classes(dataset, fold_count), *describe_rare_masks(dataset, fold_count)
        )
    validation_groups = tuple(
        _draw_validation_groups(strata, folds, fold, config)
        if tests_on_folds
        else frozenset(group for group in folds if folds[group] == fold)
        for fold in range(fold_count)
    )
    untested_groups = validation_groups[0] if config.tuned and tests_on_folds else frozenset[str]()
    assigned = {
        name: _add_untested_note(dataset, untested_groups, fold_count)
        for name, dataset in assigned.items()
    }
    return assigned, CrossValidation(validation_groups, untested_groups, tests_on_folds)


def _draw_validation_groups(
    strata: Mapping[str, Hashable], folds: Mapping[str, int], fold: int, config: SplitConfig
) -> frozenset[str]:
    """Draw the share `config.validation` of all groups from those outside `fold`."""
    others = {group: stratum for group, stratum in strata.items() if folds[group] != fold}
    available_share = len(others) / len(strata)
    if config.validation >= available_share:
        raise InputError(
            f"data.split.validation is {config.validation:g} of all groups, and only "
            f"{available_share:.2g} are outside a fold, which leaves none to train on."
        )
    shares = {"train": available_share - config.validation, "validation": config.validation}
    splits = assign_splits(others, shares, f"{config.seed} fold {fold}")
    return frozenset(group for group, split in splits.items() if split == "validation")


def _add_untested_note(dataset: Dataset, groups: frozenset[str], fold_count: int) -> Dataset:
    """Raises `InputError` if `groups` are a whole fold."""
    untested_count = len(groups.intersection(sample.group for sample in dataset.samples))
    if not untested_count:
        return dataset
    tested_folds = {sample.fold for sample in dataset.samples if sample.group not in groups}
    if empty_folds := set(range(fold_count)) - tested_folds:
        raise InputError(
            f"Fold {dataset.get_fold_name(min(empty_folds))} has no group to test on, as a search "
            "validates on all of them. Use fewer folds, or lower data.split.validation."
        )
    return dataset.add_notes(
        f"No fold tests on the {untested_count:,} validation groups of the first fold, as a "
        "search selects its settings on them (data.split.tuned)."
    )

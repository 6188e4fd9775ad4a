"""What makes a cross-validation invalid or weak: leaking given folds, and too few groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..config import SplitConfig
from ..schema import Dataset


def resolve_fold_count(datasets: Mapping[str, Dataset], config: SplitConfig) -> int | None:
    """Return the number of folds, or `None` for a single split.

    Raises `InputError` if `config` and the fold columns disagree, or if only some of `datasets`
    give a test split.
    """
    counts = {"data.split.folds": config.folds} if config.folds else {}
    for name, dataset in datasets.items():
        if dataset.fold_names:
            counts[f"the column '{dataset.fold_column}' of {name}"] = len(dataset.fold_names)
    if not counts:
        return None
    if len(set(counts.values())) > 1:
        sources = ", and ".join(f"{source} gives {count}" for source, count in counts.items())
        raise InputError(
            f"The numbers of folds differ: {sources}. Make them equal, or to let stagesweep "
            f"assign the folds, set {format_setting('columns.fold', [])}."
        )
    with_test = [name for name, dataset in datasets.items() if dataset.has_test_split]
    if without_test := with_test and [name for name in datasets if name not in with_test]:
        raise InputError(
            "With folds, all of a sweep's data sets give a test split, or none does: "
            f"{format_list(with_test)} has one, and {format_list(without_test)} has none. Give "
            "each a test split, leave the test images out with `ignore`, or remove the folds."
        )
    return next(iter(counts.values()))


def validate_group_folds(datasets: Mapping[str, Dataset]) -> None:
    """Raise `InputError` if the given folds put a joined group in two."""
    examples: dict[str, dict[int, str]] = defaultdict(dict)
    for dataset in datasets.values():
        for sample in dataset.samples:
            if sample.fold is not None:
                example = f"{sample.image} in fold {dataset.get_fold_name(sample.fold)}"
                examples[sample.group].setdefault(sample.fold, example)
    conflicts = [
        f"{group} ({', '.join(images.values())})"
        for group, images in examples.items()
        if len(images) > 1
    ]
    if conflicts:
        raise InputError(
            f"The fold column puts a group, or copies or near duplicates of one image, in several "
            f"folds ({len(conflicts):,}): {format_list(conflicts, 5)}. `inspect --samples` lists "
            "each image's group. Give each group one fold, or to let stagesweep assign the folds, "
            f"set {format_setting('columns.fold', [])}."
        )


def validate_fold_sizes(name: str, dataset: Dataset, fold_count: int) -> None:
    """Raise `InputError` unless every fold has a group of `dataset`."""
    folds = {sample.group: sample.fold for sample in dataset.samples if sample.fold is not None}
    empty_folds = set(range(fold_count)) - set(folds.values())
    if not empty_folds:
        return
    group_count = f"{len(folds):,} groups"
    if dataset.has_test_split:
        group_count += " outside its test split"
    remedy = "Raise data.limit" if dataset.subsamples else "Use fewer folds"
    raise InputError(
        f"{name} has {group_count}, which leaves {len(empty_folds)} of the {fold_count} folds "
        f"empty. {remedy}."
    )


def describe_rare_masks(dataset: Dataset, fold_count: int) -> Iterator[str]:
    """Yield a note if some folds have masks and others have none."""
    folds = {sample.fold for sample in dataset.samples if sample.masks} - {None}
    if 0 < len(folds) < fold_count:
        yield f"Only {len(folds)} of the {fold_count} folds have an image with a mask."


def describe_rare_classes(dataset: Dataset, fold_count: int) -> Iterator[str]:
    """Yield notes on the classes, findings and mask classes that some folds lack."""
    has_mask_classes = len(dataset.mask_coding.classes) > 1
    class_folds: dict[str, set[int]] = defaultdict(set)
    for sample in dataset.samples:
        if sample.fold is not None:
            mask_classes = sample.mask_classes if has_mask_classes else ()
            for name in filter(None, (sample.label, *(sample.findings or ()), *mask_classes)):
                class_folds[name].add(sample.fold)
    counts = {name: len(folds) for name, folds in sorted(class_folds.items())}
    if rare := [f"{name} (in {n})" for name, n in counts.items() if n < fold_count]:
        yield (
            f"Some classes are not in all {fold_count} folds, so the folds' class-averaged scores "
            f"cover different classes: {format_list(rare)}."
        )
    if untrained := [name for name, count in counts.items() if count == 1]:
        yield (
            "Some classes are in one fold only, whose model is scored on them without having "
            f"trained on them: {format_list(untrained)}."
        )

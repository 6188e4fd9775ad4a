"""One train, validation and test split for all data sets, which keeps the splits they give."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..common.formatting import format_list
from ..config import SPLITS, SplitConfig
from ..schema import Dataset, Exclusion, Sample
from .splitters import assign_splits, limit_groups


def split_datasets(datasets: Mapping[str, Dataset], config: SplitConfig) -> dict[str, Dataset]:
    """Give every sample its group's split, and drop those whose given split is another."""
    allowed_splits: dict[str, tuple[str, ...]] = {}
    for dataset in datasets.values():
        given_splits = {sample.split for sample in dataset.samples}
        for sample in dataset.samples:
            options = _get_allowed_splits(sample.split, given_splits)
            previous = allowed_splits.get(sample.group, SPLITS)
            shared = tuple(split for split in options if split in previous)
            # Where the given splits disagree, the most held-out one wins.
            allowed_splits[sample.group] = shared or (
                max(options[0], previous[0], key=SPLITS.index),
            )
    strata = get_strata({name: dataset.samples for name, dataset in datasets.items()})
    assignments: dict[str, str] = {}
    for options in set(allowed_splits.values()):
        members = {group: strata[group] for group, o in allowed_splits.items() if o == options}
        shares = {split: config.shares[split] for split in options}
        assignments |= assign_splits(members, shares, config.seed)
    return {name: apply_assignments(dataset, assignments) for name, dataset in datasets.items()}


def limit_dataset(dataset: Dataset, limit: int | None, seed: int) -> Dataset:
    """Keep `limit` groups of a data set that is split, so that no group changes its split."""
    if limit is None:
        return dataset
    groups = _select_groups(dataset.samples, limit, seed)
    group_count = len({sample.group for sample in dataset.samples})
    if len(groups) < group_count:
        dataset = replace(dataset, subsamples={"limit": (len(groups), group_count)})
    return dataset.replace_samples(sample for sample in dataset.samples if sample.group in groups)


def subsample_training_groups(dataset: Dataset, fraction: float | None, seed: int) -> Dataset:
    """Keep `fraction` of the training groups. Smaller fractions nest in larger ones."""
    if fraction in (None, 1):
        return dataset
    train = [sample for sample in dataset.samples if sample.split == "train"]
    group_count = len({sample.group for sample in train})
    groups = _select_groups(train, max(round(fraction * group_count), 1), seed)
    samples = (s for s in dataset.samples if s.split != "train" or s.group in groups)
    subsamples = {**dataset.subsamples, "train_fraction": (len(groups), group_count)}
    return replace(dataset.replace_samples(samples), subsamples=subsamples).add_notes(
        f"data.train_fraction keeps {len(groups):,} of {group_count:,} training groups."
    )


def _select_groups(samples: Sequence[Sample], count: int, seed: int) -> set[str]:
    strata = get_strata({"": samples})
    return limit_groups({s.group: (s.split, strata[s.group]) for s in samples}, count, seed)


def _get_allowed_splits(split: str, given_splits: Collection[str]) -> tuple[str, ...]:
    """The splits that a data set does not give are taken from its training samples."""
    if split == "train":
        return tuple(name for name in SPLITS if name == "train" or name not in given_splits)
    return (split,) if split else SPLITS


def get_strata(datasets: Mapping[str, Sequence[Sample]]) -> dict[str, Hashable]:
    """A group's stratum is its rarest label, and whether it has masks, in each data set.

    Findings are labels only in a data set with no masks and no groups in common with another,
    as the stored stages of such data depend on its splits.
    """
    strata: dict[str, list] = defaultdict(list)
    dataset_counts = Counter(g for samples in datasets.values() for g in {s.group for s in samples})
    for name, samples in datasets.items():
        uses_findings = not any(s.masks or s.label or dataset_counts[s.group] > 1 for s in samples)
        labels = {s.image: _list_labels(s, uses_findings) for s in samples}
        counts = Counter(label for sample_labels in labels.values() for label in sample_labels)
        members = defaultdict(list)
        for sample in samples:
            members[sample.group].append(sample)
        for group, group_samples in members.items():
            group_labels = (label for s in group_samples for label in labels[s.image])
            rarest = min((not label, counts[label], label) for label in group_labels)[-1]
            strata[group].append((name, rarest, any(sample.masks for sample in group_samples)))
    return {group: tuple(parts) for group, parts in strata.items()}


def _list_labels(sample: Sample, uses_findings: bool) -> Sequence[str]:
    if uses_findings and sample.findings and not sample.has_unknown_findings:
        return sample.findings
    return [sample.label]


def _describe_absent_findings(dataset: Dataset) -> Iterator[str]:
    present: dict[str, set[str]] = defaultdict(set)
    for sample in dataset.samples:
        present[sample.split].update(_list_labels(sample, uses_findings=True))
    for split in filter(present.__contains__, SPLITS):
        if absent := [name for name in dataset.findings if name not in present[split]]:
            yield f"No image of the {split} split has the findings {format_list(absent)}."


def apply_assignments(dataset: Dataset, assignments: Mapping[str, str]) -> Dataset:
    """Give each sample its group's split, and drop those whose given split is another."""
    given_splits = {sample.split for sample in dataset.samples}
    samples, dropped_images = [], []
    for sample in dataset.samples:
        if assignments[sample.group] in _get_allowed_splits(sample.split, given_splits):
            samples.append(sample._replace(split=assignments[sample.group]))
        else:
            dropped_images.append(sample.image)
    dataset = dataset.replace_samples(samples)
    dataset = dataset.add_notes(*_describe_absent_findings(dataset))
    if not dropped_images:
        return dataset
    return dataset.count_exclusion(Exclusion.HELD_OUT_COPY, len(dropped_images)).add_notes(
        f"{len(dropped_images)} images leave training or validation, as they or their copies are "
        f"in a given held-out split: {format_list(dropped_images)}."
    )

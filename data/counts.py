"""The counts of a data set's splits and folds, as they are stored in `sweep.json`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from .config import SPLITS
from .schema import Dataset, Sample


def count_splits(dataset: Dataset) -> dict[str, dict[str, Any]]:
    """Return the counts of each split that has samples. An external set is one split."""
    members = defaultdict(list)
    for sample in dataset.samples:
        members[sample.split].append(sample)
    splits = [split for split in dict.fromkeys((*SPLITS, *members)) if split in members]
    return {split: _count_samples(dataset, members[split]) for split in splits}


def count_folds(folds: Sequence[Dataset]) -> dict[str, Any]:
    """Return each fold's counts, and those of `pool_fold_samples`.

    `folds` has the same data set for each fold, with that fold's splits.
    """
    counts: dict[str, Any] = {"folds": [count_splits(dataset) for dataset in folds]}
    for key, samples in pool_fold_samples(folds).items():
        counts[key] = _count_samples(folds[0], samples)
    if folds[0].fold_names:
        counts["fold_names"] = folds[0].fold_names
    return counts


def pool_fold_samples(folds: Sequence[Dataset]) -> dict[str, list[Sample]]:
    """Return the samples that any of `folds` has as `used`, and tests on as `tested`."""
    samples = [sample for dataset in folds for sample in dataset.samples]
    tested_samples = [sample for sample in samples if sample.split not in ("train", "validation")]
    return {
        key: list({sample.image: sample for sample in members}.values())
        for key, members in (("used", samples), ("tested", tested_samples))
    }


def _count_samples(dataset: Dataset, samples: Sequence[Sample]) -> dict[str, Any]:
    """Count images. If a group has several, `group_counts` has the same counts of groups."""
    counts = _count_images(dataset, samples)
    counts["groups"] = len({sample.group for sample in samples})
    if counts["groups"] < len(samples):
        counts["group_counts"] = _count_groups(samples)
    return counts


def _count_groups(samples: Sequence[Sample]) -> dict[str, Any]:
    """Count the groups that have a mask, and each label, finding and mask class."""
    known = [sample for sample in samples if not sample.has_unknown_findings]
    memberships = {
        "labels": {(sample.label, sample.group) for sample in samples},
        "findings": {(name, s.group) for s in known for name in s.findings or ()},
        "mask_classes": {(name, s.group) for s in samples for name in s.mask_classes},
    }
    return {"masks": len({sample.group for sample in samples if sample.masks})} | {
        key: dict(sorted(Counter(name for name, _ in pairs).items()))
        for key, pairs in memberships.items()
    }


def _count_images(dataset: Dataset, samples: Sequence[Sample]) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "images": len(samples),
        "masks": sum(bool(sample.masks) for sample in samples),
        "labels": dict(Counter(sample.label for sample in samples)),
    }
    if dataset.findings:
        known = (s.findings or () for s in samples if not s.has_unknown_findings)
        findings = Counter(name for names in known for name in names)
        counts["findings"] = {name: findings[name] for name in dataset.findings}
    if len(class_names := dataset.mask_coding.class_names) > 1:
        mask_classes = Counter(name for sample in samples for name in sample.mask_classes)
        counts["mask_classes"] = {name: mask_classes[name] for name in class_names}
    return counts

"""A paragraph on one data set: its size, exclusions, groups, and its split or folds."""

from collections.abc import Iterator, Sequence
from typing import Any

from .....data.common.formatting import join_words, pluralize
from .....data.schema import Exclusion
from ....formatting import format_percent
from ...report_data import ReportData
from ..source_names import (
    SPLIT_NOUNS,
    describe_group,
    format_source_name,
    is_external,
    is_published,
)

_MAX_LISTED_NAMES = 20
_EXCLUSIONS = {
    Exclusion.UNANNOTATED: "with neither a label nor a mask",
    Exclusion.NOT_SKIN: "that did not show skin",
    Exclusion.CONFLICTING_LABELS: "that had an identical image with another label",
    Exclusion.HELD_OUT_COPY: "whose group was also in a given held-out split",
    Exclusion.SEEN_IN_TRAINING: "whose group overlapped the training or validation data",
}


def describe_source(data: ReportData, source: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences on an entry of `data.sources`."""
    yield from _describe_content(data, source)
    yield from _describe_selection(source)
    if is_external(source):
        yield "It was used neither for training nor for selecting a model."
        return
    if len(arms := source.get("arms", data.runs_by_arm)) < len(data.runs_by_arm):
        yield f"Only {join_words(arms)} trained on it." if arms else "No arm trained on it."
    yield from _describe_grouping(source)
    if "folds" in source:
        yield from _describe_folds(data, source)
    else:
        yield _describe_split(source)
    for fraction, arms, counts in data.list_train_subsets(source):
        in_fold = " in the first fold" if "folds" in source else ""
        yield (
            f"Training used {format_percent(fraction)} of the training groups "
            f"({_format_count(counts['images'])}{in_fold}) in {join_words(arms)}, with the same "
            "validation and test images."
        )


def _format_count(count: int, noun: str = "image") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _describe_content(data: ReportData, source: dict[str, Any]) -> Iterator[str]:
    parts = [source["used"]] if "used" in source else list(source["splits"].values())
    image_count, mask_count = (sum(each[key] for each in parts) for key in ("images", "masks"))
    annotations = []
    if classes := source["classes"]:
        names = join_words(classes, _MAX_LISTED_NAMES)
        annotations.append(f"labels of {len(classes)} classes ({names})" if classes[1:] else names)
    if findings := list(parts[0].get("findings", ())):
        names = join_words(findings, _MAX_LISTED_NAMES)
        annotations.append(f"labels of {pluralize(len(findings), 'finding')} ({names})")
    if mask_count:
        masks = "masks"
        if mask_classes := list(parts[0].get("mask_classes", ())):
            masks += f" of the classes {join_words(mask_classes, _MAX_LISTED_NAMES)}"
        annotations.append(masks if mask_count == image_count else f"{masks} for {mask_count:,}")
    sentence = f"We used {_format_count(image_count)}"
    if len(data.sources) > 1 or is_published(source):
        sentence += f" of {format_source_name(data, source)}"
    yield f"{sentence}, with {', and with '.join(annotations)}." if annotations else f"{sentence}."
    if positive := source["positive"]:
        noun = "classes" if positive[1:] else "class"
        yield f"The {noun} {join_words(positive, _MAX_LISTED_NAMES)} counted as positive."


def _describe_selection(source: dict[str, Any]) -> Iterator[str]:
    subsamples = source.get("subsamples", {})
    if "limit" in subsamples:
        kept_count, total_count = subsamples["limit"]
        yield f"We drew a stratified subsample of {kept_count:,} of the {total_count:,} groups."
    if "train_fraction" in subsamples:
        kept_count, total_count = subsamples["train_fraction"]
        owner = "The first fold's training split" if "folds" in source else "The training split"
        yield f"{owner} is a stratified subsample of {kept_count:,} of its {total_count:,} groups."
    if exclusions := source.get("exclusions"):
        causes = [
            f"{_format_count(count)} {_EXCLUSIONS[Exclusion(cause)]}"
            for cause, count in exclusions.items()
        ]
        yield f"We had excluded {join_words(causes)}."


def _describe_grouping(source: dict[str, Any]) -> Iterator[str]:
    copies = "identical files"
    # A store without `exclusions` may be from before near copies were joined within a set.
    if not is_published(source) and "exclusions" in source:
        copies += " and near copies (rescaled, recompressed or cropped)"
    if source["grouping"] == "image":
        yield (
            f"Each image was its own group, except that {copies} were joined. The images were "
            "not grouped by patient, so one patient's images may be in several splits."
        )
    else:
        yield (
            f"The images of one {describe_group(source)} formed a group, and {copies} joined "
            "their groups. No group was in more than one split."
        )


def _describe_assignment(source: dict[str, Any]) -> str:
    """Return how groups were drawn, with the split's seed unless an older store lacks it."""
    seed = f" (seed {source['split_seed']})" if "split_seed" in source else ""
    counts = source["splits"]["train"]
    if source["classes"]:
        return f"at random{seed}, stratified by class,"
    if "findings" in counts and not counts["masks"]:
        return f"at random{seed}, stratified by their rarest finding,"
    return f"at random{seed}"


def _describe_split(source: dict[str, Any]) -> str:
    splits = source["splits"]
    total_count = sum(counts["groups"] for counts in splits.values())
    sizes = join_words(
        f"a {SPLIT_NOUNS[split]} split ({_format_count(counts['images'])} in "
        f"{_format_count(counts['groups'], 'group')}, {counts['groups'] / total_count:.0%})"
        for split, counts in splits.items()
    )
    given_splits = source.get("given_splits")
    if given_splits is None:
        return f"The groups were divided into {sizes}."
    if set(splits) <= set(given_splits):
        return f"We kept the data's own division into {sizes}."
    assignment = f"assigned {_describe_assignment(source)}"
    kept_splits = [SPLIT_NOUNS[split] for split in given_splits if split != "train"]
    if not kept_splits:
        return f"The groups were {assignment} to {sizes}."
    return (
        f"We kept the data's own {join_words(kept_splits)} split, and the other groups were "
        f"{assignment} to give {sizes}."
    )


def _describe_folds(data: ReportData, source: dict[str, Any]) -> Iterator[str]:
    folds = source["folds"]
    tests_on_folds = data.results.manifest.is_cross_validated("test")
    groups = "groups" if tests_on_folds else "other groups"
    if not tests_on_folds:
        test_size = _format_count(source["tested"]["images"])
        yield f"The data's own test split ({test_size}) was the test split of every model."
    if "fold_names" in source:
        yield f"The {groups} were divided into the {len(folds)} folds that the data gives."
    else:
        yield f"The {groups} were assigned {_describe_assignment(source)} to {len(folds)} folds."
    train, validation = (_format_range(folds, split) for split in ("train", "validation"))
    if tests_on_folds:
        yield (
            f"In turn, each fold was the test split ({_format_range(folds, 'test')}), and the "
            f"groups of the other folds were divided at random into a validation split "
            f"({validation}) and a training split ({train})."
        )
    else:
        yield (
            f"In turn, each fold was the validation split ({validation}), and the other folds "
            f"were the training split ({train})."
        )
    if tests_on_folds and source["tested"]["groups"] < source["used"]["groups"]:
        yield (
            "The groups on which a search validated its settings were in no test split, which "
            f"left {_format_count(source['tested']['images'])} to test on."
        )


def _format_range(folds: Sequence[dict[str, Any]], split: str) -> str:
    counts = [splits[split]["images"] if split in splits else 0 for splits in folds]
    largest = _format_count(max(counts))
    return largest if min(counts) == max(counts) else f"{min(counts):,} to {largest}"

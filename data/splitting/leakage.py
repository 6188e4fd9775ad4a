"""Checks that keep one patient or picture from being both trained on and tested on."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..cache_directory import CacheDirectory
from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..schema import Dataset, Exclusion, Sample
from .groups import get_content_keys, join_groups
from .shared_images import find_shared_images

_MAX_CONFLICT_SHARE = 0.01
# Five significant digits, or a hash: two sites do not both count their way to such an ID.
_DISTINCTIVE_ID = re.compile(r"[1-9]\d{4}|(?=.*\d)(?=.*[a-f])[0-9a-f-]{16}")


def require_groups(dataset: Dataset) -> None:
    """Raise `InputError` unless the data or the spec says what a group is."""
    if dataset.grouping:
        return
    remedy = "Give the table a patient_id column, or set data.group_pattern."
    if dataset.group_table:
        remedy = f"Put {dataset.group_table}, which has the lesion IDs, into the data directory."
    raise InputError(
        f"This data ({dataset.layout}) does not say which images show the same patient or lesion, "
        f"so a split could leak them into the test set. {remedy} To split by image all the "
        "same, set `data.group: image`."
    )


def validate_group_splits(dataset: Dataset) -> None:
    """Raise `InputError` if a user's split puts a group, or identical files, on two sides."""
    if dataset.is_published or len({sample.split for sample in dataset.samples} - {""}) < 2:
        return
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for sample, group in zip(dataset.samples, join_groups(dataset.samples), strict=True):
        if sample.split:
            examples[group][sample.split] = sample.image
    conflicts = [
        f"{group} ({', '.join(f'{image} in {split}' for split, image in images.items())})"
        for group, images in examples.items()
        if len(images) > 1
    ]
    if not conflicts:
        return
    remedy = "Correct it, or remove it to let stagesweep split"
    if any("{split}" in template for template in dataset.image_templates):
        templates = [text.replace("{split}", "{part8}") for text in dataset.image_templates]
        remedy += f": for directories, set {format_setting('images', templates)}"
    raise InputError(
        f"The given split puts a group, or copies of one image, on two sides ({len(conflicts)}): "
        f"{format_list(conflicts, 5)}. {remedy}. If equal IDs are different people, set "
        "`data.group: image`."
    )


def remove_label_conflicts(dataset: Dataset) -> Dataset:
    """Drop and name identical images with different labels.

    A published data set keeps them, as its splits are fixed. Raises `InputError` if they are
    1% of the data or more, which points to a systematic error.
    """
    copies = defaultdict(list)
    for sample in dataset.samples:
        if sample.label and sample.image_digest and not sample.is_blank:
            copies[sample.image_digest].append(sample)
    conflicts = [c for c in copies.values() if len({sample.label for sample in c}) > 1]
    if not conflicts:
        return dataset
    images = {sample.image for samples in conflicts for sample in samples}
    examples = format_list((" = ".join(f"{s.image} ({s.label})" for s in c) for c in conflicts), 20)
    if dataset.is_published:
        return dataset.add_notes(f"Identical images with conflicting labels: {examples}")
    if len(images) >= _MAX_CONFLICT_SHARE * len(dataset.samples):
        raise InputError(
            f"Identical images with conflicting labels are {len(images)} of "
            f"{len(dataset.samples)}, and the limit is 1%: {examples}. Correct their labels, or "
            "leave them out with data.ignore."
        )
    dataset = dataset.count_exclusion(Exclusion.CONFLICTING_LABELS, len(images))
    return dataset.replace_samples(s for s in dataset.samples if s.image not in images).add_notes(
        f"{len(images)} identical images with conflicting labels are left out: {examples}."
    )


def find_leaked_samples(
    name: str,
    external: Dataset,
    seen: Sequence[tuple[Sample, bool]],
    shared_ids: bool | None,
    directory: CacheDirectory,
) -> set[int]:
    """Return the indices of external samples whose patient or picture is in `seen`.

    `seen` has the training and validation samples under their original IDs, each with whether
    its data set is published. Raises `InputError` if equal IDs may be unrelated.
    """
    seen_samples = [sample for sample, _ in seen]
    leaked = {j for _, j in find_shared_images(seen_samples, external.samples, directory)}
    content_keys = {key for sample in seen_samples for key in get_content_keys(sample)}
    is_published_id = {id_: is_published for s, is_published in seen for id_ in _get_ids(s)}
    ambiguous_ids = set()
    for index, sample in enumerate(external.samples):
        if content_keys.intersection(get_content_keys(sample)):
            leaked.add(index)
        for id_ in _get_ids(sample) & is_published_id.keys() if shared_ids is not False else ():
            if shared_ids or is_published_id[id_] or _DISTINCTIVE_ID.search(id_):
                leaked.add(index)
            else:
                ambiguous_ids.add(id_)
    if ambiguous_ids:
        key = f"external.{name}.shared_ids"
        raise InputError(
            f"data.external.{name} has patient or lesion IDs that the training data has too: "
            f"{format_list(sorted(ambiguous_ids))}. If they are the same people, set "
            f"{format_setting(key, True)}, and they leave the external set. If the numbering is "
            f"unrelated, set {format_setting(key, False)}."
        )
    return leaked


def _get_ids(sample: Sample) -> set[str]:
    return {sample.group.lower(), *(id_ for _, id_ in sample.linked_groups)} - {""}

"""Reading of a data directory into samples, with every file accounted for."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..common.config import match_case_insensitive
from ..common.errors import InputError
from ..common.formatting import format_list
from ..config import SPLITS, ColumnConfig, DatasetConfig
from ..names import get_stem
from ..probing import FileProber
from ..scalar_columns import ScalarColumns
from ..schema import Dataset, Exclusion
from .class_files import assign_class_files
from .file_index import FileIndex
from .generic import read_generic_dataset
from .isic import read_isic_dataset
from .kvasir import recognize_kvasir

_GENERIC_KINDS = ("directory", "group")


def read_dataset(config: DatasetConfig, prober: FileProber, is_external: bool = False) -> Dataset:
    """Read a layout, and apply the user's class names, positive classes and groups.

    There is one sample for each file. Raises `InputError` if the layout is ambiguous.
    """
    index = FileIndex.scan_directory(config.path, config.ignore or ())
    # A published data set's table can have a fold column too.
    is_described = config.columns != ColumnConfig(fold=config.columns.fold) or any(
        setting is not None for setting in (config.images, config.masks, config.table)
    )
    dataset = None if is_described else read_isic_dataset(index, is_external)
    if dataset is None:
        dataset = recognize_kvasir(read_generic_dataset(index, config, prober))
    if not dataset.samples and not dataset.problems:
        raise InputError(f"{config.path} was read as {dataset.layout}, and lists no image.")
    dataset = _apply_positive(_rename_classes(dataset, config), config)
    dataset = _drop_unannotated(_apply_grouping(dataset, config))
    if not dataset.problems:
        dataset = assign_class_files(dataset, config, index)
    if config.finding_cells and not dataset.findings:
        dataset = dataset.add_problems(
            "data.finding_cells has no effect, as there are no findings."
        )
    used_paths = [index.get_path(name) for name in dataset.table_files]
    used_paths += [path for sample in dataset.samples for path in sample.paths]
    given_splits = {sample.split for sample in dataset.samples}
    return replace(
        dataset,
        ignored_files=index.count_unused_files(used_paths),
        given_splits=tuple(split for split in SPLITS if split in given_splits),
    )


def _match_class(name: str, names: Sequence[str], key: str) -> str:
    return match_case_insensitive(name, names, f"{key}: the data has no class '{name}'.")


def _rename_classes(dataset: Dataset, config: DatasetConfig) -> Dataset:
    if not config.rename:
        return dataset
    old_names = (*dataset.classes, *dataset.findings)
    names = {_match_class(old, old_names, "rename"): new for old, new in config.rename.items()}

    def rename_all(classes: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names.get(name, name) for name in classes))

    samples = (
        s._replace(
            label=names.get(s.label, s.label), findings=s.findings and rename_all(s.findings)
        )
        for s in dataset.samples
    )
    return replace(
        dataset,
        samples=tuple(samples),
        classes=rename_all(dataset.classes),
        positive=rename_all(dataset.positive),
        findings=tuple(sorted(rename_all(dataset.findings))),
    )


def _apply_positive(dataset: Dataset, config: DatasetConfig) -> Dataset:
    if config.positive is None:
        return dataset
    positive = {_match_class(name, dataset.classes, "data.positive") for name in config.positive}
    if len(positive) == len(dataset.classes):
        raise InputError("data.positive names every class, which leaves no negative one.")
    return replace(dataset, positive=tuple(name for name in dataset.classes if name in positive))


def _apply_grouping(dataset: Dataset, config: DatasetConfig) -> Dataset:
    if config.group == "image":
        samples = (sample._replace(group="", linked_groups=()) for sample in dataset.samples)
        return replace(dataset, samples=tuple(samples), grouping="image")
    if config.group_pattern is None:
        return dataset
    pattern = re.compile(config.group_pattern)
    samples, unmatched = [], []
    for sample in dataset.samples:
        match = pattern.search(get_stem(sample.image)) or pattern.search(sample.image)
        group = match and match[min(pattern.groups, 1)]
        if group:
            # Patient and lesion IDs still join the pattern's groups.
            links = tuple(link for link in sample.linked_groups if link[0] not in _GENERIC_KINDS)
            samples.append(sample._replace(group=group.lower(), linked_groups=links))
        else:
            unmatched.append(sample.image)
    if unmatched:
        raise InputError(f"data.group_pattern matches nothing in: {format_list(unmatched)}.")
    return replace(dataset, samples=tuple(samples), grouping="file-name pattern")


def _drop_unannotated(dataset: Dataset) -> Dataset:
    annotated = [
        s
        for s in dataset.samples
        if s.label or s.masks or s.findings is not None or s.has_unknown_findings
    ]
    if len(annotated) == len(dataset.samples) or (not annotated and dataset.problems):
        return dataset
    if not annotated:
        columns = ScalarColumns(dataset.metadata_columns, dataset.samples).list_numeric_names()
        if columns:
            return dataset.add_notes(
                "No image has a label or a mask, so only a task on a numeric column can train: "
                f"{format_list(columns)}. If the table has a label, set data.columns.label."
            )
        return dataset.add_problems(
            "No image has a label or a mask. Set data.columns.label to the table's label column, "
            'or say where the label is in the path, as in `data.images: "{label}_{id}.png"`.'
        )
    annotated_images = {sample.image for sample in annotated}
    names = [sample.image for sample in dataset.samples if sample.image not in annotated_images]
    dataset = dataset.count_exclusion(Exclusion.UNANNOTATED, len(names))
    return dataset.replace_samples(annotated).add_notes(
        f"{len(names)} images have neither label nor mask and are not used: {format_list(names)}."
    )

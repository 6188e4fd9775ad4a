"""`inspect`: what was read from a data set, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .cache import ImageCache
from .cache_directory import CacheDirectory
from .collection import MAIN_DATASET, create_cache, select_samples
from .common.errors import InputError
from .common.formatting import format_list, format_setting
from .common.table_io import write_table
from .config import DataConfig
from .contact_sheet import draw_contact_sheet, get_sheet_format
from .counts import count_splits
from .decoding.images import resize_image
from .loading import fit_intensity_range, load_dataset
from .probing import FileProber
from .readers.fold_column import note_unused_fold_columns, read_fold_column
from .schema import Dataset, MaskCoding, Sample
from .splitting.assignment import assign_groups
from .splitting.groups import get_file_name
from .splitting.leakage import require_groups
from .splitting.partition import split_grouped_datasets
from .transforms import TransformList

INSPECTED_IMAGE_SIZE = 64
_SAMPLE_COLUMNS = (
    *("image", "mask", "label", "group", "split", "mean_intensity", "foreground_fraction"),
)


@dataclass(frozen=True)
class Inspection:
    """Counts are of all that was read, before `limit` and before conflicts are left out."""

    layout: str
    image_templates: list[str]
    mask_templates: list[str]
    tables: list[str]
    images: int
    masks: int
    empty_masks: int
    groups: int
    """As the data names them. A file without a group is one of its own."""
    joined_groups: int
    """After joining groups that share a picture or an ID. These are what is split."""
    largest_group: int
    """The number of images in the largest joined group."""
    grouping: str
    classes: dict[str, int]
    positive: list[str]
    mask_classes: dict[str, int]
    """Empty for binary masks, unless `data.mask_classes` names their class."""
    findings: dict[str, int]
    images_without_findings: int
    columns: list[str]
    """The table's further columns, which are kept with each sample."""
    splits: dict[str, int]
    """Those that the data gives."""
    sizes: dict[str, int]
    window: list[float] | None
    """The intensity range of deep images."""
    duplicates: list[list[str]]
    ignored_files: dict[str, int]
    notes: list[str]
    problems: list[str]
    """While there is any, nothing can be trained on this data."""
    has_test_split: bool
    """Whether the data gives one."""
    fold_column: str | None
    """The column that gives the folds, if it is in use."""
    folds: dict[str, dict[str, Any]]
    """The counts of each fold's splits, by its name. Empty without folds, or with problems."""


def inspect(
    data: str | Path | DataConfig,
    sheet: str | Path | None = None,
    augment: str | TransformList = "sst",
    samples: str | Path | None = None,
) -> Inspection:
    """Read and decode every file of a data set.

    `sheet` is an image to draw samples into, under `augment`, and `samples` a CSV file to list
    them in. Raises `InputError` if the layout is ambiguous or an output cannot be written.
    """
    config = data
    if not isinstance(config, DataConfig):
        config = DataConfig(path=Path(config), image_size=INSPECTED_IMAGE_SIZE)
    if sheet:
        get_sheet_format(Path(sheet))
    directory = CacheDirectory(config.cache, config.cache_limit_gb)
    prober = FileProber(config.path, directory)
    loaded = _add_given_folds(load_dataset(config, prober), config)
    grouped = assign_groups({MAIN_DATASET: loaded}, directory)[MAIN_DATASET]
    dataset, folds = _split_dataset(loaded, grouped, config, prober)
    splits = {sample.image: sample.split for fold in folds[:1] for sample in fold.samples}
    readable = dataset.replace_samples(s for s in dataset.samples if s.image_digest)
    is_complete = len(splits) == len(readable.samples)
    cache = create_cache(readable, config, config, variant="" if is_complete else "inspect")
    try:
        if readable.samples:
            cache.load_images()
    except InputError as error:
        dataset = dataset.add_problems(*str(error).splitlines())
        cache = replace(cache, samples=())
    try:
        if sheet and cache.samples:
            draw_contact_sheet(cache, augment, Path(sheet))
        if samples:
            _write_samples(Path(samples), dataset, splits, cache, config.path)
    except OSError as error:
        raise InputError(f"Cannot write {sheet or samples}: {error.strerror}.") from error
    return _count_samples(loaded, dataset, folds, has_explicit_classes=bool(config.mask_classes))


def _add_given_folds(dataset: Dataset, config: DataConfig) -> Dataset:
    """Read the fold column if `config` asks for folds. Otherwise, note that there is one."""
    if config.split.folds or config.columns.fold:
        try:
            return read_fold_column(dataset, config)
        except InputError as error:
            return dataset.add_problems(str(error))
    return note_unused_fold_columns(dataset, config)


def _split_dataset(
    loaded: Dataset, grouped: Dataset, config: DataConfig, prober: FileProber
) -> tuple[Dataset, list[Dataset]]:
    """Return all samples, with the split's notes and range, and those that each fold uses.

    A single split is one fold, and an invalid split is none.
    """
    try:
        datasets, cross_validation = split_grouped_datasets(
            {MAIN_DATASET: loaded},
            {MAIN_DATASET: grouped},
            {MAIN_DATASET: config},
            config.split,
            {config.path: prober},
        )
    except InputError as error:
        return fit_intensity_range(grouped, config, prober).add_problems(str(error)), []
    split = datasets[MAIN_DATASET]
    folds = [
        select_samples(split, config, cross_validation, fold)
        for fold in range(cross_validation.fold_count if cross_validation else 1)
    ]
    image_folds = {sample.image: sample.fold for sample in split.samples}
    dataset = folds[0].replace_samples(
        sample._replace(fold=image_folds.get(sample.image)) for sample in grouped.samples
    )
    try:
        require_groups(dataset)
    except InputError as error:
        dataset = dataset.add_notes(str(error))
    return dataset, folds


def _count_samples(
    loaded: Dataset, dataset: Dataset, folds: Sequence[Dataset], has_explicit_classes: bool
) -> Inspection:
    samples = dataset.samples
    copies = defaultdict(dict)
    for sample in samples:
        if sample.file_digest:
            copies[sample.file_digest][get_file_name(sample)] = None
    labels = Counter(sample.label for sample in samples)
    mask_classes = Counter(name for sample in samples for name in sample.mask_classes)
    mask_class_names = dataset.mask_coding.class_names
    if len(mask_class_names) == 1 and not has_explicit_classes:
        mask_class_names = []
    group_sizes = Counter(sample.group for sample in samples)
    findings = Counter(name for sample in samples for name in sample.findings or ())
    sizes = Counter(f"{s.size[0]}x{s.size[1]}" for s in samples if s.image_digest)
    return Inspection(
        layout=dataset.layout,
        image_templates=list(dataset.image_templates),
        mask_templates=list(dataset.mask_templates),
        tables=list(dataset.tables),
        images=len(samples),
        masks=sum(bool(sample.masks) for sample in samples),
        empty_masks=sum(bool(s.mask_digest) and not s.mask_classes for s in samples),
        groups=len({sample.group or (get_file_name(sample),) for sample in loaded.samples}),
        joined_groups=len(group_sizes),
        largest_group=max(group_sizes.values(), default=0),
        grouping=dataset.grouping,
        classes={name: labels[name] for name in dataset.classes},
        positive=list(dataset.positive),
        mask_classes={name: mask_classes[name] for name in mask_class_names},
        findings=dict(sorted(findings.items())),
        images_without_findings=sum(
            sample.findings == () and not sample.has_unknown_findings for sample in samples
        ),
        columns=list(dataset.metadata_columns),
        splits=dict(Counter(sample.split for sample in loaded.samples if sample.split)),
        sizes=dict(sizes.most_common()),
        window=list(dataset.intensity_range[:2]) if dataset.intensity_range else None,
        duplicates=[list(names) for names in copies.values() if len(names) > 1],
        ignored_files=dict(dataset.ignored_files),
        notes=[*dataset.notes, *_describe_mask_classes(dataset.mask_coding, has_explicit_classes)],
        problems=list(dataset.problems),
        has_test_split=loaded.has_test_split,
        fold_column=dataset.fold_column or None,
        folds={
            dataset.get_fold_name(index): count_splits(fold)
            for index, fold in enumerate(folds)
            if len(folds) > 1 and not dataset.problems
        },
    )


def _describe_mask_classes(coding: MaskCoding, has_explicit_classes: bool) -> list[str]:
    if len(coding.classes) == 1:
        return []
    relation = "exclude each other" if coding.is_exclusive else "may overlap"
    note = f"The mask classes {format_list(coding.class_names)} {relation}."
    if coding.is_exclusive and not has_explicit_classes:
        setting = format_setting("mask_classes", {"disc": [1, 2], "cup": [2]})
        note += f" To name them, or if one lies within another, say so as in {setting}."
    return [note]


def _write_samples(
    path: Path, dataset: Dataset, splits: dict[str, str], cache: ImageCache, data_path: Path
) -> None:
    images = cache.load_images() if cache.samples else None
    prefix = f"{data_path if data_path.is_dir() else data_path.parent}/"
    fold_columns = ["fold"] if any(s.fold is not None for s in dataset.samples) else []

    def format_row(sample: Sample) -> Sequence[object]:
        intensity = foreground = ""
        if images and sample.image in cache.rows:
            size = cache.image_size
            means = resize_image(images[cache.rows[sample.image]], size, size).mean(axis=(0, 1))
            intensity = round(float(means[:3].mean()), 2)
            foreground = round(float(means[3]) / 255, 5) if sample.masks else ""
        masks = "|".join(dict.fromkeys(mask.path.removeprefix(prefix) for mask in sample.masks))
        label = sample.label or "|".join(sample.findings or ())
        split = splits.get(sample.image, "unused")
        metadata = sample.metadata or [""] * len(dataset.metadata_columns)
        row = [sample.image, masks, label, sample.group, split, intensity, foreground, *metadata]
        if fold_columns:
            row.append("" if sample.fold is None else dataset.get_fold_name(sample.fold))
        return row

    reserved = (*_SAMPLE_COLUMNS, *fold_columns)
    columns = [f"table.{c}" if c in reserved else c for c in dataset.metadata_columns]
    write_table(path, [*_SAMPLE_COLUMNS, *columns, *fold_columns], map(format_row, dataset.samples))

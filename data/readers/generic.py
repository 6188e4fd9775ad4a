"""Any data set that is not a published one: path templates, tables and COCO files combined."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..common.table_io import unify_spelling
from ..config import DatasetConfig
from ..names import get_stem, has_mask_name, normalize_id
from ..probing import FileProber, ImageProbe
from ..schema import Dataset, MaskSource, Sample
from .coco import read_coco_files
from .file_index import FileIndex, count_patterns
from .findings import describe_findings
from .image_templates import LayoutHints, classify_level
from .layout import Layout, resolve_layout
from .lookup import FileLookup
from .roles import FileRoles, classify_files
from .run_length_order import set_run_length_order
from .split_lists import apply_split_lists
from .table import Annotations, find_conflicting_cells, list_problem, merge_samples, read_tables
from .table_selection import select_tables

_PATIENT_IN_NAME = re.compile(r"(?<![a-z])(patient|person|subject|subj?|case)[-_ ]?\d+", re.I)
_UNSUPPORTED_SUFFIXES = (
    *(".mha", ".mhd", ".nrrd", ".hdr", ".mgz", ".npy", ".npz", ".mat", ".h5", ".hdf5"),
    *(".svs", ".ndpi", ".czi", ".heic", ".avif", ".xml", ".zip", ".tar", ".7z"),
)


def read_generic_dataset(index: FileIndex, config: DatasetConfig, prober: FileProber) -> Dataset:
    """Raises `InputError` if there are no images, or if the layout or a table is ambiguous."""
    roles = classify_files(index, prober)
    patient_ids = {
        name: normalize_id(probe.patient_id)
        for name, probe in roles.probes.items()
        if isinstance(probe, ImageProbe) and probe.patient_id
    }
    lookup = FileLookup(index, roles.probes.keys() - roles.suspects, roles.photos, patient_ids)
    annotations, tables, table_files = _read_annotations(index, config, roles, lookup)
    listed_samples, problems = merge_samples(annotations.samples)
    if not tables and not roles.probes:
        raise InputError(
            f"{index.root} has no PNG, JPEG, TIFF, DICOM or NIfTI images. Its files: "
            f"{format_list(index.count_unused_files(())) or 'none'}."
        )
    if tables and not listed_samples:
        raise InputError(f"{index.get_path(tables[0])} lists no image.")
    classes = {sample.label for sample in listed_samples} - {""}
    hints = LayoutHints(
        table_classes=classes if annotations.has_labels or config.columns.label == () else None,
        has_groups=bool(annotations.grouping or patient_ids),
        has_dicom_ids=bool(patient_ids),
    )
    listed_images = {sample.image for sample in listed_samples} if tables else None
    layout = resolve_layout(roles, config, hints, listed_images, annotations.has_masks)
    samples = listed_samples or [Sample(name, index.get_path(name)) for name in layout.images]
    if config.images:
        samples = [s for s in samples if s.image in layout.images or s.image not in roles.probes]
    samples = set_run_length_order(samples, config.rle_order)
    problems += _check_table_against_layout(samples, layout, roles, annotations)
    samples = _apply_layout(samples, layout, index, patient_ids, hints)
    if not any(sample.split for sample in samples) and config.columns.split is None:
        samples, list_names = apply_split_lists(samples, index, lookup)
        table_files += list_names
    if not any(sample.group for sample in samples):
        samples = _group_by_file_name(samples)
    problems += _check_unused_annotations(samples, annotations, index, config)
    for title, cells in annotations.unresolved.items():
        problems += list_problem(title, cells)
    grouping = annotations.grouping
    if not grouping and any(sample.group for sample in samples):
        is_directory = any("group" in fields for fields in layout.images.values())
        grouping = "directory" if is_directory and not patient_ids else "patient"
    classes = {sample.label for sample in samples} - {""}
    return Dataset(
        layout="table" if tables else "class folders" if classes else "images with masks",
        samples=tuple(samples),
        classes=tuple(sorted(classes)),
        positive=_find_positive_classes(classes) if annotations.has_labels else (),
        findings=tuple(sorted({name for sample in samples for name in sample.findings or ()})),
        metadata_columns=tuple(annotations.metadata_columns),
        label_columns=tuple(annotations.label_columns),
        conflicting_cells=find_conflicting_cells(annotations),
        grouping=grouping,
        image_templates=tuple(layout.image_templates),
        mask_templates=tuple(layout.mask_templates),
        tables=tuple(tables),
        table_files=tuple(table_files),
        mask_value_names=annotations.mask_value_names,
        notes=(
            *_describe_unused_images(samples, layout, roles, index),
            *_describe_other_labels(layout, annotations, config),
            *describe_findings(samples, annotations.assumed_negative_count),
        ),
        problems=(*layout.problems, *problems),
    )


def _read_annotations(
    index: FileIndex, config: DatasetConfig, roles: FileRoles, image_lookup: FileLookup
) -> tuple[Annotations, list[str], list[str]]:
    """Return what the tables and COCO files say, their names, and their files."""
    # An empty mask is blank, so it is neither a photograph nor a candidate.
    mask_lookup = FileLookup(index, roles.probes.keys() - roles.photos, roles.candidates, {})
    tables = select_tables(index, image_lookup, config)
    annotations = read_tables(tables, index, image_lookup, mask_lookup, config)
    coco_files = []
    # Beside mask files, polygons are only the source that those were rendered from.
    has_mask_files = len(roles.suspects) > len(roles.photos) / 2
    if config.masks is None and not annotations.has_masks and not has_mask_files:
        table_samples = list(annotations.samples)
        coco_files = read_coco_files(index, image_lookup, annotations)
        if table_samples:
            listed_images = {sample.image for sample in table_samples}
            annotations.samples = [s for s in annotations.samples if s.image in listed_images]
    names = [table.name for table in tables]
    return annotations, names + coco_files, [table.file_name for table in tables] + coco_files


def _apply_layout(
    samples: Sequence[Sample],
    layout: Layout,
    index: FileIndex,
    patient_ids: Mapping[str, str],
    hints: LayoutHints,
) -> list[Sample]:
    """Fill in what the tables leave open from the path's fields and the DICOM header."""
    all_fields = [layout.images.get(sample.image, {}) for sample in samples]
    labels = unify_spelling([fields.get("label", "") for fields in all_fields])
    has_table_splits = any(sample.split for sample in samples)
    # An anonymiser may have given every file one ID.
    has_patients = len(set(patient_ids.values())) > 1 or not any(
        sample.group or "group" in fields
        for sample, fields in zip(samples, all_fields, strict=True)
    )
    completed = []
    for sample, fields, label in zip(samples, all_fields, labels, strict=True):
        ids = {
            "patient": patient_ids.get(sample.image, "") if has_patients else "",
            "directory": normalize_id(fields.get("group", "")),
        }
        links = [(kind, value) for kind, value in ids.items() if value]
        masks = (MaskSource(index.get_path(name)) for name in layout.masks.get(sample.image, ()))
        completed.append(
            sample._replace(
                masks=tuple(dict.fromkeys((*sample.masks, *masks))),
                label=label if hints.table_classes is None else sample.label,
                group=sample.group or (links[0][1] if links else ""),
                linked_groups=(*sample.linked_groups, *links),
                split=sample.split if has_table_splits else fields.get("split", ""),
            )
        )
    return completed


def _group_by_file_name(samples: list[Sample]) -> list[Sample]:
    """Use IDs such as `person12` if most names have one, and some share it."""
    matches = [_PATIENT_IN_NAME.search(get_stem(sample.image)) for sample in samples]
    ids = [match[0].lower() for match in matches if match]
    if len(ids) <= len(samples) / 2 or not 1 < len(set(ids)) < len(ids):
        return samples
    return [
        sample._replace(group=match[0].lower()) if match else sample
        for sample, match in zip(samples, matches, strict=True)
    ]


def _check_table_against_layout(
    samples: Sequence[Sample], layout: Layout, roles: FileRoles, annotations: Annotations
) -> Iterator[str]:
    listed_masks = [sample.image for sample in samples if sample.image in roles.named_masks]
    if listed_masks:
        yield (
            f"{list_problem('The table lists masks as images', listed_masks)[0]}. Remove those "
            "rows, or if they are images, rename them."
        )
    classes = {normalize_id(sample.label) for sample in samples}
    conflicts = []
    for sample in samples if annotations.has_labels else []:
        directory_label = normalize_id(layout.images.get(sample.image, {}).get("label", ""))
        if sample.label and directory_label in classes - {"", normalize_id(sample.label)}:
            conflicts.append(f"{sample.image} ({sample.label})")
    if conflicts:
        templates = [text.replace("{label}", "{part9}") for text in layout.image_templates]
        yield (
            f"{list_problem('The table and the directory give different labels', conflicts)[0]}. "
            f"If the table is right, set {format_setting('images', templates)}."
        )


def _check_unused_annotations(
    samples: Sequence[Sample], annotations: Annotations, index: FileIndex, config: DatasetConfig
) -> Iterator[str]:
    has_labels = any(sample.label or sample.findings is not None for sample in samples)
    if annotations.label_candidates and not has_labels:
        columns = dict.fromkeys(annotations.label_candidates)
        options = (format_setting("columns.label", column) for column in columns)
        yield (
            f"The table has no label column by name. Set {format_list(options, 6)}, or "
            f"{format_setting('columns.label', [])} if it has no labels."
        )
    if config.masks is None and not any(sample.masks for sample in samples):
        names = [n for n in index.files if n.lower().endswith(_UNSUPPORTED_SUFFIXES)]
        if patterns := list(count_patterns(filter(has_mask_name, names))):
            yield (
                f"{format_list(patterns, 3)} look like masks in a format that is not supported. "
                f"Convert them to PNG or NIfTI, or set {format_setting('masks', [])}."
            )
    if config.rle_order and not any(mask.encoding for s in samples for mask in s.masks):
        yield "data.rle_order has no effect, as no table has a run-length column."


def _describe_unused_images(
    samples: Sequence[Sample], layout: Layout, roles: FileRoles, index: FileIndex
) -> Iterator[str]:
    used_paths = {path for sample in samples for path in sample.paths}
    names = [name for name in roles.probes if index.get_path(name) not in used_paths]
    if names and not layout.problems:
        yield (
            f"{len(names):,} image files are in no table row or template, and are not used: "
            f"{format_list(count_patterns(names), 5)}."
        )


def _describe_other_labels(
    layout: Layout, annotations: Annotations, config: DatasetConfig
) -> Iterator[str]:
    if annotations.has_labels and annotations.label_candidates:
        columns = dict.fromkeys(annotations.label_candidates)
        options = (format_setting("columns.label", column) for column in columns)
        yield f"The table has further label columns. To use one, set {' or '.join(options)}."
    values = defaultdict(set)
    for fields in layout.images.values():
        for field, value in fields.items():
            values[field].add(value)
    if config.images or annotations.has_labels or "label" not in values:
        return
    for field, names in values.items():
        if (
            field.startswith("part")
            and names - values["label"]
            and classify_level(names) == "words"
        ):
            yield (
                f"The classes are {format_list(sorted(values['label']), 4)}. To use "
                f"{format_list(sorted(names), 4)} instead, swap {{label}} and {{{field}}} in "
                "data.images."
            )


def _find_positive_classes(classes: set[str]) -> tuple[str, ...]:
    if {name.lower() for name in classes} not in ({"0", "1"}, {"false", "true"}):
        return ()
    return tuple(name for name in classes if name.lower() in ("1", "true"))

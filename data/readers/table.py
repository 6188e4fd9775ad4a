"""The rows of a user's tables, as samples."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..common.table_io import Table, normalize_cell
from ..config import ColumnConfig, DatasetConfig, FindingCellConfig
from ..decoding.encoded_masks import encode_runs
from ..names import normalize_id, parse_split
from ..schema import MaskSource, Sample
from .columns import ColumnRoles, assign_roles
from .file_index import FileIndex
from .findings import RowFindings, read_flag_findings, resolve_empty_lists
from .labels import normalize_labels, read_flag_columns, select_one_hot_classes, split_findings
from .lookup import FileLookup
from .table_selection import ImageTable

_MAX_ONE_HOT_ERROR_SHARE = 0.02


@dataclass
class Annotations:
    """What tables and COCO files say. An image may have several samples until they are merged."""

    samples: list[Sample] = field(default_factory=list)
    metadata_columns: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    grouping: str = ""
    has_labels: bool = False
    has_masks: bool = False
    label_candidates: list[str] = field(default_factory=list)
    assumed_negative_count: int = 0
    mask_value_names: dict[int, str] = field(default_factory=dict)
    unresolved: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The cells that name no single file, under their problem's title."""

    def resolve_cell(
        self, lookup: FileLookup, kind: str, cell: str, table_name: str, split: str = ""
    ) -> str:
        """Return the one file that `cell` names. Otherwise record the problem, and return ""."""
        names = lookup.find_files(cell, table_name, split)
        if len(names) == 1:
            return names[0]
        if names:
            title = f"Names that fit several {kind}, and need their directories"
            self.unresolved[title].append(f"{cell} ({format_list(names, 3)})")
        elif not lookup.is_excluded(cell):
            self.unresolved[f"Missing {kind}"].append(cell)
        return ""


def read_tables(
    tables: Sequence[ImageTable],
    index: FileIndex,
    image_lookup: FileLookup,
    mask_lookup: FileLookup,
    config: DatasetConfig,
) -> Annotations:
    """Raises `InputError` for a cell that cannot be interpreted, with its line."""
    annotations = Annotations()
    roles = [assign_roles(t.table, t.image_column, _fit_columns(t, tables, config)) for t in tables]
    annotations.metadata_columns = list(dict.fromkeys(name for r in roles for name in r.metadata))
    annotations.label_columns = [r.labels[0] for r in roles if len(r.labels) == 1]
    has_label_cell: list[bool] = []
    for source, table_roles in zip(tables, roles, strict=True):
        annotations.label_candidates += table_roles.label_candidates
        annotations.has_masks |= bool(table_roles.masks or table_roles.run_lengths)
        samples = _read_rows(
            source, table_roles, index, image_lookup, mask_lookup, annotations, config
        )
        annotations.samples += samples
        has_label_cell += [len(table_roles.labels) == 1 or bool(s.label) for s in samples]
    _interpret_labels(annotations, has_label_cell, config.finding_cells or FindingCellConfig())
    annotations.has_labels = any(s.label or s.findings is not None for s in annotations.samples)
    return annotations


def merge_samples(samples: Iterable[Sample]) -> tuple[list[Sample], list[str]]:
    """Return one sample for each image, sorted, and the problem if its rows disagree."""
    merged: dict[str, Sample] = {}
    conflicts = []
    for sample in samples:
        first = merged.setdefault(sample.image, sample)
        if first is sample:
            continue
        values = {}
        for name in ("label", "findings", "group", "split"):
            old, new = getattr(first, name), getattr(sample, name)
            if old not in ("", None) and new not in ("", None) and old != new:
                conflicts.append(f"{sample.image} ('{old}' and '{new}')")
            values[name] = new if old in ("", None) else old
        annotated = [s for s in (first, sample) if s.findings is not None] or (first, sample)
        values["has_unknown_findings"] = any(s.has_unknown_findings for s in annotated)
        merged[sample.image] = first._replace(
            masks=tuple(dict.fromkeys((*first.masks, *sample.masks))),
            linked_groups=tuple(dict.fromkeys((*first.linked_groups, *sample.linked_groups))),
            metadata=merge_cells(first.metadata, sample.metadata),
            **values,
        )
    problems = [
        f"{problem}. An image has one row, with any findings in one cell, as in Mass|Edema."
        for problem in list_problem("Conflicting rows for one image", conflicts)
    ]
    return [merged[image] for image in sorted(merged)], problems


def find_conflicting_cells(annotations: Annotations) -> dict[str, list[str]]:
    """Return, for each further column, the images that have several values in it."""
    conflicts = defaultdict(list)
    merged: dict[str, tuple[str, ...]] = {}
    for sample in annotations.samples:
        if sample.image not in merged:
            merged[sample.image] = sample.metadata
            continue
        merged[sample.image] = merge_cells(merged[sample.image], sample.metadata)
        cells = zip(
            annotations.metadata_columns, merged[sample.image], sample.metadata, strict=False
        )
        for column, kept, cell in cells:
            if normalize_cell(cell) not in ("", normalize_cell(kept)):
                conflicts[column].append(f"{sample.image} ('{kept}' and '{cell}')")
    return dict(conflicts)


def merge_cells(cells: Sequence[str], other_cells: Sequence[str]) -> tuple[str, ...]:
    """Fill in the cells that are empty or missing from another row."""
    pairs = zip_longest(cells, other_cells, fillvalue="")
    return tuple(old if normalize_cell(old) else new or old for old, new in pairs)


def list_problem(title: str, examples: Sequence[str]) -> list[str]:
    """Return one message with a count and a few examples, or none if there are no examples."""
    examples = list(dict.fromkeys(examples))
    return [f"{title} ({len(examples):,}): {format_list(examples, 10)}"] if examples else []


def _fit_columns(
    source: ImageTable, tables: Sequence[ImageTable], config: DatasetConfig
) -> ColumnConfig:
    """Of several tables, only one has to have each column that `data.columns` names."""
    changes = {}
    for role in ("label", "mask", "group", "split"):
        names = getattr(config.columns, role) or ()
        owners = [t for t in tables if all(t.table.find_column(name) for name in names)]
        if owners and not any(owner is source for owner in owners):
            changes[role] = ()
    return config.columns.model_copy(update=changes)


def _read_rows(
    source: ImageTable,
    roles: ColumnRoles,
    index: FileIndex,
    image_lookup: FileLookup,
    mask_lookup: FileLookup,
    annotations: Annotations,
    config: DatasetConfig,
) -> list[Sample]:
    table = source.table
    image_cells = [normalize_cell(cell) for cell in table.get_column(roles.image)]
    labels, findings = _read_labels(table, roles, config.finding_cells or FindingCellConfig())
    annotations.assumed_negative_count += sum(row.has_assumed_negatives for row in findings)
    group_columns = roles.groups
    if source.is_per_patient and not group_columns:
        group_columns = [("patient", roles.image)]
    groups = _read_groups(table, group_columns, config)
    if group_columns and not annotations.grouping:
        annotations.grouping = group_columns[0][0]
    splits = _read_splits(table, roles.split) if roles.split else [source.split] * len(table.rows)
    encoded_masks: Sequence[tuple[MaskSource, ...]] = [()] * len(table.rows)
    if roles.run_lengths:
        # With several rows for an image, the class is that of each row's mask.
        is_per_class = len(set(zip(image_cells, labels, strict=True))) > len(set(image_cells))
        mask_classes = labels if is_per_class else None
        encoded_masks = _read_run_lengths(table, roles.run_lengths, mask_classes, annotations)
        labels = [""] * len(labels) if is_per_class else labels
    mask_columns = [table.get_column(column) for column in roles.masks]
    metadata = [
        table.get_column(name) if name in roles.metadata else [""] * len(table.rows)
        for name in annotations.metadata_columns
    ]
    samples = []
    for row, cell in enumerate(image_cells):
        if not cell:
            line_number = table.line_numbers[row]
            raise InputError(f"{table.path}, line {line_number}: the image cell is empty.")
        names = image_lookup.find_patient_files(cell) if source.is_per_patient else []
        if not names:
            names = [
                annotations.resolve_cell(
                    image_lookup, "images", cell, source.file_name, splits[row]
                )
            ]
            if not names[0] and image_lookup.is_excluded(cell):
                continue
        masks = list(encoded_masks[row])
        for mask_cells in mask_columns:
            for part in filter(None, re.split(r" *[|;] *", normalize_cell(mask_cells[row]))):
                name = annotations.resolve_cell(
                    mask_lookup, "masks", part, source.file_name, splits[row]
                )
                masks += [MaskSource(index.get_path(name))] if name else []
        samples += [
            Sample(
                image=name or cell,
                path=index.get_path(name),
                masks=tuple(masks),
                label=labels[row],
                findings=findings[row].findings,
                has_unknown_findings=findings[row].is_unknown,
                group=groups[row][0][1] if groups[row] else "",
                linked_groups=groups[row],
                split=splits[row],
                metadata=tuple(column[row] for column in metadata),
            )
            for name in names
        ]
    return samples


def _read_labels(
    table: Table, roles: ColumnRoles, config: FindingCellConfig
) -> tuple[list[str], list[RowFindings]]:
    no_labels, no_findings = [""] * len(table.rows), [RowFindings()] * len(table.rows)
    if len(roles.labels) <= 1:
        return table.get_column(*roles.labels), no_findings
    rows = read_flag_columns(table, roles.labels)
    # A few exceptions are mistakes in a one-hot table, and not evidence of several findings.
    if sum(len(row) != 1 for row in rows) <= _MAX_ONE_HOT_ERROR_SHARE * len(rows):
        return select_one_hot_classes(table, roles.labels, rows), no_findings
    return no_labels, read_flag_findings(table, roles.labels, config)


def _interpret_labels(
    annotations: Annotations, has_label_cell: Sequence[bool], config: FindingCellConfig
) -> None:
    """Read the label cells of all tables as classes, or as lists of findings."""
    samples = annotations.samples
    labels = normalize_labels([sample.label for sample in samples])
    findings = split_findings(labels)
    if findings is None:
        samples[:] = [s._replace(label=label) for s, label in zip(samples, labels, strict=True)]
        return
    for index, row in enumerate(resolve_empty_lists(labels, findings, config)):
        if has_label_cell[index]:
            annotations.assumed_negative_count += row.has_assumed_negatives
            samples[index] = samples[index]._replace(
                label="", findings=row.findings, has_unknown_findings=row.is_unknown
            )
        elif samples[index].findings is None:
            samples[index] = samples[index]._replace(has_unknown_findings=True)


def _read_groups(
    table: Table, columns: Sequence[tuple[str, str]], config: DatasetConfig
) -> list[tuple[tuple[str, str], ...]]:
    """Return each row's (kind, ID) pairs."""
    cells = [[normalize_id(normalize_cell(c)) for c in table.get_column(n)] for _, n in columns]
    rows = [
        tuple((kind, ids[row]) for (kind, _), ids in zip(columns, cells, strict=True) if ids[row])
        for row in range(len(table.rows))
    ]
    empty_lines = [line for line, row in zip(table.line_numbers, rows, strict=True) if not row]
    if columns and empty_lines and config.group != "image":
        raise InputError(
            f"{table.path} has no group in line {format_list(empty_lines)}. Fill in its "
            f"{columns[0][1]}, with a new ID if the image belongs with no other."
        )
    return rows


def _read_splits(table: Table, column: str) -> list[str]:
    splits = [parse_split(cell) for cell in table.get_column(column)]
    if not all(splits):
        row = splits.index("")
        raise InputError(
            f"{table.path}, line {table.line_numbers[row]}: the split is "
            f"'{table.get_column(column)[row]}', not train, validation or test. If {column} is "
            f"no split, set {format_setting('columns.split', [])}."
        )
    return splits


def _read_run_lengths(
    table: Table, column: str, mask_classes: Sequence[str] | None, annotations: Annotations
) -> list[tuple[MaskSource, ...]]:
    cells = [normalize_cell(cell) for cell in table.get_column(column)]
    runs = ["" if cell == "-1" else " ".join(re.findall(r"\d+", cell)) for cell in cells]
    is_relative = any(map(_has_unordered_starts, runs))
    values = {name: value for value, name in annotations.mask_value_names.items()}
    for name in sorted(set(mask_classes or ()) - values.keys()):
        values[name] = len(values) + 1
        annotations.mask_value_names[values[name]] = name
    masks = []
    for row, text in enumerate(runs):
        value = values[mask_classes[row]] if mask_classes else 255
        encoding = encode_runs(text, is_relative, "column")
        masks.append((MaskSource(str(table.path), encoding, value if text else 0),))
    return masks


def _has_unordered_starts(runs: str) -> bool:
    starts = list(map(int, runs.split()[:200:2]))
    return starts != sorted(set(starts))

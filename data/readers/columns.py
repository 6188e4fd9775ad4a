"""The role of each column of a user's table."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..common.errors import InputError
from ..common.formatting import suggest_name
from ..common.table_io import Table, normalize_cell, normalize_column_name
from ..config import ColumnConfig
from ..names import IMAGE_SUFFIXES, MASK_WORDS, get_words, parse_split
from .labels import is_flag_column

IMAGE_COLUMNS = (
    *("image", "image_id", "image_name", "image_path", "filename", "file", "path"),
    *("image_index", "image_file", "image_filename", "file_path", "img_id", "img_path"),
)
LABEL_COLUMNS = (
    *("label", "dx", "class", "diagnosis", "target"),
    *("labels", "class_name", "class_label", "class_id", "category", "pathology", "diagnostic"),
    *("finding", "findings", "finding_labels", "classification", "disease"),
)
_MASK_COLUMNS = ("mask", "mask_path")
_RLE_COLUMNS = ("encoded_pixels", "rle", "rle_mask", "mask_rle", "encoding", "segmentation")
_SPLIT_ALIASES = ("set", "subset", "partition", "dataset", "data_split", "phase", "fold", "usage")
_FOLD_COLUMN = re.compile(r"(k|cv|strat|test|val)?fold(id|idx|index|no|nr|number)?")
_ID_ENDINGS = ("_id", "", "_no", "_nr", "_number", "_code", "_uid")
_GROUP_COLUMNS = {
    kind: tuple(f"{word}{ending}" for word in words for ending in _ID_ENDINGS)
    for kind, words in {
        "group": ["group"],
        "patient": ["patient", "pat", "mrn", "pid"],
        "subject": ["subject", "participant"],
        "lesion": ["lesion"],
    }.items()
} | {"case": ("case_id", "case_no", "case_number", "case"), "video": ("video_id", "sequence_id")}
_DEMOGRAPHIC_WORDS = frozenset(
    (
        *("age", "sex", "gender", "male", "female", "race", "ethnicity", "smoker", "smoking"),
        *("site", "center", "centre", "hospital", "institution", "source", "scanner", "device"),
        *("modality", "view", "side", "laterality", "eye", "localization", "location", "position"),
        *("width", "height", "size", "format", "spacing", "slice", "frame", "date", "year", "time"),
        *("note", "notes", "comment", "comments", "quality", "annotator", "rater", "reader", "url"),
        *("fold", "set", "subset", "partition", "dataset", "train", "test", "id", "index", "visit"),
    )
)
_RUN_LENGTHS = re.compile(r"\[?\d+(,? +\d+)+\]?")
_MAX_CLASSES = 20


@dataclass(frozen=True)
class ColumnRoles:
    image: str
    labels: Sequence[str]
    """One column of classes or findings, or several of 0 and 1."""
    masks: Sequence[str]
    run_lengths: str | None
    groups: Sequence[tuple[str, str]]
    """(kind, column) pairs. The first names the group."""
    split: str | None
    metadata: Sequence[str]
    label_candidates: Sequence[str]
    """Other columns that could be the label."""


def assign_roles(table: Table, image_column: str, config: ColumnConfig) -> ColumnRoles:
    """Raises `InputError` if `config` names a column that the table lacks."""
    unused = [name for name in dict.fromkeys(table.header) if name and name != image_column]
    explicit = {
        role: None if names is None else [require_column(table, role, name) for name in names]
        for role in ("label", "mask", "group", "split")
        for names in [getattr(config, role)]
    }
    unused = [name for name in unused if not any(name in (c or ()) for c in explicit.values())]
    # The fold column stays among the metadata, from which `read_fold_column` reads it.
    fold_columns = [name for name in unused if config.fold and is_fold_column(name, config)]
    unused = [name for name in unused if name not in fold_columns]
    masks = explicit["mask"]
    if masks is None:
        masks = _find_mask_columns(table, unused)
    run_lengths = next((name for name in masks if _has_run_lengths(table, name)), None)
    groups = _find_group_columns(table, [*unused, image_column], explicit["group"])
    splits = explicit["split"]
    if splits is None:
        splits = _find_split_columns(table, unused)
    used = {*masks, *splits, *(column for _, column in groups)}
    unused = [name for name in unused if name not in used]
    labels, candidates = explicit["label"], []
    if labels is None:
        named_columns = _find_columns(table, LABEL_COLUMNS, unused)
        labels, candidates = named_columns[:1], named_columns[1:]
        clinical_columns = [name for name in unused if not get_words(name) & _DEMOGRAPHIC_WORDS]
        if not labels:
            flags = [name for name in clinical_columns if is_flag_column(table.get_column(name))]
            labels = flags if len(flags) > 1 else []
        if not labels:
            candidates = [n for n in clinical_columns if _is_categorical(table.get_column(n))]
    return ColumnRoles(
        image=image_column,
        labels=labels,
        masks=[name for name in masks if name != run_lengths],
        run_lengths=run_lengths,
        groups=groups,
        split=splits[0] if splits else None,
        metadata=[name for name in unused if name not in labels] + fold_columns,
        label_candidates=[name for name in candidates if not is_fold_column(name, ColumnConfig())],
    )


def require_column(table: Table, role: str, name: str) -> str:
    column = table.find_column(name)
    if column is None:
        raise InputError(
            f"data.columns.{role}: {table.path} has no '{name}'. {suggest_name(name, table.header)}"
        )
    return column


def has_image_column(keys: set[str]) -> bool:
    return any(normalize_column_name(name) in keys for name in IMAGE_COLUMNS)


def is_fold_column(name: str, config: ColumnConfig) -> bool:
    """Whether `config` names this column as the fold column, or else it is named like one."""
    key = normalize_column_name(name)
    if config.fold is None:
        return bool(_FOLD_COLUMN.fullmatch(key))
    return key in map(normalize_column_name, config.fold)


def is_id_column(name: str) -> bool:
    key = normalize_column_name(name)
    return bool(
        re.search("id$|^id|code$|name|file|image|img|case|patient|subject|scan|study|mrn", key)
    )


def _find_columns(table: Table, names: Iterable[str], allowed: Sequence[str]) -> list[str]:
    columns = (table.find_column(name) for name in names)
    return list(dict.fromkeys(column for column in columns if column and column in allowed))


def _find_mask_columns(table: Table, unused: Sequence[str]) -> list[str]:
    if columns := _find_columns(table, _MASK_COLUMNS, unused):
        return columns[:1]
    for name in _find_columns(table, _RLE_COLUMNS, unused):
        if _has_run_lengths(table, name):
            return [name]
    columns = [
        name
        for name in unused
        if get_words(name) & MASK_WORDS
        and any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in set(table.get_column(name)))
    ]
    if len(columns) > 1:
        raise InputError(
            f"{table.path} has several mask columns. Set `data.columns.mask` to one of "
            f"{', '.join(columns)}, or to a list of those to merge. To make each a class, list "
            "them, and give `data.mask_classes` a path pattern for each, such as *_cup.png."
        )
    return columns


def _has_run_lengths(table: Table, column: str) -> bool:
    cells = {normalize_cell(cell) for cell in table.get_column(column)} - {""}
    return bool(cells) and all(cell == "-1" or _RUN_LENGTHS.fullmatch(cell) for cell in cells)


def _find_group_columns(
    table: Table, allowed: Sequence[str], explicit_columns: Sequence[str] | None
) -> list[tuple[str, str]]:
    if explicit_columns == []:
        return []
    groups = [
        (re.sub(r"[\W_]*id$", "", column.lower()) or "group", column)
        for column in explicit_columns or ()
    ]
    for kind, names in _GROUP_COLUMNS.items():
        columns = _find_columns(table, names, allowed)[:1]
        # Beside an explicit choice, `group` is more likely a cohort than an ID.
        is_cohort = kind == "group" and explicit_columns
        is_case_or_control = kind == "case" and len(set(table.get_column(*columns))) <= 2
        if columns and not is_cohort and not is_case_or_control:
            is_counter = kind in ("lesion", "case", "video") and _is_counter(
                table, columns[0], groups
            )
            groups += [] if is_counter else [(kind, columns[0])]
    return groups


def _is_counter(table: Table, column: str, groups: Sequence[tuple[str, str]]) -> bool:
    """Whether the column numbers lesions within each patient, so that many share `1`."""
    if not groups:
        return False
    pairs = set(zip(table.get_column(column), table.get_column(groups[-1][1]), strict=True))
    patient_counts = Counter(lesion for lesion, _ in pairs if normalize_cell(lesion))
    patient_count = len({patient for _, patient in pairs})
    return max(patient_counts.values(), default=0) > max(2, patient_count / 2)


def _find_split_columns(table: Table, unused: Sequence[str]) -> list[str]:
    for column in _find_columns(table, ("split", *_SPLIT_ALIASES), unused):
        cells = table.get_column(column)
        split_count = sum(bool(parse_split(cell)) for cell in cells)
        if normalize_column_name(column) == "split" or split_count > len(cells) / 2:
            return [column]
    return []


def _is_categorical(cells: Sequence[str]) -> bool:
    values = set(map(normalize_cell, set(cells))) - {""}
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
    return 2 <= len(values) <= min(_MAX_CLASSES, len(cells) / 2) and not has_fractions

"""HAM10000 and the ISIC 2018 and 2019 challenges, in all their packagings.

They share one naming scheme, so images and masks are found by ID in any directory, and the
label files that are present identify the data set.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from ..common.errors import InputError
from ..common.formatting import suggest_name
from ..common.table_io import Table, normalize_cell, normalize_column_name, read_table
from ..names import SPLIT_NAMES, get_stem, has_mask_name
from ..schema import Dataset, Exclusion, MaskSource, Sample
from .columns import IMAGE_COLUMNS, LABEL_COLUMNS, has_image_column
from .file_index import FileIndex
from .labels import read_flag_columns, select_one_hot_classes
from .table import list_problem, merge_cells, merge_samples

_CLASSES_2018 = ("mel", "nv", "bcc", "akiec", "bkl", "df", "vasc")
_CLASSES_2019 = ("mel", "nv", "bcc", "ak", "bkl", "df", "vasc", "scc")
_POSITIVE = ("mel", "bcc", "akiec", "ak", "scc")
_NON_SKIN_IMAGE = "ISIC_0035068"

_ENDING = r"[^/]*\.(csv|tab|tsv|txt)"
_HAM = rf"HAM10000_metadata({_ENDING})?"
_TASK3 = rf"ISIC2018_Task3_(Training|Validation|Test)_GroundTruth{_ENDING}"
_ISIC2019 = rf"ISIC_2019_Training_GroundTruth{_ENDING}"
_ONE_HOT = r"GroundTruth\.csv"
_LESION_IDS = (
    rf"{_HAM}|(ISIC2018_Task3_Training_LesionGroupings|ISIC_2019_Training_Metadata){_ENDING}"
)
_TASK1_IMAGE = re.compile(r"ISIC2018_Task1-2_(Training|Validation|Test)_Input/", re.I)
_ID = re.compile(r"ISIC_\d{7}", re.I)
_MASK_ENDING = re.compile(r"[_-](segmentation|mask|seg|gt)$")
_STANDARD_COLUMNS = {
    normalize_column_name(name)
    for name in (*IMAGE_COLUMNS, *LABEL_COLUMNS, *_CLASSES_2018, *_CLASSES_2019, "unk", "lesion_id")
}


def find_archive_id(image: str) -> str | None:
    """Return the ISIC archive's ID in a name, without a suffix such as `_downsampled`."""
    match = _ID.search(image.rpartition("/")[2])
    return match[0].upper() if match else None


def read_isic_dataset(index: FileIndex, is_external: bool) -> Dataset | None:
    """Return `None` for other data. An external set is the test set, if there are both."""
    task3 = {_get_split(name): name for name in reversed(_find_tables(index, _TASK3))}
    ham, isic2019 = _find_tables(index, _HAM), _find_tables(index, _ISIC2019)
    task1 = {} if index.selected_table else dict(_find_task1_images(index))
    if is_external:
        task1 = {image: split for image, split in task1.items() if split == "test"} or task1
    if "test" in task3 and (is_external or (len(task3) == 1 and not ham)):
        return _build_dataset("ISIC 2018 Task 3 test set", index, {"test": task3["test"]}, task1)
    if isic2019:
        group_table = "ISIC_2019_Training_Metadata.csv"
        return _build_dataset("ISIC 2019", index, {"": isic2019[0]}, {}, group_table, _CLASSES_2019)
    if ham and not {"train", "validation"} & set(task3):
        return _build_dataset("HAM10000", index, {"": ham[0]}, {}, "HAM10000_metadata.csv")
    if task3:
        group_table = "ISIC2018_Task3_Training_LesionGroupings.csv or HAM10000_metadata.csv"
        return _build_dataset("ISIC 2018 Task 3", index, task3, task1, group_table)
    if (tables := _find_tables(index, _ONE_HOT)) and any(map(find_archive_id, index.images)):
        return _build_dataset("HAM10000", index, {"": tables[0]}, {}, "HAM10000_metadata.csv")
    return _build_dataset("ISIC 2018 Task 1", index, {}, task1, classes=()) if task1 else None


def _build_dataset(
    layout: str,
    index: FileIndex,
    label_tables: Mapping[str, str],
    task1_splits: Mapping[str, str],
    group_table: str = "",
    classes: tuple[str, ...] = _CLASSES_2018,
) -> Dataset:
    names = (*label_tables.values(), *_find_tables(index, _LESION_IDS, include_unselected=True))
    tables = {
        name: read_table(index.root / name, has_image_column, "an image or image_id column")
        for name in dict.fromkeys(names)
    }
    image_ids = {name: _get_image_ids(table) for name, table in tables.items()}
    headers = (column for table in tables.values() for column in table.header if column)
    columns = [
        c for c in dict.fromkeys(headers) if normalize_column_name(c) not in _STANDARD_COLUMNS
    ]
    lesions: dict[str, str] = {}
    metadata: dict[str, tuple[str, ...]] = {}
    for name, table in tables.items():
        pairs = zip(
            image_ids[name], map(normalize_cell, table.get_column("lesion_id")), strict=True
        )
        lesions |= {image: lesion.upper() for image, lesion in pairs if lesion}
        rows = zip(image_ids[name], *map(table.get_column, columns), strict=True)
        for image, *cells in rows:
            metadata[image] = (
                merge_cells(cells, metadata[image]) if image in metadata else (*cells,)
            )
    images, masks = _index_files(index)
    rows = [
        (image, label, split)
        for split, name in label_tables.items()
        for image, label in zip(image_ids[name], _get_labels(tables[name], classes), strict=True)
    ]
    labelled_images = {image for image, _, _ in rows}
    rows += [(i, "", split) for i, split in task1_splits.items() if i not in labelled_images]
    samples, problems = merge_samples(
        Sample(
            image=image,
            path=images.get(image.lower(), ""),
            masks=(MaskSource(masks[image.lower()]),) if image.lower() in masks else (),
            label=label,
            group=lesions.get(image, "") if label else "",
            split=split,
            metadata=metadata.get(image, ("",) * len(columns)),
        )
        for image, label, split in rows
        if image != _NON_SKIN_IMAGE
    )
    problems += list_problem("Missing images", [s.image for s in samples if not s.path])
    problems += list_problem("Missing masks", [i for i in task1_splits if i.lower() not in masks])
    grouping = "" if group_table else "image"
    dataset = Dataset(
        layout=layout,
        samples=tuple(samples),
        classes=classes,
        positive=tuple(name for name in classes if name in _POSITIVE),
        metadata_columns=tuple(columns),
        label_columns=tuple(filter(None, (t.find_column(*LABEL_COLUMNS) for t in tables.values()))),
        grouping="lesion" if any(sample.group for sample in samples) else grouping,
        group_table=group_table,
        is_published=True,
        tables=tuple(tables),
        table_files=tuple(tables),
        problems=tuple(problems),
    )
    if _NON_SKIN_IMAGE in labelled_images:
        return dataset.count_exclusion(Exclusion.NOT_SKIN, 1).add_notes(
            f"{_NON_SKIN_IMAGE} is left out, as by the official scorer: it is not a skin image."
        )
    return dataset


def _find_tables(index: FileIndex, pattern: str, include_unselected: bool = False) -> list[str]:
    names = index.files
    if index.selected_table and not include_unselected:
        names = [index.selected_table]
    matches = filter(re.compile(rf"(.*/)?({pattern})", re.I).fullmatch, names)
    # The shortest name first: the original, not `HAM10000_metadata - Copy.csv`.
    return sorted(matches, key=lambda name: (not name.endswith(".csv"), len(name)))


def _get_split(table_name: str) -> str:
    return SPLIT_NAMES[re.findall("_(training|validation|test)_", table_name.lower())[-1]]


def _get_image_ids(table: Table) -> list[str]:
    stems = (get_stem(cell.replace("\\", "/")) for cell in table.get_column(*IMAGE_COLUMNS))
    return [stem[:4].upper() + stem[4:].lower() for stem in stems]


def _get_labels(table: Table, classes: Sequence[str]) -> list[str]:
    if not table.find_column(*LABEL_COLUMNS):
        return select_one_hot_classes(table, classes, read_flag_columns(table, classes))
    labels = [cell.lower() for cell in table.get_column(*LABEL_COLUMNS)]
    for line_number, label in zip(table.line_numbers, labels, strict=True):
        if label not in classes:
            raise InputError(
                f"{table.path}, line {line_number}: '{label}' is not a class. "
                f"{suggest_name(label, classes)}"
            )
    return labels


def _index_files(index: FileIndex) -> tuple[dict[str, str], dict[str, str]]:
    """Return the paths of images and of masks by lower-case ID. The first of namesakes wins."""
    images: dict[str, str] = {}
    masks: dict[str, str] = {}
    renamed_masks: dict[str, str] = {}
    for name in index.images:
        stem = get_stem(name).lower()
        if stem.endswith("_segmentation"):
            masks.setdefault(stem.removesuffix("_segmentation"), index.get_path(name))
        elif not name.lower().endswith((".jpg", ".jpeg")) and has_mask_name(name):
            renamed_masks.setdefault(_MASK_ENDING.sub("", stem), index.get_path(name))
        else:
            images.setdefault(stem, index.get_path(name))
    return images, renamed_masks | masks


def _find_task1_images(index: FileIndex) -> Iterator[tuple[str, str]]:
    """Yield each image's ID and split."""
    for name in index.images:
        # The root counts too, for a user who points at one of the challenge's directories.
        match = _TASK1_IMAGE.search(f"{index.root.name}/{name}")
        if match and _ID.fullmatch(get_stem(name)):
            yield get_stem(name), SPLIT_NAMES[match[1].lower()]

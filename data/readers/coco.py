"""COCO files: polygons and run lengths as masks, with a class for each category."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..common.table_io import MAX_TABLE_BYTES
from ..decoding.encoded_masks import encode_coco
from ..names import find_split_in_path
from ..schema import MaskSource, Sample
from .file_index import FileIndex
from .lookup import FileLookup
from .table import Annotations

_MAX_BYTES = 5 * MAX_TABLE_BYTES


def read_coco_files(index: FileIndex, lookup: FileLookup, annotations: Annotations) -> list[str]:
    """Add the masks of all COCO files to `annotations`, and return the files' names.

    Raises `InputError` for a malformed file, for per-image polygon files of other formats, and
    if two files annotate one image.
    """
    names = [name for name in index.files if name.lower().endswith(".json")]
    documents = {name: d for name in names if (d := _read_document(index.root / name))}
    _reject_labelme([name for name, document in documents.items() if "shapes" in document])
    splits = {name: find_split_in_path(name) for name in documents}
    has_splits = all(splits.values()) and len(set(splits.values())) > 1
    owners: dict[str, str] = {}
    for name, document in documents.items():
        try:
            samples = _read_samples(
                name, document, splits[name] if has_splits else "", index, lookup, annotations
            )
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{name} is not a valid COCO file: {error!r}.") from error
        for sample in samples:
            if owners.setdefault(sample.image, name) != name:
                raise InputError(
                    f"Both {owners[sample.image]} and {name} annotate {sample.image}. Leave one "
                    f"out, as with {format_setting('ignore', [name])}."
                )
        annotations.samples += samples
        annotations.has_masks = True
    return list(documents)


def _read_document(path: Path) -> dict[str, Any] | None:
    """Return a COCO or LabelMe document, and `None` for any other JSON file."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_BYTES // 10**6} MB.")
        content = path.read_bytes()
        is_coco = b'"annotations"' in content and b'"file_name"' in content
        if not is_coco and not (b'"shapes"' in content and b'"imagePath"' in content):
            return None
        document = json.loads(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    return document if isinstance(document, dict) else None


def _reject_labelme(names: Sequence[str]) -> None:
    if names:
        raise InputError(
            f"LabelMe annotations are not supported ({format_list(names, 3)}). Export them as "
            f"COCO or PNG masks, and then set {format_setting('ignore', ['*.json'])} for PNG."
        )


def _read_samples(
    name: str,
    document: dict[str, Any],
    split: str,
    index: FileIndex,
    lookup: FileLookup,
    annotations: Annotations,
) -> list[Sample]:
    categories = {c["id"]: str(c["name"]) for c in document.get("categories", [])}
    values = {category: value for value, category in annotations.mask_value_names.items()}
    segmentations: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for annotation in document["annotations"]:
        if not annotation.get("segmentation"):
            raise InputError(
                f"{name}: annotation {annotation.get('id')} has no segmentation, and boxes are no "
                f"masks. To leave the file out, set {format_setting('ignore', [name])}."
            )
        category_id = annotation.get("category_id", 1)
        category = categories.get(category_id, str(category_id))
        if category not in values:
            is_free = isinstance(category_id, int) and category_id not in (0, *values.values())
            values[category] = category_id if is_free else max([1000, *values.values()]) + 1
            annotations.mask_value_names[values[category]] = category
        image_id = str(annotation["image_id"])
        segmentations[image_id][values[category]].append(annotation["segmentation"])
    samples = []
    for image in document["images"]:
        layers = segmentations.pop(str(image["id"]), None) or {0: []}
        file_name = annotations.resolve_cell(lookup, "images", image["file_name"], name, split)
        if not file_name and lookup.is_excluded(image["file_name"]):
            continue
        size = int(image["width"]), int(image["height"])
        masks = tuple(
            MaskSource(index.get_path(name), encode_coco(parts, *size), value)
            for value, parts in sorted(layers.items())
        )
        path = index.get_path(file_name)
        samples.append(Sample(file_name or image["file_name"], path, masks, split=split))
    if segmentations:
        raise InputError(f"{name} annotates image IDs that it lacks: {format_list(segmentations)}.")
    return samples

"""Masks with a file for each class, which path patterns in `data.mask_classes` tell apart."""

from collections import Counter
from dataclasses import replace

from ..common.errors import InputError
from ..common.formatting import format_list
from ..config import DatasetConfig
from ..schema import Dataset, MaskSource
from ..templates import PathTemplate
from .file_index import FileIndex


def assign_class_files(dataset: Dataset, config: DatasetConfig, index: FileIndex) -> Dataset:
    """Give each mask file the value of each pattern that it matches, or 0 if it matches none.

    Raises `InputError` if a pattern matches no mask file.
    """
    patterns = dict(enumerate(map(PathTemplate, config.mask_patterns), start=1))
    if not patterns:
        return dataset

    def match_mask(mask: MaskSource) -> list[MaskSource]:
        name = mask.path.removeprefix(f"{index.root}/")
        values = [v for v, pattern in patterns.items() if pattern.match_path(name) is not None]
        return [mask._replace(value=value, is_class_file=True) for value in values or [0]]

    samples = [
        s._replace(masks=tuple(m for mask in s.masks for m in match_mask(mask)))
        for s in dataset.samples
    ]
    image_counts = Counter(value for s in samples for value in {m.value for m in s.masks})
    annotated_count = sum(bool(sample.masks) for sample in samples)
    notes = []
    for value, pattern in patterns.items():
        if not image_counts[value]:
            names = (m.path.removeprefix(f"{index.root}/") for s in samples for m in s.masks)
            raise InputError(
                f"data.mask_classes: no mask file matches {pattern.text}. "
                f"The masks: {format_list(dict.fromkeys(names), 4) or 'none'}."
            )
        if missing_count := annotated_count - image_counts[value]:
            notes.append(
                f"{missing_count:,} images with masks have none that matches {pattern.text}, "
                "which counts as an empty mask."
            )
    value_names = {value: pattern.text for value, pattern in patterns.items()}
    return replace(dataset, samples=tuple(samples), mask_value_names=value_names).add_notes(*notes)

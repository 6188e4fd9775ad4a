"""Kvasir and Kvasir-SEG, which are ordinary layouts under known names."""

import re
from dataclasses import replace

from ..names import get_stem
from ..schema import Dataset

_POSITIVE = ("dyed-lifted-polyps", "dyed-resection-margins", "polyps", "ulcerative-colitis")
_CLASSES = {*_POSITIVE, "esophagitis", "normal-cecum", "normal-pylorus", "normal-z-line"}
_SEGMENTATION_ID = re.compile(r"c[jk][a-z0-9]{23}")


def recognize_kvasir(dataset: Dataset) -> Dataset:
    """Return `dataset` as the published data set that it is, or unchanged."""
    if dataset.tables:
        return dataset
    if set(dataset.classes) == _CLASSES:
        layout, positive = "Kvasir", _POSITIVE
    elif (
        dataset.mask_templates
        and dataset.samples
        and all(_SEGMENTATION_ID.fullmatch(get_stem(sample.image)) for sample in dataset.samples)
    ):
        layout, positive = "Kvasir-SEG", ()
    else:
        return dataset
    return replace(dataset, layout=layout, positive=positive, grouping="image", is_published=True)

"""Which of a directory's image files look like masks, by their pixels and their names."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..common.errors import FileError
from ..decoding.appearance import Appearance
from ..decoding.image_file import NO_PIXELS_CAUSE
from ..names import MASK_WORDS, get_directory, get_words, has_mask_name
from ..probing import FileProber, ImageProbe
from .file_index import FileIndex

_MASK_APPEARANCES = (Appearance.BINARY, Appearance.REGIONS)


@dataclass(frozen=True)
class FileRoles:
    probes: Mapping[str, ImageProbe | FileError]
    """Every image file by name, without DICOM files that have no pixels."""
    candidates: Collection[str]
    """The files that may be masks."""
    photos: Collection[str]
    """The files that are neither candidates nor blank nor unreadable."""
    suspects: Collection[str]
    """The candidates that must not become images, even if they match no image."""
    named_masks: Collection[str]
    """The suspects that also have a mask's name."""


def classify_files(index: FileIndex, prober: FileProber) -> FileRoles:
    results = prober.probe_images(map(index.get_path, index.images))
    probes = {
        name: result
        for name, result in zip(index.images, results.values(), strict=True)
        if not (isinstance(result, FileError) and result.cause == NO_PIXELS_CAUSE)
    }
    appearances = {n: p.appearance for n, p in probes.items() if isinstance(p, ImageProbe)}
    named = _find_mask_names(probes)
    flat = {name for name, appearance in appearances.items() if appearance in _MASK_APPEARANCES}
    photos = {name for name, appearance in appearances.items() if appearance == Appearance.PHOTO}
    if not photos - named:
        # The images themselves are drawings or blank, so only names can tell masks from them.
        named = named if len(named) < len(probes) else set()
        return FileRoles(probes, named, probes.keys() - named, named, named)
    file_counts = Counter(map(get_directory, flat | photos))
    flat_counts = Counter(map(get_directory, flat))
    named_masks = named - photos
    suspects = named_masks | {
        name
        for name in flat
        if appearances[name] == Appearance.BINARY
        or flat_counts[get_directory(name)] >= 0.3 * file_counts[get_directory(name)]
    }
    return FileRoles(probes, flat | named, photos - named, suspects, named_masks)


def _find_mask_names(names: Collection[str]) -> set[str]:
    """A word that all paths have, as in `Dataset_with_GT/`, says nothing about any of them."""
    shared_words = MASK_WORDS
    for name in names:
        shared_words &= get_words(name)
        if not shared_words:
            break
    return {name for name in names if has_mask_name(name, shared_words)}

"""Facts about each image and mask file, computed once and cached until the file changes."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .cache_directory import CacheDirectory
from .common.errors import FileError
from .common.hashing import hash_file, hash_value
from .common.parallel import map_files
from .decoding.appearance import Appearance, classify_appearance, is_blank
from .decoding.images import read_image_file, select_chunk_size
from .decoding.intensity import measure_range
from .decoding.masks import read_mask_file
from .decoding.raster import read_jpeg_size

_VERSION = 1
_PROBED_SIDE = 128
MAX_LISTED_VALUES = 256


class ImageProbe(NamedTuple):
    digest: str
    size: Sequence[int]
    frame_count: int
    appearance: str
    blank_frames: Sequence[int] = ()
    is_deep: bool = False
    is_reoriented: bool = False
    patient_id: str = ""
    value_range: Sequence[float] | None = None
    """For a file that needs an intensity range, its own."""
    display_window: Sequence[float] | None = None


class MaskProbe(NamedTuple):
    digest: str
    size: Sequence[int]
    frame_values: Sequence[Sequence[int]]
    """The sorted values of each frame, up to `MAX_LISTED_VALUES`."""
    border_value: int
    """The most common value on the frames' borders."""
    border_share: float
    palette: Sequence[Sequence[int]] | None
    """(value, palette index) pairs."""
    is_approximate: bool
    is_reinterpreted: bool
    is_reoriented: bool

    @property
    def values(self) -> set[int]:
        return set().union(*self.frame_values)


class FileProber:
    """Probes the files of one data directory. A result is a probe or the file's `FileError`."""

    def __init__(self, root: Path, directory: CacheDirectory) -> None:
        self._directory = directory
        self._entry_name = f"{hash_value([_VERSION, str(root)])}.probes.json"
        self._records: dict[str, list[Any]] = directory.read_entry(self._entry_name) or {}
        self._results: dict[tuple[str, ...], Any] = {}

    def probe_images(
        self, paths: Iterable[str], are_photos: bool = False
    ) -> dict[str, ImageProbe | FileError]:
        """With `are_photos`, a JPEG's appearance is known, so only its header is parsed."""
        keys = [(path,) for path in paths]
        probe_file = _probe_photo if are_photos else _probe_image
        results = self._probe_files(keys, probe_file, ImageProbe, "Reading images")
        return {path: result for (path,), result in zip(keys, results, strict=True)}

    def probe_masks(
        self, pairs: Iterable[tuple[str, str]]
    ) -> dict[tuple[str, str], MaskProbe | FileError]:
        """Probe (mask path, image path) pairs. A volume's slicing depends on its image."""
        keys = list(pairs)
        results = self._probe_files(keys, _probe_mask, MaskProbe, "Reading masks")
        return dict(zip(keys, results, strict=True))

    def _probe_files[Probe: tuple](
        self,
        keys: Sequence[tuple[str, ...]],
        probe_file: Callable[..., Probe],
        probe_class: Callable[..., Probe],
        description: str,
    ) -> list[Probe | FileError]:
        stale_stamps = {}
        for key in keys:
            if key in self._results:
                continue
            stamp, record = " ".join(map(_get_stamp, key)), self._records.get("\0".join(key))
            if record and record[0] == stamp:
                self._results[key] = probe_class(*record[1:])
            else:
                stale_stamps[key] = stamp
        stale_keys = list(stale_stamps)
        chunk_size = select_chunk_size(key[0] for key in stale_keys)
        results = map_files(lambda key: probe_file(*key), stale_keys, description, chunk_size)
        is_changed = False
        for key, result in zip(stale_keys, results, strict=True):
            self._results[key] = result
            if not isinstance(result, FileError):  # an error may be transient
                self._records["\0".join(key)] = [stale_stamps[key], *result]
                is_changed = True
        if is_changed:
            self._directory.write_entry(self._entry_name, self._records)
        return [self._results[key] for key in keys]


def _get_stamp(path: str) -> str:
    try:
        stat = os.stat(path)  # noqa: PTH116 - pathlib would double the time of an unchanged run
    except OSError:
        return ""
    # The change time also detects an edit that restores the modification time.
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def _probe_photo(path: str) -> ImageProbe:
    size = read_jpeg_size(path) if path.lower().endswith((".jpg", ".jpeg")) else None
    if size is None:
        return _probe_image(path)
    return ImageProbe(hash_file(path), size, frame_count=1, appearance=Appearance.PHOTO)


def _probe_image(path: str) -> ImageProbe:
    digest = hash_file(path)
    image = read_image_file(path, _PROBED_SIDE)
    value_range = None
    if image.frames[0].dtype != np.uint8:
        value_range = measure_range(image.frames)
        if value_range is None:
            raise FileError(path, "has no finite pixel value")
    return ImageProbe(
        digest=digest,
        size=image.size,
        frame_count=len(image.frames),
        blank_frames=[index for index, frame in enumerate(image.frames) if is_blank(frame)],
        appearance=classify_appearance(image.frames),
        is_deep=image.is_deep,
        is_reoriented=image.is_reoriented,
        patient_id=image.patient_id,
        value_range=value_range,
        display_window=image.display_window,
    )


def _probe_mask(path: str, image_path: str) -> MaskProbe:
    digest = hash_file(path)
    frames, is_reoriented = read_mask_file(path, image_path)
    arrays = [frame.values for frame in frames]
    border = np.concatenate([edge for a in arrays for edge in (a[0], a[-1], a[:, 0], a[:, -1])])
    border_values, counts = np.unique(border, return_counts=True)
    palette = {value: index for frame in frames for value, index in (frame.palette or {}).items()}
    return MaskProbe(
        digest=digest,
        size=arrays[0].shape[::-1],
        frame_values=[frame.unique_values[:MAX_LISTED_VALUES] for frame in frames],
        border_value=int(border_values[counts.argmax()]),
        border_share=round(float(counts.max() / len(border)), 3),
        palette=list(palette.items()) or None,
        is_approximate=any(frame.is_approximate for frame in frames),
        is_reinterpreted=any(frame.is_reinterpreted for frame in frames),
        is_reoriented=is_reoriented,
    )

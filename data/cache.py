"""Decoded images, built once on a node and memory-mapped by all its trials.

A cache is named by the content of its images and masks, so it is never stale, and new labels or
another split reuse it. It is one flat uint8 file, as images differ in shape.
"""

import fcntl
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from filelock import FileLock

from .cache_directory import PIXELS_SUFFIX, CacheDirectory
from .common.atomic_io import PARTIAL_SUFFIX, write_atomically
from .common.errors import FileError, InputError, summarize_file_errors
from .common.hashing import hash_file, hash_value
from .common.parallel import map_files
from .decoding.images import get_cached_size, select_chunk_size
from .decoding.sample_pixels import PlaneLayout, SamplePixels
from .decoding.samples import decode_samples, get_plane_layout
from .schema import IntensityRange, MaskCoding, Sample

DECODER_VERSION = 2
_MAX_MAPPED_CACHES = 64


class MappedImages:
    """`images[row]` is a read-only [H, W, 4] view: RGB and the coverage of all mask classes."""

    def __init__(self, path: Path, shapes: np.ndarray, layouts: Sequence[PlaneLayout]) -> None:
        self._shapes = shapes
        self._layouts = layouts
        self._offsets = _compute_offsets(shapes, layouts)
        with path.open("rb") as file:
            # mmap duplicates the descriptor, so the lock prevents eviction until it is unmapped.
            fcntl.flock(file, fcntl.LOCK_SH)
            self._bytes = np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.get_pixels(row).rgba

    def get_pixels(self, row: int) -> SamplePixels:
        height, width = self._shapes[row]
        channels = self._bytes[self._offsets[row] : self._offsets[row + 1]]
        channels = channels.reshape(-1, height, width)
        rgba = channels[:4].reshape(height, width, 4)
        return SamplePixels(rgba, list(channels[4:]), self._layouts[row])


def _compute_offsets(shapes: np.ndarray, layouts: Sequence[PlaneLayout]) -> np.ndarray:
    """Return [N + 1]: where each sample starts in the file, and where the file ends."""
    channel_counts = [4 + layout.plane_count for layout in layouts]
    return np.insert(np.cumsum(shapes.prod(axis=1) * channel_counts), 0, 0)


# Mappings are kept, as a new one would fault every page in again.
_mappings: dict[Path, MappedImages] = {}


@dataclass(frozen=True)
class ImageCache:
    """Describes a cache's content, so that any node can build it."""

    samples: Sequence[Sample]
    image_size: int
    intensity_range: IntensityRange | None
    mask_coding: MaskCoding
    directory: CacheDirectory
    origin: str
    """Identifies the data and its use. A new cache supersedes the others of its origin."""

    @cached_property
    def rows(self) -> dict[str, int]:
        return {sample.image: row for row, sample in enumerate(self.samples)}

    @cached_property
    def shapes(self) -> np.ndarray:
        """[N, 2]: each cached image's height and width."""
        sizes = {sample.size for sample in self.samples}
        shapes = {size: get_cached_size(size, self.image_size)[::-1] for size in sizes}
        return np.array([shapes[sample.size] for sample in self.samples], np.int64)

    @cached_property
    def layouts(self) -> list[PlaneLayout]:
        examples = {sample.mask_classes: sample for sample in self.samples}
        layouts = {key: get_plane_layout(s, self.mask_coding) for key, s in examples.items()}
        return [layouts[sample.mask_classes] for sample in self.samples]

    @cached_property
    def name(self) -> str:
        """The file's name. Caches of equal name hold equal pixels in equal rows."""
        contents = [(sample.image_digest, sample.mask_digest) for sample in self.samples]
        inputs = [DECODER_VERSION, self.intensity_range, contents]
        if len(self.mask_coding.classes) > 1:
            inputs.append(self.mask_coding.hash_inputs)
        return f"{self._prefix}{hash_value(inputs)}{PIXELS_SUFFIX}"

    @cached_property
    def byte_count(self) -> int:
        return int(_compute_offsets(self.shapes, self.layouts)[-1])

    def load_images(self) -> MappedImages:
        """Map the cache, after building it if it is missing or truncated.

        Raises `InputError` with all the files that cannot be decoded, and `DiskFullError`.
        """
        path = self.directory.get_path(self.name)
        lock = FileLock(path.with_name(f"{self._prefix}lock"))
        with self.directory.translate_errors(path.parent), lock:
            if not path.exists() or path.stat().st_size != self.byte_count:
                for stale_path in [p for p in _mappings if p.name.startswith(self._prefix)]:
                    del _mappings[stale_path]
                for partial_path in path.parent.glob(f".{self._prefix}*{PARTIAL_SUFFIX}"):
                    partial_path.unlink()
                self.directory.evict_entries(self._prefix, self.byte_count)
                self._write_pixels(path)
            os.utime(path)
            images = _mappings.pop(path, None) or MappedImages(path, self.shapes, self.layouts)
        _mappings[path] = images
        if len(_mappings) > _MAX_MAPPED_CACHES:
            del _mappings[next(iter(_mappings))]
        return images

    def decode_sample(self, sample: Sample, image_size: int) -> SamplePixels:
        """Decode one sample at another size, bypassing the cache."""
        return next(decode_samples([sample], image_size, self.intensity_range, self.mask_coding))

    def render_sample(self, sample: Sample, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the [size, size, 3] image and the [classes, size, size] masks, for display."""
        pixels = self.decode_sample(self.samples[self.rows[sample.image]], size).resize(size, size)
        return pixels.rgba[..., :3].copy(), pixels.get_masks(len(self.mask_coding.classes))

    @cached_property
    def _prefix(self) -> str:
        return f"{hash_value([self.origin, self.image_size])}."

    def _write_pixels(self, path: Path) -> None:
        files = [list(samples) for _, samples in groupby(self.samples, lambda s: s.path)]
        chunk_size = select_chunk_size(samples[0].path for samples in files)
        errors = []
        # Not synced: a power failure leaves the file too short, and it is then rebuilt.
        with (
            write_atomically(path, durable=False) as temporary_path,
            temporary_path.open("wb") as output,
        ):
            for result in map_files(self._decode_file, files, "Decoding images", chunk_size):
                if isinstance(result, FileError):
                    errors.append(result)
                elif not errors:
                    output.writelines(a.data for p in result for a in (p.rgba, *p.planes))
            if errors:
                raise InputError("\n".join(summarize_file_errors(errors)))

    def _decode_file(self, samples: Sequence[Sample]) -> list[SamplePixels]:
        validate_file_digests(samples)
        return list(
            decode_samples(samples, self.image_size, self.intensity_range, self.mask_coding)
        )


def validate_file_digests(samples: Sequence[Sample]) -> None:
    """Raise `FileError` if the image file that `samples` share, or a mask file, has changed."""
    # Another node may hold another version of the data under the same path.
    digests = {samples[0].path: samples[0].file_digest}
    digests |= {m.path: m.digest for sample in samples for m in sample.masks if not m.encoding}
    for path, digest in digests.items():
        if hash_file(path) != digest:
            raise FileError(path, "differs from the file that the sweep started with")

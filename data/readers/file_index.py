"""One walk of a data directory, shared by all readers."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ..common.atomic_io import STORE_MARKER
from ..common.errors import InputError
from ..common.formatting import format_list
from ..decoding.images import is_dicom
from ..names import IMAGE_SUFFIXES, split_suffix
from ..templates import PathTemplate

MAX_FILES = 5_000_000
_ALPHABETIC_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,4}$")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class FileIndex:
    """Sorted paths below `root`, relative and with forward slashes."""

    root: Path
    files: tuple[str, ...]
    excluded_files: tuple[str, ...] = ()
    """Those that match `data.ignore`. They are not in `files`."""
    selected_table: str | None = None
    """The table that `data.path` names, if it is a file."""

    @classmethod
    def scan_directory(cls, path: Path, ignore_patterns: Sequence[str] = ()) -> Self:
        """Raises `InputError` if `path` is missing or too large, or a name is not UTF-8."""
        if not path.exists():
            raise InputError(f"The data directory {path} does not exist.")
        root = path if path.is_dir() else path.parent
        patterns = [
            PathTemplate(text)
            for pattern in ignore_patterns
            for text in (pattern, f"{pattern.rstrip('/')}/*")
        ]
        files, excluded_files = [], []
        for name in sorted(_walk_directory(root)):
            is_excluded = any(pattern.match_path(name) is not None for pattern in patterns)
            (excluded_files if is_excluded else files).append(name)
        index = cls(root, tuple(files), tuple(excluded_files), None if path.is_dir() else path.name)
        validate_names(map(index.get_path, index.images))
        return index

    @cached_property
    def images(self) -> tuple[str, ...]:
        """Image and mask files, including DICOM files without a suffix."""
        return tuple(name for name in self.files if self._is_image(name))

    def get_path(self, name: str) -> str:
        """Return the absolute path of a name, which is already absolute if it is outside `root`."""
        return f"{self.root}/{name}" if name and not name.startswith("/") else name

    def count_unused_files(self, used_paths: Iterable[str]) -> dict[str, int]:
        """Count the files that are not among the absolute `used_paths`, by pattern."""
        used_paths = set(used_paths)
        names = [name for name in self.files if self.get_path(name) not in used_paths]
        return count_patterns([*names, *self.excluded_files])

    def _is_image(self, name: str) -> bool:
        if name.lower().endswith(IMAGE_SUFFIXES):
            return True
        if _ALPHABETIC_SUFFIX.search(name) or name.upper().endswith("DICOMDIR"):
            return False
        return is_dicom(self.get_path(name))


def validate_names(paths: Iterable[str]) -> None:
    """Raise `InputError` for names that are not UTF-8, as no table or key could hold them."""
    if invalid_paths := [_escape_name(path) for path in paths if _SURROGATE.search(path)]:
        raise InputError(
            f"These file names are not valid UTF-8. Rename them: {format_list(invalid_paths)}."
        )


def count_patterns(names: Iterable[str]) -> dict[str, int]:
    """Group names under patterns that `data.ignore` accepts. A single file is its own pattern."""
    members: dict[str, list[str]] = {}
    for name in map(_escape_name, names):
        directory, slash, file_name = name.rpartition("/")
        suffix = split_suffix(file_name)[1] or "".join(_ALPHABETIC_SUFFIX.findall(file_name))
        pattern = re.sub(r"\d+", "*", directory) + slash + f"*{suffix}"
        members.setdefault(pattern, []).append(name)
    counts = Counter({m[0] if len(m) == 1 else pattern: len(m) for pattern, m in members.items()})
    return dict(counts.most_common())


def _escape_name(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk_directory(root: Path) -> list[str]:
    def raise_error(error: OSError) -> None:
        if not str(error.filename).endswith("lost+found"):
            raise InputError(f"Cannot read the directory {error.filename}: {error.strerror}.")

    names, visited = [], set()
    for directory, subdirectories, file_names in os.walk(root, True, raise_error, True):
        real_path = os.path.realpath(directory)
        # Skip symlink cycles, and any store that was put inside the data.
        if real_path in visited or STORE_MARKER in file_names:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not _is_system_file(name))
        prefix = (Path(directory).relative_to(root).as_posix() + "/").removeprefix("./")
        names += [prefix + name for name in file_names if not _is_system_file(name)]
        if len(names) > MAX_FILES:
            raise InputError(f"{root} has more than the limit of {MAX_FILES:,} files.")
    return names


def _is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")

"""The cache's directory: its location, its small JSON entries and its eviction."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from .common.atomic_io import DISK_FULL_ERRNOS, read_json, write_text
from .common.errors import DiskFullError, InputError

PIXELS_SUFFIX = ".pixels"


@dataclass(frozen=True)
class CacheDirectory:
    """Resolved on each node, as the default depends on the node's environment."""

    base: Path | None = None
    limit_gb: float = 20

    def get_path(self, name: str) -> Path:
        """Return an entry's path. Only the owner can enter the directory: it holds images."""
        base = self.base or os.environ.get("STAGESWEEP_CACHE") or platformdirs.user_cache_path()
        directory = Path(base).absolute() / "stagesweep"
        with self.translate_errors(directory):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return directory / name

    def read_entry(self, name: str) -> Any:
        """Return a JSON entry, or `None` if it is missing or corrupt and must be recomputed."""
        path = self.get_path(name)
        try:
            value = read_json(path)
            os.utime(path)
        except (OSError, ValueError):
            return None
        return value

    def write_entry(self, name: str, value: object) -> None:
        path = self.get_path(name)
        with self.translate_errors(path.parent):
            write_text(path, json.dumps(value, separators=(",", ":")), durable=False)

    def evict_entries(self, superseded_prefix: str, required_bytes: int) -> None:
        """Delete image caches named `superseded_prefix`, then the least recently used entries.

        This makes room for `required_bytes` under the limit. A cache that a process has
        mapped is locked, and stays.
        """
        entries = []
        for path in self.get_path("").iterdir():
            if path.suffix in (PIXELS_SUFFIX, ".json"):
                with suppress(FileNotFoundError):
                    stat = path.stat()
                    is_current = not path.name.startswith(superseded_prefix)
                    entries.append((is_current, stat.st_mtime, stat.st_size, path))
        excess_bytes = required_bytes + sum(entry[2] for entry in entries) - self.limit_gb * 1e9
        for is_current, _, size, path in sorted(entries):
            if is_current and excess_bytes <= 0:
                break
            with suppress(OSError), path.open("rb+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                excess_bytes -= size

    @staticmethod
    @contextmanager
    def translate_errors(directory: Path) -> Iterator[None]:
        """Convert an `OSError` to a message that names the cache and `data.cache`."""
        try:
            yield
        except OSError as error:
            error_class = DiskFullError if error.errno in DISK_FULL_ERRNOS else InputError
            raise error_class(
                f"Cannot write to the image cache {directory}: {error.strerror}. "
                "Free some space there, or move it with data.cache or STAGESWEEP_CACHE."
            ) from error

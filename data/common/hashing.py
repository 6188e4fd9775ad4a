"""Digests of values and files, and seeds derived from them. Stored keys depend on all three."""

import hashlib
import json
from pathlib import Path

from .errors import FileError


def hash_value(value: object) -> str:
    """Return 64 bits, in hex, of the SHA-256 of `value` as canonical JSON."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def hash_file(path: str | Path) -> str:
    """Return 96 bits, in hex, of the file's SHA-256. Raises `FileError` if it is unreadable."""
    try:
        digest = hashlib.sha256()
        # `hashlib.file_digest` zeroes a 256 kB buffer, which dominates for small files.
        with open(path, "rb") as file:  # noqa: PTH123
            while block := file.read(1 << 16):
                digest.update(block)
        return digest.hexdigest()[:24]
    except OSError as error:
        raise FileError(path, "cannot be read", error.strerror or "") from error


def derive_seed(*parts: object) -> int:
    """Return the seed of the random stream that `parts` identify."""
    return int(hash_value(parts), 16) >> 1

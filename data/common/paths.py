"""Paths that users give for output."""

import re
from pathlib import Path

from .errors import InputError

# `Path` collapses the two slashes of a URL to one.
_URL_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+):/", re.I)


def resolve_output_path(path: str | Path) -> Path:
    """Return `path` as an absolute path. Raises `InputError` for a URL."""
    if match := _URL_SCHEME.match(str(path)):
        raise InputError(
            f"{path} is a URL, and {match[1]}:// is not supported. Give a directory on a local or "
            "mounted file system."
        )
    return Path(path).expanduser().resolve()

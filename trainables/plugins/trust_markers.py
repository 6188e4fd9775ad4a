"""The record of which Python files this user has run, as another user's store may name any file."""

from contextlib import suppress
from pathlib import Path

import platformdirs

from ...data.common.atomic_io import write_text
from .imports import hash_code


def is_trusted(module: Path) -> bool:
    """Return whether this user has run the current content of `module` and of its imports."""
    return _get_marker_path(module).exists()


def record_trust(module: Path) -> None:
    """Mark the current content of `module` and of its imports as trusted by this user."""
    with suppress(OSError):  # a compute node's home directory may be read-only
        marker_path = _get_marker_path(module)
        if not marker_path.exists():
            write_text(marker_path, "", durable=False)


def _get_marker_path(module: Path) -> Path:
    return platformdirs.user_state_path("stagesweep") / "trusted" / hash_code(module)

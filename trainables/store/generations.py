"""Finishing a stage whose key already has a result, without losing the earlier model."""

import shutil
from contextlib import suppress
from pathlib import Path

from ...data.common.atomic_io import copy_atomically
from .layout import Store
from .reading import CHECKSUM_KEY, CorruptFileError, read_tensor_metadata


def read_weights_checksum(path: Path) -> str | None:
    """Return the checksum in a weights file's header, or `None` if it is missing or corrupt."""
    with suppress(FileNotFoundError, CorruptFileError):
        return read_tensor_metadata(path)[CHECKSUM_KEY]
    return None


def archive_generation(store: Store, directory_name: str, checksum: str | None) -> None:
    """Move a stage's weights to `replaced/`, with a copy of its records and scores.

    The records and scores are not removed, as their checksums mark them as stale.
    """
    files = store.get_stage_files(directory_name)
    replaced = store.get_replaced_files(directory_name, checksum)
    record_paths = [files.identity_path, files.history_path, files.result_path]
    for path in (*record_paths, *store.get_scores_directory(directory_name).glob("[!.]*")):
        if path.is_file():
            copy_atomically(path, replaced.directory / path.name)
    files.backup_path.unlink(missing_ok=True)
    if files.weights_path.exists():
        shutil.move(files.weights_path, replaced.weights_path)

"""Restore or delete the files that are provably corrupt, so that `run` can rebuild them."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ...data.common.atomic_io import write_json
from .files import StageFiles
from .generations import archive_generation, read_weights_checksum
from .layout import Store
from .reading import CorruptFileError, read_record, read_tensor_metadata
from .records import ScoreRecord, StageBackup


def repair_store(store: Store) -> list[str]:
    """Repair `store`, whose lock the caller holds, and return a note for each corrupt file.

    Tensor files are checked by header and length here, and by checksum whenever they are loaded.
    """
    corrupt_paths = [path for files in store.list_stages() for path in _repair_stage(store, files)]
    for files in store.list_scores():
        try:
            if score := read_record(files.metrics_path, ScoreRecord):
                files.validate_predictions(score)
        except CorruptFileError as error:
            files.metrics_path.unlink()
            corrupt_paths.append(error.path)
    for path in store.list_pretrained_files():
        corrupt_paths += _delete_if_corrupt(path, read_tensor_metadata)
    for path in store.list_explanation_files():
        corrupt_paths += _delete_if_corrupt(path, validate_array_file)
    corrupt_paths += _delete_if_corrupt(store.search_path, lambda _: store.read_search())
    return [
        f"{path.relative_to(store.root)} was corrupt, and is rebuilt if the sweep needs it."
        for path in corrupt_paths
    ]


def validate_array_file(path: Path) -> None:
    """Raise `CorruptFileError` if an explanation's `.npz` file is truncated."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise CorruptFileError(path, "Run `stagesweep explain` again, which rewrites it.")


def _repair_stage(store: Store, files: StageFiles) -> Iterator[Path]:
    readers = {
        files.identity_path: files.read_identity,
        files.history_path: files.read_history,
        files.result_path: files.read_result,
        files.failure_path: files.read_failure,
        files.backup_path: lambda: read_record(files.backup_path, StageBackup),
    }
    records = {}
    corrupt_paths = []
    for path, read in readers.items():
        try:
            records[path] = read()
        except CorruptFileError:
            corrupt_paths.append(path)
    identity, history, result, _, backup = map(records.get, readers)
    if identity and history and result:
        current = StageBackup(identity, history, result)
        if backup != current:
            write_json(files.backup_path, asdict(current), durable=False)
        corrupt_paths = [path for path in corrupt_paths if path != files.backup_path]
    elif backup and (result or files.result_path in corrupt_paths):
        files.write_records(backup)
        result = backup.result
    for path in corrupt_paths:
        _delete_if_corrupt(path, lambda path: readers[path]())  # unless the backup restored it
        yield path
    for path in files.list_tensor_files():
        yield from _delete_if_corrupt(path, read_tensor_metadata)
    with suppress(OSError):
        checksum = read_weights_checksum(files.weights_path)
        # A crash between writing the weights and the result leaves two generations.
        if result and checksum and not result.matches_checksum(checksum):
            archive_generation(store, files.directory.name, checksum)


def _delete_if_corrupt(path: Path, validate: Callable[[Path], object]) -> list[Path]:
    try:
        validate(path)
    except CorruptFileError:
        path.unlink()
        return [path]
    except OSError:
        pass  # no proof of corruption; a job that needs the file reports the errno
    return []

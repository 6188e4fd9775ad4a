"""`history/`: the spec, results and report of each sweep that a later one superseded."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..analysis.results import Results
from ..data.common.atomic_io import copy_atomically
from ..data.common.errors import InputError
from ..trainables.store import CorruptFileError, Store
from ..trainables.store.manifest import RunRecord, SweepManifest, read_manifest
from .spec.loader import load_spec
from .spec.schema import Spec
from .spec.writer import dump_spec, write_spec

_MAX_PRINTED_DIFFERENCES = 20


def read_latest_manifest(store: Store) -> SweepManifest | None:
    """Return the store's manifest or, if that is corrupt, the latest valid one in its history."""
    for source in (store, *reversed(store.list_archives())):
        with suppress(CorruptFileError):
            return read_manifest(source)
    return None


def supersede_sweep(store: Store, spec: Spec, manifest: SweepManifest) -> list[str]:
    """Archive the store's sweep if `spec` and `manifest` describe another. Returns the notes."""
    if not store.manifest_path.exists():
        return []
    notes = []
    differences = _list_spec_differences(store, spec)
    try:
        previous = read_manifest(store)
        is_superseded = not _is_same_sweep(previous, manifest, has_other_spec=bool(differences))
    except CorruptFileError:
        notes.append(f"{store.manifest_path.name} was corrupt, and is rebuilt.")
        previous = None
        is_superseded = bool(differences)
    if differences:
        notes.append(_format_differences(differences))
    elif is_superseded and differences is not None:
        notes.append(
            "The spec is unchanged, but its data, its model's or plug-ins' files or its search's "
            "journal have changed."
        )
    if is_superseded and store.list_stages():
        if previous:
            Results(store, previous).write_tables()  # they are stale if the driver was killed
        archive = archive_sweep(store)
        command = store.format_run_command(archive.spec_path)
        notes.append(
            f"The earlier sweep is kept in {archive.root}, and its weights stay until "
            f"`clean --superseded`. To return to it: {command}"
        )
    return notes


def archive_sweep(store: Store) -> Store:
    """Copy the sweep's files to a new archive, move its report there, and return the archive."""
    archive = store.get_next_archive()
    for source, destination in zip(store.sweep_file_paths, archive.sweep_file_paths, strict=True):
        if source.exists():
            copy_atomically(source, destination)
    # The specs are written again, as their paths are relative to their directory.
    for source, destination in (
        (store.spec_path, archive.spec_path),
        (store.best_spec_path, archive.best_spec_path),
    ):
        with suppress(InputError):  # a corrupt spec stays as it was copied
            write_spec(load_spec(source), destination)
    if store.report_directory.exists():
        store.report_directory.rename(archive.report_directory)
    return archive


def _is_same_sweep(previous: SweepManifest, current: SweepManifest, has_other_spec: bool) -> bool:
    if not has_other_spec and not previous.runs and current.runs:
        return True  # the driver was killed as its search finished
    if {**previous.plan, "log": None} != {**current.plan, "log": None}:
        return False
    # The number of seeds in a manifest depends on the progress of the stopping rule.
    return _list_first_seed_runs(previous) == _list_first_seed_runs(current)


def _list_first_seed_runs(manifest: SweepManifest) -> list[RunRecord]:
    return [run for run in manifest.runs if run.seed == manifest.runs[0].seed]


def _list_spec_differences(store: Store, spec: Spec) -> list[str] | None:
    """Return how `spec` differs from the store's spec, or `None` if that cannot be loaded."""
    try:
        stored_spec = load_spec(store.spec_path)
    except InputError:
        return None
    return list(_iter_differences(dump_spec(stored_spec), dump_spec(spec)))


def _iter_differences(previous: Any, current: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield a line for each dotted key whose value differs."""
    if isinstance(previous, Mapping) and isinstance(current, Mapping):
        for key in {**previous, **current}:
            yield from _iter_differences(previous.get(key), current.get(key), (*path, str(key)))
    elif previous != current:
        yield f"{'.'.join(path)}: {_format_value(previous)} -> {_format_value(current)}"


def _format_value(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, default=str, ensure_ascii=False)


def _format_differences(differences: Sequence[str]) -> str:
    lines = ["The spec differs from the one that this store last ran:"]
    lines += differences[:_MAX_PRINTED_DIFFERENCES]
    if len(differences) > _MAX_PRINTED_DIFFERENCES:
        lines.append(f"and {len(differences) - _MAX_PRINTED_DIFFERENCES} more")
    return "\n  ".join(lines)

"""`clean`: list and delete the files that a store no longer needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...data.common.atomic_io import translate_write_errors
from ...data.common.errors import InputError
from ...trainables.store import CorruptFileError, StageFiles, Store, open_existing_store
from ...trainables.store.lock import acquire_lock
from ...trainables.store.manifest import read_manifest


@dataclass(frozen=True)
class RemovableFile:
    """A file that the store's current sweep does not use."""

    path: Path
    size: int
    reason: str
    arms: Sequence[str] = ()
    seed: int | None = None
    is_superseded: bool = False
    """It holds a model that may be needed again, and is deleted only on request."""


def clean(out: str | Path, delete: bool = False, *, superseded: bool = False) -> dict[Path, int]:
    """Return the size of each removable file in the store `out`, and with `delete` remove them.

    These are partially written files and the weights of a finished search's trials. `superseded`
    adds the weights of earlier sweeps. Results and scores are never removed. Raises `InputError`
    if `out` holds no sweep, or with `delete` if one is running there.
    """
    files = [file for file in list_removable_files(out) if superseded or not file.is_superseded]
    if delete:
        delete_files(out, files)
    return {file.path: file.size for file in files}


def list_removable_files(out: str | Path) -> list[RemovableFile]:
    """Return the files that the store's current sweep does not use. Nothing is written."""
    store = open_existing_store(out)
    partial_files = [
        RemovableFile(path, path.stat().st_size, "half-written")
        for path in store.list_partial_files()
    ]
    return [*partial_files, *_iter_unused_weights(store)]


def delete_files(out: str | Path, files: Sequence[RemovableFile]) -> None:
    """Delete those of `files` that are still removable: a sweep may have run since the listing."""
    store = open_existing_store(out)
    paths = {file.path for file in files}
    with acquire_lock(store), translate_write_errors(store.root):
        for file in list_removable_files(out):
            if file.path in paths:
                file.path.unlink()


def _iter_unused_weights(store: Store) -> Iterator[RemovableFile]:
    manifest = read_manifest(store)
    if not manifest.runs:  # until a search ends, it is not known which stages will be compared
        return
    used_names = {name for run in manifest.runs for name in run.directory_names}
    shared_names = _find_shared_stages(store) if manifest.plan.get("search") else set()
    current_arms = _map_stage_arms(store)
    archived_arms, archive_names = _map_archived_stages(store)
    arms = archived_arms | current_arms
    for files in store.list_stages():
        name = files.directory.name
        if name in used_names or files.directory.is_symlink() or not files.list_tensor_files():
            continue
        is_superseded = True
        if name in shared_names:
            reason = "further trials would start from it"
        elif name in current_arms:
            reason = "a finished search's trial"
            is_superseded = False
        else:
            origin = archive_names.get(name, "not compared in any sweep on record")
            reason = f"superseded ({origin})"
        yield from _iter_weight_files(files, reason, arms.get(name, ()), is_superseded)
    for name, files in store.list_replaced_stages():
        reason = "superseded (trained again, with other weights)"
        yield from _iter_weight_files(files, reason, arms.get(name, ()), is_superseded=True)


def _find_shared_stages(store: Store) -> set[str]:
    """Return the directory names of the stages that all trials of an arm have in common."""
    search = store.read_search()
    if search is None:
        return set()
    shared_names = set()
    for arm in search["arms"]:
        trial_names = [{stage["folder"] for stage in trial["stages"]} for trial in arm["trials"]]
        if trial_names:
            shared_names |= set.intersection(*trial_names)
    return shared_names


def _map_stage_arms(store: Store) -> dict[str, list[str]]:
    """Return the arms that use each stage of a sweep and of its search, by directory name."""
    manifest = read_manifest(store)
    pairs = [(name, run.arm) for run in manifest.runs for name in run.directory_names]
    search = store.read_search() if manifest.plan.get("search") else None
    if search:
        for arm in search["arms"]:
            stages = (stage for trial in arm["trials"] for stage in trial["stages"])
            pairs += [(stage["folder"], arm["arm"]) for stage in stages]
    arms = defaultdict(list)
    for name, arm_name in dict.fromkeys(pairs):
        arms[name].append(arm_name)
    return dict(arms)


def _map_archived_stages(store: Store) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return the arms and the latest archive of each archived stage, by directory name."""
    arms: dict[str, list[str]] = {}
    archive_names: dict[str, str] = {}
    for archive in store.list_archives():
        with suppress(CorruptFileError):  # its stages are then listed without arm names
            archive_arms = _map_stage_arms(archive)
            arms |= archive_arms
            archive_names |= dict.fromkeys(archive_arms, str(archive.root.relative_to(store.root)))
    return arms, archive_names


def _iter_weight_files(
    files: StageFiles, reason: str, arms: Sequence[str], is_superseded: bool
) -> Iterator[RemovableFile]:
    seed = _read_seed(files)
    for path in files.list_tensor_files():
        yield RemovableFile(path, path.stat().st_size, reason, arms, seed, is_superseded)


def _read_seed(files: StageFiles) -> int | None:
    with suppress(InputError):
        if identity := files.read_identity():
            return identity["seed"]
    return None

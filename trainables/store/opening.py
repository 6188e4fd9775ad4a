"""Opening and initialising a store, with the checks of its format and location."""

import stat
from contextlib import suppress
from pathlib import Path

from ...data.common.atomic_io import write_json
from ...data.common.errors import InputError
from ...data.common.paths import resolve_output_path
from ...data.names import IMAGE_SUFFIXES
from .layout import Store
from .reading import CorruptFileError, read_record
from .records import StoreMarker

FORMAT_VERSION = 1


def open_store(path: str | Path) -> Store:
    """Return the store at `path`, which need not exist yet. Nothing is written.

    Raises `InputError` for a URL, a newer format, or a directory with other content.
    """
    store = Store(resolve_output_path(path))
    try:
        marker = read_record(store.marker_path, StoreMarker)
    except CorruptFileError:
        return store  # `initialize_store` rewrites it, and `open_existing_store` reports it
    except OSError as error:
        raise InputError(f"Cannot open the store {store.root}: {error.strerror}.") from error
    if marker is None:
        _validate_new_root(store)
    elif marker["format"] > FORMAT_VERSION:
        raise InputError(
            f"{store.root} has store format {marker['format']}, and this stagesweep reads up "
            f"to {FORMAT_VERSION}. Upgrade stagesweep."
        )
    return store


def open_existing_store(path: str | Path) -> Store:
    """Return the store at `path`. Raises `InputError` unless it holds a sweep."""
    store = Store(resolve_output_path(path))
    try:
        store.manifest_path.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f"{path} holds no sweep. Give the directory that was passed to --out."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot open the store {store.root}: {error.strerror}.") from error
    read_record(store.marker_path, StoreMarker)
    return open_store(path)


def find_spec_store(path: Path) -> Store | None:
    """Return the store or archive that wrote the spec file `path`, or `None` for a user's file."""
    owner = Store(path.absolute().parent)
    enclosing = Store(owner.root.parent.parent)
    store = enclosing if owner.root.parent == enclosing.history_directory else owner
    is_spec = path.absolute() in (owner.spec_path, owner.best_spec_path)
    return owner if is_spec and store.marker_path.exists() else None


def initialize_store(store: Store) -> None:
    """Write the marker and close the root to other users, once. The caller holds the lock."""
    with suppress(CorruptFileError):
        marker = read_record(store.marker_path, StoreMarker)
        if marker and marker.get("restricted"):
            return
    mode = stat.S_IMODE(store.root.stat().st_mode)
    # A setgid directory is a project's, whose group is meant to share it.
    closed_bits = stat.S_IRWXO if mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG
    with suppress(PermissionError):  # another user's directory, or a mount without modes
        store.root.chmod(mode & ~closed_bits)
    write_json(store.marker_path, StoreMarker(format=FORMAT_VERSION, restricted=True))
    for path in store.root.rglob("*.safetensors"):  # version 0.1.0 ignored the umask
        with suppress(PermissionError):
            path.chmod(store.marker_path.stat().st_mode)


def _validate_new_root(store: Store) -> None:
    root = store.root
    paths = [path for path in root.glob("*") if not path.name.startswith(".")]
    if any(path.name.lower().endswith(IMAGE_SUFFIXES) for path in paths):
        raise InputError(f"{root} holds images, so it cannot be a store. Choose a new directory.")
    reserved_paths = (*store.sweep_file_paths, store.origin_path)
    if any(path.is_dir() or path in reserved_paths for path in paths):
        raise InputError(f"{root} holds other files than a sweep's. Choose a new directory.")

"""Exclusive access to a store: the driver's lock, its workers' lease, and its running stages."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from ...data.common.atomic_io import translate_write_errors, write_json
from ...data.common.errors import InputError
from .layout import Store
from .reading import read_record


@contextmanager
def acquire_lock(store: Store) -> Iterator[None]:
    """Lock `store`, or raise `InputError` if it is in use. The lock ends with its process."""
    with translate_write_errors(store.root):
        store.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(store.lock_path).acquire(timeout=1)
        except Timeout as error:
            raise InputError(f"Another stagesweep is running in {store.root}.") from error
    with lock:
        store.running_path.unlink(missing_ok=True)
        try:
            yield
        finally:
            store.running_path.unlink(missing_ok=True)


@contextmanager
def issue_lease(store: Store) -> Iterator[str]:
    """Yield a new lease token. A worker runs only while `read_lease` returns its token."""
    lease = secrets.token_hex(8)
    write_json(store.lease_path, lease)
    try:
        yield lease
    finally:
        revoke_lease(store)


def revoke_lease(store: Store) -> None:
    """Make every worker save its last finished epoch and exit."""
    store.lease_path.unlink(missing_ok=True)


def read_lease(store: Store) -> str | None:
    return read_record(store.lease_path, str)


def write_running_stages(store: Store, directory_names: Iterable[str]) -> None:
    write_json(store.running_path, list(directory_names), durable=False)


def read_running_stages(store: Store) -> list[str]:
    """Return the directory names of the stages that a live driver is working on."""
    if not store.running_path.exists():
        return []
    if os.access(store.root, os.W_OK):
        with suppress(Timeout), FileLock(store.lock_path, blocking=False):
            return []
    return read_record(store.running_path, list[str]) or []

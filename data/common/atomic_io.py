"""File writes that either complete or leave the previous content in place."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import DiskFullError, InputError

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
PARTIAL_SUFFIX = ".partial"
STORE_MARKER = "stagesweep.json"


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it.

    With `durable`, the file is synced first, so that it also survives a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    """Convert a full disk to `DiskFullError`, and a denied access to `InputError`."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise DiskFullError(
                f"The disk is full while writing to {directory}. Nothing that was finished is "
                "lost: free some space, and the same command carries on."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR):
            raise InputError(
                f"Cannot write to {directory}: {error.strerror} ({error.filename}). If it is "
                "read-only, work on a copy."
            ) from error
        raise


def copy_atomically(source: Path, destination: Path) -> None:
    with write_atomically(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with write_atomically(path, durable) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object, durable: bool = True) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n", durable)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())

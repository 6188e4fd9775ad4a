"""Validated reads. Only a file whose content is provably wrong counts as corrupt."""

import errno
import functools
from pathlib import Path
from typing import Any

import safetensors
from pydantic import TypeAdapter, ValidationError

from ...data.common.errors import InputError

CHECKSUM_KEY = "xxh3"

get_type_adapter = functools.cache(TypeAdapter)


class CorruptFileError(InputError):
    """A store's file was read, and its content is invalid."""

    def __init__(self, path: Path, remedy: str = "Run the sweep again, which repairs it.") -> None:
        super().__init__(path, remedy)
        self.path, self.remedy = path, remedy

    def __str__(self) -> str:
        return f"{self.path} is truncated or corrupt. {self.remedy}"


def read_record[Record](path: Path, record_type: type[Record]) -> Record | None:
    """Return the JSON file as a `record_type`, or `None` if the file does not exist.

    Raises `CorruptFileError` for invalid content, and `OSError` if the file cannot be read.
    """
    try:
        return get_type_adapter(record_type).validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise CorruptFileError(path) from error


def open_tensor_file(path: Path, framework: str = "numpy") -> Any:
    """Return a safetensors handle. Raises `CorruptFileError`, or the system's own `OSError`."""
    try:
        return safetensors.safe_open(path, framework)
    except (OSError, RuntimeError, safetensors.SafetensorError) as open_error:
        # `safe_open` reports EMFILE and EACCES as a missing file. Python's read keeps the errno.
        try:
            safetensors.deserialize(path.read_bytes())
        except safetensors.SafetensorError as error:
            raise CorruptFileError(path) from error
        raise OSError(errno.EIO, "The file is intact but could not be mapped", str(path)) from (
            open_error
        )


def read_tensor_metadata(path: Path) -> dict[str, str]:
    """Return a tensor file's metadata. This verifies its header and length, not its checksum."""
    with open_tensor_file(path) as file:
        metadata = dict(file.metadata() or {})
    if CHECKSUM_KEY not in metadata:
        raise CorruptFileError(path)
    return metadata

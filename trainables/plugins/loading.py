"""Runs the user's files, and reports what goes wrong in them as an `InputError`."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ...data.common.errors import FileError, InputError
from ...data.common.formatting import suggest_name
from .importer import import_file
from .references import Plugins, hash_reference, split_reference

_MAX_MESSAGE_LENGTH = 300


def import_reference(reference: str) -> Any:
    """Return the object that `FILE.py:NAME` names. Raises `InputError` if that fails."""
    path, attribute = split_reference(reference)
    if not path.is_file():
        raise InputError(f"{reference}: the file does not exist.")
    with translate_plugin_errors(reference, "cannot be imported"), _preserve_random_state():
        module = import_file(path)
    if not hasattr(module, attribute):
        names = [name for name in vars(module) if not name.startswith("_")]
        hint = suggest_name(attribute, names) if names else ""
        raise InputError(f"{path} does not define '{attribute}'. {hint}".strip())
    return getattr(module, attribute)


@contextmanager
def translate_plugin_errors(reference: str, problem: str) -> Iterator[None]:
    """Convert an exception to an `InputError` with `problem`, the cause and the user's line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
        path = str(split_reference(reference)[0])
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == path]
        location = f" (line {line_numbers[-1]})" if line_numbers else ""
        raise InputError(
            f"{reference} {problem}{location}: {type(error).__name__}: {message}"
        ) from error


def list_changed_references(plugins: Plugins, references: Iterable[str]) -> list[str]:
    """Return those of `references` whose code is missing, or differs from `plugins.digests`."""
    return [reference for reference in references if _has_changed(plugins, reference)]


def validate_plugin_files(plugins: Plugins) -> None:
    """Raise `InputError` if any file differs from the one that the sweep was planned with."""
    if changed := list_changed_references(plugins, plugins.digests):
        raise InputError(
            f"{split_reference(changed[0])[0]}, or a file that it imports, has changed since the "
            "sweep started, or is missing or different on this node. Restore it, or run the "
            "sweep again to use the new code."
        )


def _preserve_random_state() -> AbstractContextManager[object]:
    """A file runs only in a worker's first job, whose weights must equal those of a later one."""
    torch = sys.modules.get("torch")
    return torch.random.fork_rng(devices=[]) if torch else nullcontext()


def _has_changed(plugins: Plugins, reference: str) -> bool:
    # A store may name a device or a pipe, whose content has no end.
    if not split_reference(reference)[0].is_file():
        return True
    try:
        return hash_reference(reference) != plugins.digests.get(reference)
    except FileError:
        return True

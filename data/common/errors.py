"""The errors that the command line prints without a traceback."""

from collections import defaultdict
from collections.abc import Iterable

from .formatting import format_list


class InputError(ValueError):
    """The user's input is invalid. The message names the cause and the remedy."""


class DiskFullError(RuntimeError):
    """A command stopped for lack of disk space. Its store resumes."""


class FileError(InputError):
    """One file is unusable. Files with the same `cause` share a message; `detail` varies."""

    def __init__(self, path: object, cause: str, detail: str = "") -> None:
        super().__init__(path, cause, detail)
        self.path, self.cause, self.detail = str(path), cause, detail

    def __str__(self) -> str:
        if self.detail:
            return f"{self.path}: {self.cause} ({self.detail})"
        return f"{self.path}: {self.cause}"


def summarize_file_errors(errors: Iterable[FileError]) -> list[str]:
    """Return one message for each cause, with a count and a few examples."""
    examples_by_cause: dict[str, dict[str, FileError]] = defaultdict(dict)
    for error in errors:
        examples_by_cause[error.cause].setdefault(error.path, error)
    messages = []
    for cause, examples in examples_by_cause.items():
        if len(examples) == 1:
            messages.append(str(*examples.values()))
            continue
        names = (f"{e.path} ({e.detail})" if e.detail else e.path for e in examples.values())
        messages.append(f"{len(examples):,} files: {cause}: {format_list(names, 5)}")
    return messages

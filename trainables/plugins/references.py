"""`FILE.py:NAME`, which names a part in the user's own file. Nothing here runs that file."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from ...data.common.config import resolve_spec_path, wrap_scalar
from ...data.common.hashing import hash_file, hash_value
from .imports import hash_imports

_REFERENCE_PATTERN = re.compile(r"(.+\.py):(\w+)")


class Plugins(BaseModel):
    """The parts from the user's files that a sweep uses."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    tasks: dict[str, str] = {}
    """The reference of each task, by the name of its stage."""
    metrics: dict[str, tuple[str, ...]] = {}
    """The references of the added metrics, by task name."""
    digests: dict[str, str] = {}
    """The result of `hash_reference` for every reference, losses and decoders included."""

    def map_paths(self, convert: Callable[[Path], object]) -> "Plugins":
        """Return a copy with `convert` applied to the file of each reference."""
        return Plugins(
            tasks={name: map_reference(each, convert) for name, each in self.tasks.items()},
            metrics={
                name: tuple(map_reference(each, convert) for each in references)
                for name, references in self.metrics.items()
            },
            digests={map_reference(each, convert): value for each, value in self.digests.items()},
        )

    def hash_metrics(self, metric_names: Iterable[str]) -> str | None:
        """Return a digest of the metrics added to the tasks of `<task>.<metric>` names, if any."""
        if not self.metrics:
            return None
        task_names = {name.partition(".")[0] for name in metric_names}
        digests = {
            task_name: sorted(self.digests.get(reference, "") for reference in references)
            for task_name, references in self.metrics.items()
            if task_name in task_names and references
        }
        return hash_value(digests) if digests else None


def is_reference(name: str) -> bool:
    return bool(_REFERENCE_PATTERN.fullmatch(name))


def split_reference(reference: str) -> tuple[Path, str]:
    """Return the file and the attribute."""
    path, _, attribute = reference.rpartition(":")
    return Path(path), attribute


def map_reference(reference: str, convert: Callable[[Path], object]) -> str:
    """Return the reference with `convert` applied to its file."""
    path, attribute = split_reference(reference)
    return f"{convert(path)}:{attribute}"


def map_references(value: Any, convert: Callable[[str], str]) -> Any:
    """Return a copy of a JSON `value` with `convert` applied to each `FILE.py:NAME` in it."""
    if isinstance(value, dict):
        return {key: map_references(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [map_references(item, convert) for item in value]
    return convert(value) if isinstance(value, str) and is_reference(value) else value


def find_references(value: Any) -> list[str]:
    """Return each `FILE.py:NAME` in the nested lists and mappings of `value`."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [reference for item in items for reference in find_references(item)]
    return [value] if isinstance(value, str) and is_reference(value) else []


def get_part_name(name: str) -> str:
    """Return a reference's attribute, or a built-in part's name as it is."""
    return name.rpartition(":")[2]


def hash_reference(reference: str) -> str:
    """Return a digest of the attribute's name, its file and that file's imports, not of a path."""
    path, attribute = split_reference(reference)
    return hash_value([attribute, hash_file(path), hash_imports(path)])


def _resolve_reference(name: str, info: ValidationInfo) -> str:
    if is_reference(name):
        return map_reference(name, lambda path: resolve_spec_path(path, info))
    if ":" in name or name.endswith(".py"):
        raise ValueError(
            f"a part from your own file is written FILE.py:NAME, but this is '{name}'."
        )
    return name


PartName = Annotated[str, AfterValidator(_resolve_reference)]
"""A built-in part's name, or a reference, whose path is made absolute."""
PartNames = Annotated[tuple[PartName, ...], BeforeValidator(wrap_scalar)]

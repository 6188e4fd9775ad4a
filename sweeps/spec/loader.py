"""Loading a spec from YAML, a mapping or a store, with `--set` changes applied."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ...data.common.errors import InputError
from ...data.common.validation import validate_config
from ...trainables.store import CorruptFileError, Store
from ...trainables.store.manifest import read_manifest
from ...trainables.store.opening import find_spec_store
from ...trainables.tasks import TASKS
from ...trainables.train_config import expand_replay
from .schema import Spec
from .yaml_parser import MAX_VALUE_COUNT, has_unquoted_template, parse_yaml, parse_yaml_file

SpecLike = str | Path | Mapping[str, Any] | Spec
Changes = Iterable[str] | Mapping[str, Any]

_MAX_DEPTH = 30
_RANGE_KEYS = ("low", "high", "log", "step")
_SECTION_SHORTHANDS = {"data": "path", "model": "backbone"}
"""The key that a section's short form stands for."""
_ENTRY_SHORTHANDS = {"external": "path", "arms": "order"}
"""The same for each entry of a mapping with user-defined names."""


def load_spec(
    spec: SpecLike, changes: Changes = (), *, defaults: Mapping[str, Any] | None = None
) -> Spec:
    """Return the validated spec. Raises `InputError`, with the dotted path of each invalid key.

    `spec` is a YAML file's path, a mapping or a `Spec`. `changes` are `KEY=VALUE` strings or a
    mapping, with dotted keys such as `train.lr`. `defaults` supplies sections that `spec` lacks.
    """
    if isinstance(spec, str | Path):
        origin = str(spec)
        directories = _list_base_directories(Path(spec))
        values = parse_yaml_file(Path(spec), origin)
    else:
        origin = "The spec"
        directories = [Path.cwd()]
        values = spec.get_explicit_values() if isinstance(spec, Spec) else dict(spec)
    if not isinstance(values, dict):
        raise InputError(f"{origin} must be a mapping with at least `data` and `arms`.")
    values = _copy_without_aliases({**(defaults or {}), **values}, count(1))
    for key, value in parse_changes(changes).items():
        _set_dotted_key(values, key, copy.deepcopy(value))
    return validate_config(Spec, values, origin, directories)


def load_data_spec(data: str | Path, changes: Changes = ()) -> Spec:
    """Return a spec for `inspect` or `init`, from a data path or a spec that may lack `arms`."""
    path = Path(data)
    placeholder = {"arms": {"arm": [next(iter(TASKS))]}}
    if is_spec_file(path):
        return load_spec(path, changes, defaults=placeholder)
    return load_spec({"data": {"path": path.absolute()}, **placeholder}, changes)


def load_trained_spec(store: Store) -> Spec:
    """Return the spec of the store's compared runs, which after a search is that of its winners.

    Raises `InputError` if the file is invalid, or does not match the manifest.
    """
    manifest = read_manifest(store)
    path = store.best_spec_path if manifest.plan.get("search") else store.spec_path
    try:
        spec = load_spec(path)
    except InputError as error:
        raise InputError(f"{error}\nRun the sweep's own spec again, which rewrites it.") from error
    if list(spec.arms) != manifest.arms or not spec.compare.metrics:
        raise CorruptFileError(path)
    return spec


def parse_changes(changes: Changes) -> dict[str, Any]:
    """Return the value of each dotted key, in the order in which the changes apply."""
    pairs = changes.items() if isinstance(changes, Mapping) else map(_parse_change, changes)
    parsed = {}
    for key, value in pairs:
        parsed.pop(key, None)  # a repeated key applies at its last position
        parsed[key] = value
    return parsed


def is_stored_spec(spec: SpecLike) -> bool:
    """Return whether `spec` is a file that a store wrote, and so may come from another user."""
    return isinstance(spec, str | Path) and find_spec_store(Path(spec)) is not None


def is_spec_file(path: Path) -> bool:
    """Return whether `path` has a YAML suffix."""
    return path.suffix.lower() in (".yaml", ".yml")


def _list_base_directories(path: Path) -> list[Path]:
    """Return the directories that the spec's relative paths are resolved against."""
    store = find_spec_store(path)
    return [path.absolute().parent, *(store.list_base_directories() if store else ())]


def _copy_without_aliases(value: Any, counter: Iterator[int], depth: int = 0) -> Any:
    """Return a deep copy in which the uses of one YAML anchor are separate objects."""
    if next(counter) > MAX_VALUE_COUNT or depth > _MAX_DEPTH:
        raise InputError(f"The spec nests too deeply, or has more than {MAX_VALUE_COUNT:,} values.")
    if isinstance(value, Mapping):
        return {
            str(key): _copy_without_aliases(item, counter, depth + 1) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_copy_without_aliases(item, counter, depth + 1) for item in value]
    return value


def _parse_change(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--set {text}: write it as KEY=VALUE, such as train.epochs=5.")
    if has_unquoted_template(f"{key.strip()}: {value}") and not value.startswith("["):
        return key.strip(), value
    return key.strip(), parse_yaml(value, f"--set {key}")


def _split_dotted_key(key: str) -> list[str]:
    """Split at dots, except within a key of `search.space`, which is itself a dotted key."""
    parts = key.split(".")
    if parts[:2] != ["search", "space"] or len(parts) == 2:
        return parts
    if parts[-1] in _RANGE_KEYS:
        return [*parts[:2], ".".join(parts[2:-1]), parts[-1]]
    return [*parts[:2], ".".join(parts[2:])]


def _set_dotted_key(values: dict[str, Any], key: str, value: Any) -> None:
    """Assign `value`, creating missing sections and expanding short forms along the path."""
    *section_names, leaf_name = _split_dotted_key(key)
    section = values
    parent_name = ""
    for name in section_names:
        if name == "replay" and parent_name not in ("arms", "stages", "external"):
            section[name] = expand_replay(section.get(name))
        child = section.get(name)
        if not isinstance(child, dict):
            shorthand_key = _ENTRY_SHORTHANDS.get(parent_name) or _SECTION_SHORTHANDS.get(name)
            section[name] = {shorthand_key: child} if shorthand_key and child else {}
        section = section[name]
        parent_name = name
    section[leaf_name] = value

"""Writing a spec to YAML."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ...data.common.atomic_io import write_text
from ...trainables.plugins.references import is_reference, map_reference
from ...trainables.store import Store
from .schema import Spec


def write_spec(spec: Spec, path: Path) -> None:
    """Write `spec` to `path` in a store, with relative paths, and record the store's location."""
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.sort_base_mapping_type_on_output = False
    buffer = io.StringIO()
    yaml.dump(map_paths(dump_spec(spec), lambda value: os.path.relpath(value, path.parent)), buffer)
    write_text(path, buffer.getvalue())
    write_text(Store(path.parent).origin_path, f"{path.parent}\n")


def dump_spec(spec: Spec) -> dict[str, Any]:
    """Return the spec's values with its defaults filled in."""
    explicit_values = spec.get_explicit_values()
    # Defaults in an override section would mask the values that it inherits.
    overrides = {key: explicit_values[key] for key in ("stages", "arms") if key in explicit_values}
    values = spec.model_dump(exclude_none=True) | overrides
    if values["train"].get("freeze") == {}:  # `levels` and `epochs` are both None
        values["train"]["freeze"] = "backbone"
    return values


def map_paths(value: Any, convert: Callable[[Path], Any]) -> Any:
    """Return a copy of a dumped spec with `convert` applied to each path, and tuples as lists."""
    if isinstance(value, dict):
        return {key: map_paths(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_paths(item, convert) for item in value]
    if isinstance(value, str) and is_reference(value):
        return map_reference(value, convert) if Path(value).is_absolute() else value
    return convert(value) if isinstance(value, Path) else value

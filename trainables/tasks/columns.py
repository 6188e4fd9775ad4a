"""A task's per-sample outputs as columns of a predictions table."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..metrics.base import PER_CLASS_SUFFIX, SampleOutputs

type Columns = dict[str, Sequence[object]]


def format_class_columns(prefix: str, classes: Sequence[str], values: np.ndarray) -> Columns:
    """Return a column `<prefix>.<class>` for each class of the [N, classes] `values`."""
    return {f"{prefix}.{name}": list(cells) for name, cells in zip(classes, values.T, strict=True)}


def format_label_columns(name: str, labels: Sequence[str], outputs: SampleOutputs) -> Columns:
    """Return the column `name` with the true `labels`, and each class's probability."""
    return {name: labels, **format_class_columns(name, outputs.classes, outputs.probabilities)}


def get_predicted_column(task_name: str) -> str:
    """It has no dot, as `<task>.predicted` would be the probability of a class."""
    return f"{task_name}_predicted"


def parse_class_columns(
    prefix: str, columns: Mapping[str, np.ndarray]
) -> tuple[tuple[str, ...], np.ndarray]:
    """Invert `format_class_columns`: return the classes and their float32 values."""
    class_columns = _select_columns(prefix, columns)
    return tuple(class_columns), np.array(list(class_columns.values()), np.float32).T


def format_array_columns(prefix: str, outputs: SampleOutputs) -> Columns:
    """Return `<prefix>.<name>` for an [N] array, and `<prefix>.<name>.<class>` for a per-class one.

    Raises `ValueError` for an array of another shape, or with a dot in its name.
    """
    columns: Columns = {}
    for name, values in outputs.arrays.items():
        is_per_class = name.endswith(PER_CLASS_SUFFIX)
        if "." in name or values.shape[1:] != ((len(outputs.classes),) if is_per_class else ()):
            raise ValueError(
                f"The output '{name}' of {prefix} has the shape {values.shape}. An output needs a "
                f"name without dots and the shape [N], or [N, classes] with a name that ends in "
                f"{PER_CLASS_SUFFIX}."
            )
        column_name = f"{prefix}.{name.removesuffix(PER_CLASS_SUFFIX)}"
        numbers = values.astype(np.uint8) if values.dtype == bool else values
        if is_per_class:
            columns |= format_class_columns(column_name, outputs.classes, numbers)
        else:
            columns[column_name] = list(numbers)
    return columns


def parse_array_columns(prefix: str, columns: Mapping[str, np.ndarray]) -> SampleOutputs | None:
    """Invert `format_array_columns`, as float32. Returns `None` if no column has `prefix`."""
    own_columns = _select_columns(prefix, columns)
    arrays = {}
    classes = ()
    for column_name, cells in own_columns.items():
        name, separator, _ = column_name.partition(".")
        if not separator:
            arrays[name] = cells.astype(np.float32)
        elif name + PER_CLASS_SUFFIX not in arrays:
            classes, arrays[name + PER_CLASS_SUFFIX] = parse_class_columns(name, own_columns)
    return SampleOutputs(arrays, classes) if arrays else None


def _select_columns(prefix: str, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns `<prefix>.<name>` by their `<name>`."""
    start = f"{prefix}."
    return {
        name.removeprefix(start): cells for name, cells in columns.items() if name.startswith(start)
    }

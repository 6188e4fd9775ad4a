"""`subgroups.json`: each image's subgroups and each split's counts, so a report needs no data."""

from dataclasses import dataclass
from typing import NamedTuple

from ...data.common.atomic_io import write_text
from .layout import Store
from .reading import get_type_adapter, read_record


@dataclass(frozen=True)
class SubgroupColumn:
    name: str
    levels: list[str]
    """The subgroups' labels, in display order. Some may have no image."""
    is_binned: bool
    """Its numbers are cut into ranges."""
    is_label: bool
    has_pooled_values: bool


@dataclass(frozen=True)
class ColumnCounts:
    """The images and groups at each level of a column, in one set of samples."""

    images: list[int]
    groups: list[int]
    quartiles: tuple[float, float, float] | None


class SampleSet(NamedTuple):
    """Names some samples of a data set: a split, of one fold or at one `train_fraction`."""

    split: str
    """A split's name, or a key of `pool_fold_samples`."""
    fold: int | None = None
    train_fraction: float | None = None


@dataclass(frozen=True)
class SourceSubgroups:
    """The subgroups of one data set. Its mappings have only the columns that it has."""

    images: list[str]
    """Those that are scored, in any fold."""
    level_indices: dict[str, list[int]]
    """By column, the index into its `levels` of each of `images`."""
    counts: list[tuple[SampleSet, dict[str, ColumnCounts]]]


@dataclass(frozen=True)
class SubgroupRecord:
    columns: list[SubgroupColumn]
    sources: dict[str, SourceSubgroups]
    """By the name of the data set or the external set."""
    stage_sources: dict[str, list[str]]
    """By arm, the data set of each of its stages."""


def read_subgroups(store: Store) -> SubgroupRecord | None:
    """Return `None` if the sweep has no subgroups. Raises `CorruptFileError`."""
    return read_record(store.subgroups_path, SubgroupRecord)


def write_subgroups(store: Store, record: SubgroupRecord | None) -> None:
    """Write or delete the file. An unchanged one keeps its time, so the report stays current."""
    path = store.subgroups_path
    if record is None:
        path.unlink(missing_ok=True)
        return
    content = get_type_adapter(SubgroupRecord).dump_json(record)
    if not path.exists() or path.read_bytes() != content:
        write_text(path, content.decode())

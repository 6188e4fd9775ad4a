"""From the names in `compare.subgroups` to the subgroup that each cell of their columns is in."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..analysis.config import MAX_SUBGROUP_VALUES, MIN_NAMED_GROUPS
from ..data.collection import DatasetCollection
from ..data.common.errors import InputError
from ..data.common.formatting import suggest_name
from ..data.common.table_io import normalize_cell, normalize_column_name
from ..data.scalar_columns import parse_number, validate_numeric_cells
from ..data.schema import Dataset, Sample
from ..trainables.store.subgroups import SubgroupColumn

_LABEL_NAME = "label"
_MAX_UNBINNED_NUMBERS = 8
_MIN_NAMED_SHARE = 0.5
_SIGNIFICANT_DIGITS = 4  # a year is exact, and a longer number, which may be an ID, is not
_ID_NAME = re.compile(r"(?i:(^|[\W_])(u?id|no|nr|number|mrn|code))$|[a-z](ID|Id)$")


@dataclass(frozen=True)
class ColumnLevels:
    """Maps a column's cells to its levels: values or ranges, then `(other)` and `(missing)`."""

    column: SubgroupColumn
    value_indices: Mapping[str | float, int]
    edges: Sequence[float]

    def find_level(self, cell: str) -> int:
        """Return the index into `column.levels` of `cell`."""
        missing_index = len(self.column.levels) - 1
        if not normalize_cell(cell):
            return missing_index
        if self.column.is_binned and (number := parse_number(cell)) is not None:
            return bisect.bisect_right(self.edges, number)
        return self.value_indices.get(_normalize_value(cell), missing_index - 1)


def define_levels(names: Iterable[str], collection: DatasetCollection) -> list[ColumnLevels]:
    """Return the levels of each distinct column in `names`, which all data sets then share.

    Raises `InputError` for a column that no data set has, that is empty or that holds IDs.
    """
    datasets, external = list(collection.datasets.values()), list(collection.external.values())
    columns = {}
    for name in names:
        spelling = _resolve_name(name, [*datasets, *external])
        columns.setdefault(normalize_column_name(spelling), spelling)
    return [_define_column(name, datasets, external) for name in columns.values()]


def read_cells(dataset: Dataset, name: str, samples: Iterable[Sample]) -> list[str] | None:
    """Return the cell of each of `samples` in the column `name`, or `None` without that column."""
    if column := _find_name(name, dataset.metadata_columns):
        index = dataset.metadata_columns.index(column)
        return [sample.metadata[index] if sample.metadata else "" for sample in samples]
    if _find_name(name, _list_label_names(dataset)):
        return list(map(_format_label, samples))
    if finding := _find_name(name, dataset.findings):
        return [_format_finding(sample, finding) for sample in samples]
    return None


def compute_quartiles(cells: Iterable[str]) -> tuple[float, float, float] | None:
    """Return the rounded quartiles of the numbers among `cells`, or `None` if there are none."""
    numbers = [number for number in map(parse_number, cells) if number is not None]
    if not numbers:
        return None
    low, median, high = map(_round_number, np.quantile(numbers, (0.25, 0.5, 0.75)))
    return low, median, high


def _find_name(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    key = normalize_column_name(name)
    return next((each for each in names if normalize_column_name(each) == key), None)


def _list_label_names(dataset: Dataset) -> list[str]:
    return [_LABEL_NAME, *dataset.label_columns] if dataset.classes or dataset.findings else []


def _list_names(dataset: Dataset) -> list[str]:
    return [*dataset.metadata_columns, *_list_label_names(dataset), *dataset.findings]


def _resolve_name(name: str, datasets: Sequence[Dataset]) -> str:
    valid_names = [each for dataset in datasets for each in _list_names(dataset)]
    if spelling := _find_name(name, valid_names):
        return spelling
    suggestion = suggest_name(name, valid_names) if valid_names else "It has none."
    raise InputError(
        f"compare.subgroups: the data has no column '{name}' that can define subgroups, which "
        f"those of its images, masks, groups and splits cannot. {suggestion}"
    )


def _format_label(sample: Sample) -> str:
    if sample.label or sample.findings is None or sample.has_unknown_findings:
        return sample.label
    return " + ".join(sorted(sample.findings)) or "no finding"


def _format_finding(sample: Sample, finding: str) -> str:
    if sample.findings is None or sample.has_unknown_findings:
        return ""
    return "present" if finding in sample.findings else "absent"


def _normalize_value(cell: str) -> str | float:
    """Map `Male` and `male ` to one key, and `1` and `1.0` to another."""
    number = parse_number(cell)
    return " ".join(cell.casefold().replace("_", " ").split()) if number is None else number


def _round_number(number: float) -> float:
    return float(f"{number:.{_SIGNIFICANT_DIGITS}g}")


def _list_filled_cells(name: str, datasets: Iterable[Dataset]) -> list[tuple[Sample, str]]:
    pairs = []
    for dataset in datasets:
        cells = read_cells(dataset, name, dataset.samples)
        if cells is not None:
            pairs += zip(dataset.samples, cells, strict=True)
    return [(sample, cell) for sample, cell in pairs if normalize_cell(cell)]


def _define_column(
    name: str, datasets: Sequence[Dataset], external: Sequence[Dataset]
) -> ColumnLevels:
    internal_pairs = _list_filled_cells(name, datasets)
    pairs = internal_pairs + _list_filled_cells(name, external)
    if not pairs:
        raise InputError(f"compare.subgroups: every cell of the column '{name}' is empty.")
    is_label = all(
        _find_name(name, _list_label_names(each)) and not _find_name(name, each.metadata_columns)
        for each in (*datasets, *external)
        if _find_name(name, _list_names(each))
    )
    # Where the training data has the column, adding an external set moves no range.
    values = set(map(_normalize_value, {cell for _, cell in internal_pairs or pairs}))
    number_count = sum(isinstance(value, float) for value in values)
    is_numeric = number_count > max(_MAX_UNBINNED_NUMBERS, len(values) / 2)
    if is_numeric and not is_label and not _ID_NAME.search(name):
        return _define_ranges(name, internal_pairs or pairs)
    return _define_values(name, pairs, is_label)


def _define_ranges(name: str, pairs: Sequence[tuple[Sample, str]]) -> ColumnLevels:
    """Cut the numbers at their quartiles. Tied quartiles give fewer ranges."""
    samples, cells = zip(
        *(pair for pair in pairs if parse_number(pair[1]) is not None), strict=True
    )
    validate_numeric_cells(name, samples, cells)
    numbers = np.array(list(map(parse_number, cells)))
    # A cut at the minimum would leave the first range empty, so it moves to the next number.
    cuts = np.quantile(numbers, (0.25, 0.5, 0.75), method="higher")
    cuts = cuts.clip(min=np.unique(numbers)[1])
    edges = sorted(set(map(_round_number, cuts)))
    texts = [np.format_float_positional(edge, trim="-") for edge in edges]
    levels = [f"<{texts[0]}", *(f"{low} to <{high}" for low, high in pairwise(texts))]
    levels += [f"≥{texts[-1]}", "(other)", "(missing)"]
    column = SubgroupColumn(name, levels, is_binned=True, is_label=False, has_pooled_values=False)
    return ColumnLevels(column, {}, edges)


def _define_values(name: str, pairs: Sequence[tuple[Sample, str]], is_label: bool) -> ColumnLevels:
    """Name the most frequent values, each in its most frequent spelling, and pool the others."""
    spelling_counts = Counter(cell for _, cell in pairs)
    value_by_cell = {cell: _normalize_value(cell) for cell in spelling_counts}
    spellings: dict[str | float, str] = {}
    for cell in sorted(spelling_counts, key=lambda cell: (-spelling_counts[cell], cell)):
        spellings.setdefault(value_by_cell[cell], " ".join(cell.split()))
    groups = defaultdict(set)
    for sample, cell in pairs:
        groups[value_by_cell[cell]].add(sample.group)
    sizes = {value: len(members) for value, members in groups.items()}
    ranked_values = sorted(sizes, key=lambda value: (-sizes[value], spellings[value]))
    values = [value for value in ranked_values if is_label or sizes[value] >= MIN_NAMED_GROUPS]
    values = values[:MAX_SUBGROUP_VALUES]
    if not is_label and sum(sizes[each] for each in values) < _MIN_NAMED_SHARE * sum(
        sizes.values()
    ):
        raise InputError(
            f"compare.subgroups: the column '{name}' has {len(sizes):,} distinct values, and may "
            f"identify patients. A report names at most {MAX_SUBGROUP_VALUES} values, each of "
            f"{MIN_NAMED_GROUPS} groups or more, and those must cover {_MIN_NAMED_SHARE:.0%} of "
            "the groups. Add a column with fewer values to the table."
        )
    values.sort(key=lambda value: (isinstance(value, str), value))
    levels = [*(spellings[value] for value in values), "(other)", "(missing)"]
    column = SubgroupColumn(
        name, levels, is_binned=False, is_label=is_label, has_pooled_values=len(values) < len(sizes)
    )
    return ColumnLevels(column, {value: index for index, value in enumerate(values)}, ())

"""The "Split" section: who is in each split and fold, as the first table of a paper."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

from ....trainables.store.subgroups import (
    ColumnCounts,
    SampleSet,
    SubgroupColumn,
    SubgroupRecord,
    read_subgroups,
)
from ...config import MIN_NAMED_GROUPS
from ...formatting import MISSING_VALUE, format_percent
from ...tables import Table
from ..document import Block
from ..report_data import ReportData
from .source_names import SPLIT_NOUNS, describe_group, format_source_name, is_external

_FOLDS_PER_TABLE = 10


class _TableColumn(NamedTuple):
    """The samples behind a column of the table."""

    title: str
    counts: Mapping[str, Any]
    subgroup_counts: Mapping[str, ColumnCounts]


class _Row(NamedTuple):
    label: str
    counts: Sequence[tuple[int, int] | None]
    """The images and the groups in each `_TableColumn`. `None` for a subset that a search chose."""


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield each data set's table of its splits or, with folds, of the whole and of each fold."""
    record = read_subgroups(data.results.store)
    for source in data.sources:
        yield from _SourceTables(data, source, record).build_tables()


class _SourceTables:
    def __init__(
        self, data: ReportData, source: dict[str, Any], record: SubgroupRecord | None
    ) -> None:
        self._data = data
        self._source = source
        self._name = format_source_name(data, source)
        subgroups = record.sources.get(source["name"]) if record else None
        self._subgroup_counts = dict(subgroups.counts) if subgroups else {}
        self._columns = [
            column
            for column in (record.columns if record else ())
            # The classes have their own rows.
            if subgroups and column.name in subgroups.level_indices and not column.is_label
        ]

    def build_tables(self) -> Iterator[Table]:
        source = self._source
        has_folds = "folds" in source and not is_external(source)
        if has_folds:
            samples = [self._get_sample("All", source["used"], SampleSet("used"))]
            if source["tested"] != source["used"]:
                samples.append(self._get_sample("Test", source["tested"], SampleSet("tested")))
        else:
            samples = [
                self._get_sample(_format_title(split), counts, SampleSet(split))
                for split, counts in source["splits"].items()
            ]
        for fraction, _, counts in self._data.list_train_subsets(source):
            title = (
                f"{'Fold 0 training' if has_folds else 'Training'} at {format_percent(fraction)}"
            )
            key = SampleSet("train", train_fraction=fraction)
            samples.append(self._get_sample(title, counts, key))
        yield self._build_main_table(samples, has_folds)
        if has_folds:
            for folds in batched(range(len(source["folds"])), _FOLDS_PER_TABLE):
                yield self._build_folds_table(folds)

    def _get_sample(self, title: str, counts: Mapping[str, Any], key: SampleSet) -> _TableColumn:
        return _TableColumn(title, counts, self._subgroup_counts.get(key, {}))

    def _build_main_table(self, samples: Sequence[_TableColumn], has_folds: bool) -> Table:
        totals = [(each.counts["images"], each.counts["groups"]) for each in samples]
        # Without `group_counts` the groups are single images, or the store is older.
        shows_groups = any("group_counts" in each.counts for each in samples)
        kinds = ("images", "groups") if shows_groups else ("images",)
        header = ["", *(f"{s.title} {kind}" for s in samples for kind in kinds)]
        rows = [["Total", *(f"{count:,}" for total in totals for count in total[: len(kinds)])]]
        if not shows_groups and any(images > groups for images, groups in totals):
            rows.append(["Groups", *(f"{groups:,}" for _, groups in totals)])

        def format_row(row: _Row) -> list[str]:
            cells = (
                _format_share(counts[index], total[index]) if counts else MISSING_VALUE
                for counts, total in zip(row.counts, totals, strict=True)
                for index in range(len(kinds))
            )
            return [row.label, *cells]

        rows += map(format_row, self._iter_annotation_rows(samples))
        for column in self._columns:
            if column.is_binned:
                medians = (_format_quartiles(sample, column) for sample in samples)
                cells = (cell for median in medians for cell in (median, "")[: len(kinds)])
                rows.append([f"{column.name}, median (IQR)", *cells])
            rows += map(format_row, _iter_level_rows(samples, column))
        subject = self._name if has_folds or len(samples) == 1 else f"each split of {self._name}"
        caption = f"The images in {subject}, with their percentage of the column's total."
        if self._source["grouping"] != "image":
            caption += f" A group is one {describe_group(self._source)}."
        if shows_groups:
            caption += " A group counts in each row in which it has an image."
        return Table(caption, header, rows)

    def _build_folds_table(self, folds: Sequence[int]) -> Table:
        source = self._source
        split = "test" if self._data.results.manifest.is_cross_validated("test") else "validation"
        # The name of a fold with very few groups may be a patient's ID.
        group_count = min(splits[split]["groups"] for splits in source["folds"])
        names = source.get("fold_names") if group_count >= MIN_NAMED_GROUPS else None
        samples = [
            self._get_sample(
                f"{fold} ({names[fold]})" if names and names[fold] != str(fold) else str(fold),
                source["folds"][fold][split],
                SampleSet(split, fold),
            )
            for fold in folds
        ]
        rows = []
        for name in source["folds"][0]:
            counts = (source["folds"][fold].get(name, {}).get("images", 0) for fold in folds)
            rows.append([f"{_format_title(name)} images", *(f"{count:,}" for count in counts)])
        group_counts = (f"{sample.counts['groups']:,}" for sample in samples)
        rows.append([f"{_format_title(split)} groups", *group_counts])
        count_rows = list(self._iter_annotation_rows(samples))
        for column in self._columns:
            count_rows += _iter_level_rows(samples, column)
        for label, counts in count_rows:
            rows.append([label, *(f"{each[0]:,}" if each else MISSING_VALUE for each in counts)])
        caption = (
            f"The folds of {self._name}. The rows after the groups count the images of each "
            f"fold's {SPLIT_NOUNS[split]} split."
        )
        return Table(caption, ["Fold", *(sample.title for sample in samples)], rows)

    def _iter_annotation_rows(self, samples: Sequence[_TableColumn]) -> Iterator[_Row]:
        source = self._source
        if any(sample.counts["masks"] for sample in samples):
            yield _Row("With a mask", [_get_counts(sample, "masks") for sample in samples])
        for name in source["classes"]:
            label = f"Class {name} (positive)" if name in source["positive"] else f"Class {name}"
            yield _Row(label, [_get_counts(sample, "labels", name) for sample in samples])
        if source["classes"] and any("" in sample.counts["labels"] for sample in samples):
            yield _Row("No class", [_get_counts(sample, "labels", "") for sample in samples])
        for key, noun in (("mask_classes", "Mask class"), ("findings", "Finding")):
            for name in dict.fromkeys(name for s in samples for name in s.counts.get(key, ())):
                yield _Row(f"{noun} {name}", [_get_counts(sample, key, name) for sample in samples])


def _format_title(split: str) -> str:
    return SPLIT_NOUNS[split].capitalize() if split in SPLIT_NOUNS else split


def _get_counts(sample: _TableColumn, key: str, name: str | None = None) -> tuple[int, int]:
    """Return the images and groups of `counts[key]`, or of its entry `name`."""
    images, groups = (
        counts[key] if name is None else counts.get(key, {}).get(name, 0)
        for counts in (sample.counts, sample.counts.get("group_counts", sample.counts))
    )
    return images, groups


def _iter_level_rows(samples: Sequence[_TableColumn], column: SubgroupColumn) -> Iterator[_Row]:
    """Yield a row for each level that has an image."""
    columns = [sample.subgroup_counts.get(column.name) for sample in samples]
    for index, level in enumerate(column.levels):
        counts = [(c.images[index], c.groups[index]) if c else None for c in columns]
        if any(each and each[0] for each in counts):
            yield _Row(f"{column.name}: {level}", counts)


def _format_share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})"


def _format_quartiles(sample: _TableColumn, column: SubgroupColumn) -> str:
    counts = sample.subgroup_counts.get(column.name)
    if counts is None or counts.quartiles is None:
        return MISSING_VALUE
    low, median, high = counts.quartiles
    return f"{median:g} ({low:g} to {high:g})"

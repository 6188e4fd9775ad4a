"""Numbers from a column of the data's table."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .common.errors import InputError
from .common.formatting import suggest_name
from .common.table_io import normalize_cell, normalize_column_name
from .schema import Sample
from .targets import ScalarMoments, get_target_column

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I | re.A)
_DIGIT_GROUP = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# DICOM's age strings, as in ChestX-ray14's tables.
_AGE = re.compile(r"(\d{3})([DWMY])")
_UNITS_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1}
_MAX_MAGNITUDE = 1e18  # its square is a finite float32


@dataclass(frozen=True, eq=False)
class ScalarColumns:
    """Reads the scalar targets of a data set from its samples' metadata."""

    names: Sequence[str] = ()
    samples: Sequence[Sample] = ()
    """All of the data set's, so that every split accepts and reads the same cells."""
    training_set: "ScalarColumns | None" = None
    """For an external set, which may lack a column, the data set that is trained on."""

    def validate_target(self, target: str) -> None:
        """Raise `InputError` unless the column of `target` exists, and is numeric."""
        column = get_target_column(target)
        index = self._find_index(column)
        if self.training_set:
            self.training_set.validate_target(target)
        elif index is None:
            raise InputError(
                f"The data's table has no further column '{column}'. {self._suggest_column(column)}"
            )
        if index is not None:
            validate_numeric_cells(column, self.samples, _get_cells(self.samples, index))

    def read_values(self, samples: Sequence[Sample], target: str) -> list[float]:
        """Return each sample's value for a validated `target`, and NaN where it has none."""
        cells = _get_cells(samples, self._find_index(get_target_column(target)))
        return [math.nan if (value := parse_number(cell)) is None else value for cell in cells]

    def compute_moments(self, target: str) -> ScalarMoments:
        """Return the moments of the training split. A constant has a deviation of 1."""
        if self.training_set:
            return self.training_set.compute_moments(target)
        train = [sample for sample in self.samples if sample.split == "train"]
        values = [v for v in self.read_values(train, target) if not math.isnan(v)] or [0.0]
        return ScalarMoments(target, statistics.fmean(values), statistics.pstdev(values) or 1.0)

    def list_numeric_names(self) -> list[str]:
        numeric_columns = []
        for index, name in enumerate(self.names):
            cells = set(filter(normalize_cell, set(_get_cells(self.samples, index))))
            if cells and None not in map(parse_number, cells):
                numeric_columns.append(name)
        return numeric_columns

    def _find_index(self, column: str) -> int | None:
        if column in self.names:
            return self.names.index(column)
        keys = [normalize_column_name(name) for name in self.names]
        key = normalize_column_name(column)
        return keys.index(key) if key in keys else None

    def _suggest_column(self, column: str) -> str:
        columns = self.list_numeric_names()
        suggestion = suggest_name(column, columns) if columns else "It has no numeric one."
        return f"{suggestion} If it is read as the label, set `data.columns.label: []`."


def _get_cells(samples: Sequence[Sample], index: int | None) -> list[str]:
    return [s.metadata[index] if s.metadata and index is not None else "" for s in samples]


def parse_number(cell: str) -> float | None:
    """Return `None` for a cell that is missing or no number."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if match := _AGE.fullmatch(text):
        return int(match[1]) / _UNITS_PER_YEAR[match[2]]
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return value if abs(value) <= _MAX_MAGNITUDE else None


def validate_numeric_cells(column: str, samples: Sequence[Sample], cells: Sequence[str]) -> None:
    """Raise `InputError` for a cell that is no number, or whose comma is ambiguous."""
    images = {cell: sample.image for cell, sample in zip(cells, samples, strict=True)}
    has_decimal_commas = any("," in cell and not _DIGIT_GROUP.fullmatch(cell) for cell in images)
    for cell, image in images.items():
        if normalize_cell(cell) and parse_number(cell) is None:
            raise InputError(
                f"The column '{column}' is not numeric: {image} has '{cell}'. A cell must be a "
                "number without a unit or digit groups, or be empty."
            )
        if not has_decimal_commas and _DIGIT_GROUP.fullmatch(cell):
            raise InputError(
                f"The column '{column}' is ambiguous: {image} has '{cell}', whose comma may "
                "separate thousands or decimals. Write a decimal point, and no other separator."
            )

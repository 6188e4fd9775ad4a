"""The `data` section of a spec."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, ValidationInfo, field_validator

from .common.config import Config, Names, SpecPath, wrap_scalar
from .templates import PathTemplate

SPLITS = ("train", "validation", "test")
MAX_FOLDS = 50

Share = Annotated[float, Field(ge=0, lt=1)]
ImageSize = Annotated[int, Field(ge=16, le=2048)]
TrainFraction = Annotated[float, Field(gt=0, le=1)]
Channel = Annotated[int, Field(ge=0, le=255)]
MaskValue = StrictInt | str | tuple[Channel, Channel, Channel]
MaskValues = Annotated[tuple[MaskValue, ...], BeforeValidator(wrap_scalar), Field(min_length=1)]


def _is_path_pattern(entry: object) -> bool:
    return isinstance(entry, str) and ("*" in entry or "{id}" in entry)


class SplitConfig(Config):
    """Shares of the groups in each split, or folds. The seed is the split's own, not a run's."""

    train: Annotated[Share, Field(gt=0)] = 0.75
    validation: Annotated[Share, Field(gt=0)] = 0.15
    test: Share = 0.10
    seed: int = 0
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None
    """The number of cross-validation folds, which replace the `train` and `test` shares."""
    tuned: bool = False
    """The settings were selected on fold 0's validation groups, so no fold tests on those."""

    @property
    def shares(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in SPLITS}

    def list_changed_shares(self, splits: Iterable[str]) -> list[str]:
        """Return those of `splits` whose share is not the default, which a resolved spec lists."""
        fields = SplitConfig.model_fields
        return [split for split in splits if self.shares[split] != fields[split].default]


class ColumnConfig(Config):
    """The names of a table's columns. An empty list says that there is no such column."""

    image: str | None = None
    label: Names | None = None
    mask: Names | None = None
    group: Names | None = None
    split: Names | None = None
    fold: Annotated[Names, Field(max_length=1)] | None = None


class FindingCellConfig(Config):
    """What an uncertain (-1) and an empty cell mean. `exclude` leaves their row unannotated."""

    uncertain: Literal["negative", "positive", "exclude"] | None = None
    empty: Literal["negative", "exclude"] | None = None

    @property
    def excludes_rows(self) -> bool:
        return "exclude" in (self.uncertain, self.empty)


class DatasetConfig(Config):
    """One data set on disk. A bare path is short for `{path: ...}`."""

    path: SpecPath
    images: Names | None = None
    masks: Names | None = None
    table: Names | None = None
    ignore: Names | None = None
    columns: ColumnConfig = ColumnConfig()
    rename: dict[str, str] = Field(default_factory=dict)
    positive: Names | None = None
    mask_classes: dict[str, MaskValues] | None = None
    finding_cells: FindingCellConfig | None = None
    rle_order: Literal["column", "row"] | None = None
    window: tuple[float, float] | None = None
    group: Literal["image"] | None = None
    group_pattern: str | None = None
    limit: Annotated[int, Field(ge=3)] | None = None

    @classmethod
    def expand_shorthand(cls, values: Any) -> Any:
        return {"path": values} if isinstance(values, str | Path) else values

    @field_validator("images", "masks", "ignore")
    @classmethod
    def _validate_templates(cls, templates: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for template in templates or ():
            PathTemplate(template)
        return templates

    @field_validator("mask_classes")
    @classmethod
    def _validate_mask_classes(cls, classes: dict[str, Any] | None) -> dict[str, Any] | None:
        entries = [entry for values in (classes or {}).values() for entry in values]
        patterns = [PathTemplate(entry) for entry in entries if _is_path_pattern(entry)]
        if 0 < len(patterns) < len(entries):
            raise ValueError(f"cannot mix values with path patterns such as {patterns[0].text}.")
        if len({name.casefold() for name in classes or ()} - {""}) < len(classes or ()):
            raise ValueError("must have names that are not empty, and differ by more than case.")
        return classes

    @property
    def mask_patterns(self) -> list[str]:
        """The entries of `mask_classes` that name files and not values."""
        entries = (entry for values in (self.mask_classes or {}).values() for entry in values)
        return list(dict.fromkeys(str(entry) for entry in entries if _is_path_pattern(entry)))

    @field_validator("window")
    @classmethod
    def _validate_window(cls, window: tuple[float, float] | None) -> tuple[float, float] | None:
        if window and window[0] >= window[1]:
            raise ValueError(f"must be [low, high] with low < high, but is {list(window)}.")
        return window

    @field_validator("group_pattern")
    @classmethod
    def _validate_group_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"'{pattern}' is not a regular expression: {error}.") from error
        return pattern


class ExternalConfig(DatasetConfig):
    """An external test set."""

    shared_ids: bool | None = None
    """Whether an ID that the training data has too is the same patient."""

    @field_validator("columns")
    @classmethod
    def _validate_no_folds(cls, columns: ColumnConfig) -> ColumnConfig:
        if columns.fold:
            raise ValueError("`fold` has no effect, as an external set is scored whole.")
        return columns


class DataConfig(DatasetConfig):
    """The main data set, and the settings that all data sets of a sweep share."""

    image_size: ImageSize = 224
    split: SplitConfig = SplitConfig()
    train_fraction: TrainFraction | None = None
    external: dict[str, ExternalConfig] = Field(default_factory=dict)
    cache: SpecPath | None = None
    cache_limit_gb: Annotated[float, Field(gt=0)] = 20

    @field_validator("split")
    @classmethod
    def _validate_shares(cls, split: SplitConfig, info: ValidationInfo) -> SplitConfig:
        # Complete shares are valid beside folds, so that one setting turns folds on and off.
        if math.isclose(sum(split.shares.values()), 1, abs_tol=0.011):
            return split
        if not split.folds and not info.data.get("columns", ColumnConfig()).fold:
            terms = " + ".join(f"{name} {share:g}" for name, share in split.shares.items())
            raise ValueError(f"the shares must add up to 1, but they are {terms}.")
        if names := split.list_changed_shares(("train", "test")):
            raise ValueError(
                f"remove {' and '.join(names)}. With folds, each fold is a test split, and "
                "`validation` is the only share. For one fixed test split, mark its rows as test."
            )
        return split

    @field_validator("external")
    @classmethod
    def _validate_names(cls, external: dict[str, ExternalConfig]) -> dict[str, ExternalConfig]:
        if reserved_names := set(SPLITS) & set(external):
            raise ValueError(
                f"'{min(reserved_names)}' names a split. Give the external set another name."
            )
        return external

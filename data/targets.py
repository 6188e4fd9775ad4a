"""The annotations that a task can train on, by name and type.

As in torch, an int64 target is for a softmax, and a bool target for a sigmoid.
"""

from enum import StrEnum
from typing import NamedTuple

from .schema import MaskCoding


class TargetType(StrEnum):
    CLASS_LABEL = "class label"
    """[B] int64 class indices, -1 where a sample has no label."""
    LABEL_SET = "label set"
    """[B, findings] bool."""
    SCALAR = "scalar"
    """[B] float32, 0 where a sample has no value."""
    MASK = "mask"
    """[B, S, S] bool for one class; [B, S, S] int64, with 0 for the background, for classes that
    exclude each other; and [B, classes, S, S] bool for classes that overlap."""


LABEL = "label"
BINARY_LABEL = "binary_label"
"""Whether the label is one of `data.positive`."""
FINDINGS = "findings"
MASK = "mask"

BINARY_CLASSES = ("negative", "positive")

_COLUMN_PREFIX = "column:"
_TARGET_TYPES = {
    LABEL: TargetType.CLASS_LABEL,
    BINARY_LABEL: TargetType.CLASS_LABEL,
    FINDINGS: TargetType.LABEL_SET,
    MASK: TargetType.MASK,
}


class ScalarMoments(NamedTuple):
    """The mean and the standard deviation of a scalar target."""

    target: str
    mean: float
    std: float


class TargetSchema(NamedTuple):
    """What a head's shape and a task's outputs depend on, for every target of a split."""

    classes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    mask_coding: MaskCoding = MaskCoding()
    scalar_moments: tuple[ScalarMoments, ...] = ()

    def get_classes(self, target: str) -> tuple[str, ...]:
        """Return the classes of `target`. A scalar, and a mask of one class, have none."""
        if target == MASK:
            names = tuple(self.mask_coding.class_names)
            return names if len(names) > 1 else ()
        classes = {LABEL: self.classes, BINARY_LABEL: BINARY_CLASSES, FINDINGS: self.findings}
        return classes.get(target, ())


def get_column_target(column: str) -> str:
    """Return the name of the scalar target that a column of the data's table holds."""
    return f"{_COLUMN_PREFIX}{column}"


def get_target_column(target: str) -> str:
    """Invert `get_column_target`."""
    return target.removeprefix(_COLUMN_PREFIX)


def get_target_type(target: str) -> TargetType:
    return TargetType.SCALAR if target.startswith(_COLUMN_PREFIX) else _TARGET_TYPES[target]

"""The table of loss functions. Their modules import torch, so each is imported on first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ...data.targets import TargetType
from ..parts import import_part
from ..plugins.loading import import_reference
from ..plugins.references import is_reference

if TYPE_CHECKING:
    from torch import Tensor

type LossFunction = Callable[..., "Tensor"]
"""From logits, targets and keyword settings to [B] losses.

int64 targets are for a softmax over dimension 1, and bool targets for a sigmoid. Unannotated
samples have arbitrary valid targets.
"""

_LABEL_SMOOTHING = "label_smoothing"


class Loss(NamedTuple):
    reference: str | LossFunction
    """The function, its `module:attribute` in this package, or its `FILE.py:NAME`."""
    target_types: tuple[TargetType, ...]
    settings: tuple[str, ...] = ()
    """Fields of `TrainConfig`, which the function takes as keyword arguments."""

    def list_settings(self, target_type: TargetType) -> tuple[str, ...]:
        """Return those of `settings` that apply to `target_type`. Masks are never smoothed."""
        if target_type == TargetType.MASK:
            return tuple(name for name in self.settings if name != _LABEL_SMOOTHING)
        return self.settings

    def import_function(self) -> LossFunction:
        if not isinstance(self.reference, str):
            return self.reference
        if is_reference(self.reference):
            return import_reference(self.reference)
        return import_part(__name__, self.reference)


LOSSES = {
    "bce": Loss(
        "cross_entropy:compute_cross_entropy_loss",
        (TargetType.MASK, TargetType.LABEL_SET),
        (_LABEL_SMOOTHING,),
    ),
    "dice": Loss("overlap:compute_dice_loss", (TargetType.MASK,)),
    "cross_entropy": Loss(
        "cross_entropy:compute_cross_entropy_loss",
        (TargetType.MASK, TargetType.CLASS_LABEL),
        (_LABEL_SMOOTHING,),
    ),
    "focal": Loss(
        "focal:compute_focal_loss",
        (TargetType.MASK, TargetType.CLASS_LABEL, TargetType.LABEL_SET),
        ("focal_gamma", _LABEL_SMOOTHING),
    ),
    "tversky": Loss("overlap:compute_tversky_loss", (TargetType.MASK,), ("tversky_beta",)),
    "l1": Loss("regression:compute_l1_loss", (TargetType.SCALAR,)),
    "mse": Loss("regression:compute_mse_loss", (TargetType.SCALAR,)),
}

"""The `train` section of a spec."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, create_model, field_validator

from ..data.common.config import Config
from ..data.config import Share
from .plugins.references import PartNames, get_part_name, is_reference
from .tasks import STAGE_TASKS, Task
from .tasks.joint import JOINT_NAME

Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=100_000)]

IMPLICIT_VALUES: dict[str, Any] = {
    "momentum": 0.9,
    "warmup_epochs": 0,
    "gradient_clip": 0,
    "layer_decay": 1,
    "ema_decay": 0,
    "sampler": "shuffle",
    "label_smoothing": 0,
    "focal_gamma": 2,
    "tversky_beta": 0.7,
}
"""What `None` stands for in these fields of `TrainConfig`. Neither form is in a stage's key."""

_SST_TASKS = STAGE_TASKS[JOINT_NAME][::-1]
DEFAULT_LOSS_TERMS = [
    task.get_term_name(loss_name) for task in _SST_TASKS for loss_name in task.default_losses
]


class _ExtraWeights(Config):
    """The plan validates the extra names, as only it knows the plug-ins."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Weight] = Field(init=False)  # pyright: ignore[reportIncompatibleVariableOverride]


_WEIGHT_FIELDS: dict[str, Any] = dict.fromkeys(
    [*(task.name for task in _SST_TASKS), *DEFAULT_LOSS_TERMS], (Weight, 1.0)
)
LossWeights = create_model(
    "LossWeights", __base__=_ExtraWeights, __module__=__name__, **_WEIGHT_FIELDS
)
"""A weight for any task or loss, by name. A resolved spec lists those of SST."""


class FreezeConfig(Config):
    """How much of the backbone is frozen, and for how long. `None` is all of it."""

    levels: Annotated[int, Field(ge=0, le=100)] | None = None
    epochs: Annotated[int, Field(ge=0, le=100_000)] | None = None


def _expand_transforms(transforms: Any) -> Any:
    """Allow `HorizontalFlip` for `{HorizontalFlip: {}}`, and a bare list for a composition."""
    if not isinstance(transforms, list | tuple):
        return transforms
    expanded = []
    for item in transforms:
        if isinstance(item, str):
            item = {item: {}}
        elif isinstance(item, dict):
            item = {
                name: {"transforms": value} if isinstance(value, list) else value or {}
                for name, value in item.items()
            }
        expanded.append(item)
    return expanded


def expand_replay(replay: Any) -> Any:
    """Allow a name, or a list of names, for a weight of 1."""
    names = [replay] if isinstance(replay, str) else replay
    weights = dict.fromkeys(map(str, names), 1) if isinstance(names, list) else replay
    # An empty mapping would merge with the inherited one, which `None` replaces.
    return None if weights == {} else weights


class TrainConfig(Config):
    """A setting added later must default to `None`, so that stored stages keep their keys."""

    epochs: Count = 30
    batch_size: Count = 32
    micro_batch: Count | None = None
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    momentum: Share | None = None
    lr: Annotated[float, Field(gt=0)] = 1e-4
    weight_decay: Weight = 0.0
    schedule: Literal["constant", "exponential", "cosine"] = "exponential"
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 0.95
    lr_floor: Annotated[float, Field(ge=0, le=1)] = 0.01
    warmup_epochs: Annotated[float, Field(ge=0, le=100_000)] | None = None
    gradient_clip: Weight | None = None
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    freeze: Literal["backbone", "none"] | FreezeConfig | bool | None = None
    ema_decay: Share | None = None
    loss: dict[str, PartNames] | None = None
    loss_weights: LossWeights = LossWeights()  # pyright: ignore[reportInvalidTypeForm]
    class_weights: Literal["none", "inverse", "sqrt_inverse"] | dict[str, Weight] = "none"
    label_smoothing: Share | None = None
    focal_gamma: Annotated[float, Field(ge=0, le=100)] | None = None
    tversky_beta: Annotated[float, Field(gt=0, lt=1)] | None = None
    sampler: Literal["shuffle", "balanced"] | None = None
    replay: Annotated[dict[str, Weight] | None, BeforeValidator(expand_replay)] = None
    augment: Annotated[
        Literal["sst", "dermvit", "none"] | tuple[dict[str, dict[str, JsonValue]], ...],
        BeforeValidator(_expand_transforms),
    ] = "sst"
    select: str | tuple[str, ...] | None = None
    patience: Count | None = None
    validation_crop: bool = False
    precision: Literal["auto", "fp32"] = "auto"
    compile: bool | Literal["graph"] | None = None
    snapshots: Annotated[int, Field(ge=0, le=100)] | tuple[Count, ...] = 0
    log_images: bool | None = None

    @field_validator("loss")
    @classmethod
    def _validate_loss(cls, losses: dict[str, PartNames] | None) -> dict[str, PartNames] | None:
        for task_name, names in (losses or {}).items():
            if not names or len(set(map(get_part_name, names))) < len(names):
                raise ValueError(f"{task_name} needs one or more losses, each listed once.")
        return losses

    @field_validator("freeze", mode="before")
    @classmethod
    def _validate_freeze(cls, freeze: Any) -> Any:
        if isinstance(freeze, bool):
            return "backbone" if freeze else "none"
        if freeze == {} or isinstance(freeze, int | float | list):
            raise ValueError(
                f"must be backbone, none, {{levels: N}}, {{epochs: N}} or both, but is {freeze}."
            )
        return freeze

    @property
    def freeze_config(self) -> FreezeConfig | None:
        """`freeze` in one form for each effect, which is `None` if nothing is frozen."""
        if not isinstance(self.freeze, FreezeConfig):
            return FreezeConfig() if self.freeze == "backbone" else None
        if 0 in (self.freeze.levels, self.freeze.epochs):
            return None
        epochs = self.freeze.epochs or self.epochs
        return FreezeConfig(
            levels=self.freeze.levels, epochs=epochs if epochs < self.epochs else None
        )

    @property
    def select_names(self) -> tuple[str, ...]:
        return (self.select,) if isinstance(self.select, str) else self.select or ()

    @property
    def micro_batch_size(self) -> int:
        """The size of one forward pass, for gradient accumulation."""
        return min(self.micro_batch or self.batch_size, self.batch_size)

    @property
    def snapshot_epochs(self) -> tuple[int, ...]:
        """A count is spread evenly from the first epoch to the last."""
        if isinstance(self.snapshots, tuple):
            return tuple(sorted({epoch for epoch in self.snapshots if epoch <= self.epochs}))
        interval = (self.epochs - 1) / max(self.snapshots - 1, 1)
        return tuple(sorted({1 + round(index * interval) for index in range(self.snapshots)}))

    def get_setting(self, name: str) -> Any:
        """Return the field `name` of `IMPLICIT_VALUES`, or its implicit value if it is `None`."""
        value = getattr(self, name)
        return IMPLICIT_VALUES[name] if value is None else value

    def get_losses(self, task: Task) -> tuple[str, ...]:
        """Return the task's losses in the order of their table, and then the plug-ins by name."""
        names = (self.loss or {}).get(task.name, task.default_losses)
        references = sorted(filter(is_reference, names), key=get_part_name)
        return (*(name for name in task.losses if name in names), *references)

    def get_weight(self, name: str) -> float:
        """Return the entry of `loss_weights` for a task's or a loss's name."""
        return dict(self.loss_weights).get(name, 1.0)

    def get_loss_weight(self, task: Task, loss_name: str) -> float:
        """Return the task's weight, times the loss's own."""
        return math.prod(map(self.get_weight, {task.name, get_part_name(loss_name)}))

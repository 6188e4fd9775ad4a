"""The dotted names in `search.space`, such as `train.lr` or `<stage>.loss_weights.<term>`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ...data.common.validation import validate_config
from ...trainables.model_config import DEFAULT_DECODER
from ...trainables.stage import Stage
from ...trainables.tasks import Task
from ...trainables.train_config import IMPLICIT_VALUES, FreezeConfig, TrainConfig
from ..spec.schema import ArmConfig

ALL_STAGES = "train"
"""The scope of a setting that applies to every stage that does not override it."""
ARM_SETTINGS = {
    "model.decoder": DEFAULT_DECODER,
    "data.image_size": None,
    "data.train_fraction": 1.0,
}
"""The searchable settings outside `train`, each with the value that `None` stands for."""
_DEFAULT_WEIGHT = 1.0


class SettingPath(NamedTuple):
    """The location of a searched setting in a spec."""

    scope: str
    """`ALL_STAGES`, the name of one stage, or the section of one of `ARM_SETTINGS`."""
    keys: tuple[str, ...]
    """The path within that scope."""

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Parse a dotted name. The last key may contain dots, as a class name can."""
        scope, *keys = name.removeprefix("stages.").split(".", 2)
        return cls(scope, tuple(keys))

    @property
    def name(self) -> str:
        return ".".join((self.scope, *self.keys))

    @property
    def is_arm_setting(self) -> bool:
        return self.name in ARM_SETTINGS

    def applies_to(self, stage_name: str) -> bool:
        """Return whether the scope includes the stage `stage_name`."""
        return self.is_arm_setting or self.scope in (ALL_STAGES, stage_name)

    def build_arm_override(self, value: Any) -> dict[str, Any]:
        """Return the fields of an `ArmConfig` that set this setting to `value`."""
        is_section = self.is_arm_setting or self.scope == ALL_STAGES
        section = [self.scope] if is_section else ["stages", self.scope]
        return _nest_value([*section, *self.keys], value)

    def build_train_config(self, value: Any) -> TrainConfig:
        """Return a config with only this setting. Raises `InputError` if `value` is invalid."""
        fields = _nest_value(self.keys, value)
        return validate_config(TrainConfig, fields, f"search.space.{self.name}")

    def parse_value(self, value: Any, task_table: Mapping[str, Task]) -> Any:
        """Return `value` in the form of `get_value`. Raises `InputError` if it is invalid."""
        if not self.is_arm_setting:
            return self._get_train_value(self.build_train_config(value), task_table)
        fields = {"order": self.scope, **self.build_arm_override(value)}
        return self._get_arm_value(validate_config(ArmConfig, fields, f"search.space.{self.name}"))

    def get_value(self, stage: Stage) -> Any:
        """Return this setting's JSON value in `stage`, or its implicit value if it is not set."""
        if self.is_arm_setting:
            return self._get_arm_value(stage)
        return self._get_train_value(stage.train, stage.task_table)

    def _get_arm_value(self, owner: ArmConfig | Stage) -> Any:
        return getattr(getattr(owner, self.scope), self.keys[0]) or ARM_SETTINGS[self.name]

    def _get_train_value(self, config: TrainConfig, task_table: Mapping[str, Task]) -> Any:
        match self.keys:
            case [name] if name in IMPLICIT_VALUES:
                value = config.get_setting(name)
                return float(value) if isinstance(value, int) else value
            case ["freeze"] if config.freeze is None:
                return "none"
            case ["freeze", _] if not isinstance(config.freeze, FreezeConfig):
                return None if config.freeze_config else 0
            case ["replay", name]:
                return (config.replay or {}).get(name, 0.0)
            case ["loss", name] if name in task_table:
                return sorted((config.loss or {}).get(name, task_table[name].default_losses))
        value = config.model_dump(mode="json")
        for key in self.keys:
            # `class_weights` may be a preset's name, and a mapping of weights may omit the key.
            if not isinstance(value, dict) or key not in value:
                return _DEFAULT_WEIGHT
            value = value[key]
        return value


def _nest_value(keys: Sequence[str], value: Any) -> dict[str, Any]:
    for key in reversed(keys):
        value = {key: value}
    return value

"""The spec as frozen, typed values, and the resolution of each stage's settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from ...analysis.config import MAX_SEEDS, CompareSettings
from ...data.common.config import Config, Names
from ...data.common.formatting import suggest_name
from ...data.config import DataConfig, DatasetConfig, ImageSize, TrainFraction
from ...trainables.model_config import ModelConfig
from ...trainables.plugins.references import PartName, PartNames, is_reference
from ...trainables.tasks import STAGE_TASKS
from ...trainables.train_config import TrainConfig
from ..search.config import SearchConfig

MAX_ORDER_LENGTH = 20
MAX_PERMUTED_STAGES = 5
_MAX_TRIALS_PER_GPU = 64
_BACKBONE_SPECIFIC_KEYS = ("options", "weights")


def merge_layers(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge mappings recursively. A later layer overrides an earlier one, key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key] = merge_layers(merged[key], value)
            else:
                merged[key] = value
    return merged


class StageConfig(TrainConfig):
    """Overrides of `train` for one stage. A stage that is not named after a task needs `task`."""

    task: PartName | None = None
    data: DatasetConfig | None = None

    @field_validator("task")
    @classmethod
    def _validate_task(cls, task: str | None) -> str | None:
        if task is not None and task not in STAGE_TASKS and not is_reference(task):
            names = ", ".join(map(repr, STAGE_TASKS))
            raise ValueError(f"must be {names} or FILE.py:CLASS, but is {task!r}.")
        return task


class ArmDataConfig(Config):
    """The settings of `data` that an arm may override, as neither changes the test images."""

    image_size: ImageSize | None = None
    train_fraction: TrainFraction | None = None


class ArmConfig(Config):
    """One order of stages, with its overrides. A bare list is short for `{order: ...}`."""

    order: Annotated[Names, Field(min_length=1, max_length=MAX_ORDER_LENGTH)]
    data: ArmDataConfig = ArmDataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    stages: dict[str, StageConfig] = Field(default_factory=dict)

    @classmethod
    def expand_shorthand(cls, values: Any) -> Any:
        return {"order": values} if isinstance(values, list | tuple | str) else values


class SeedRange(Config):
    """The bounds on the number of seeds under the sequential stopping rule."""

    min: Annotated[int, Field(ge=2)]
    max: Annotated[int, Field(le=100)]

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is larger than max ({self.max}).")
        return self


class ResourcesConfig(Config):
    """The `resources` section, which is not part of any stage key."""

    cpus_per_trial: Annotated[int, Field(ge=1)] | None = None
    trials_per_gpu: Annotated[int, Field(ge=1, le=_MAX_TRIALS_PER_GPU)] | Literal["auto"] = 1

    @field_validator("trials_per_gpu", mode="wrap")
    @classmethod
    def _validate_trials_per_gpu(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        """Replace the errors of the union's members with one that names every valid value."""
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(
                f"must be 'auto' or an integer from 1 to {_MAX_TRIALS_PER_GPU}, but is {value!r}."
            ) from None


@dataclass(frozen=True)
class ResolvedStage:
    """One entry of an arm's order, with all overrides applied."""

    name: str
    task: str
    """A key of `STAGE_TASKS`, or of `Spec.plugin_tasks`."""
    model: ModelConfig
    train: TrainConfig
    data: DatasetConfig | None
    """The stage's own data set, if it does not train on the spec's `data`."""
    image_size: int
    train_fraction: float | None
    fold: int = 0
    """The cross-validation fold whose splits it reads. A search's trials keep the default."""


Seeds = (
    Annotated[int, Field(ge=1, le=MAX_SEEDS)]
    | Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1, max_length=MAX_SEEDS)]
    | SeedRange
)


class Spec(Config):
    """A validated spec. `load_spec` creates one from a file or a mapping."""

    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    stages: dict[str, StageConfig] = Field(default_factory=dict)
    metrics: dict[str, PartNames] | None = None
    arms: Annotated[dict[str, ArmConfig], Field(min_length=1, max_length=200)]
    seeds: Seeds | None = None
    search: SearchConfig | None = None
    compare: CompareSettings = CompareSettings()
    resources: ResourcesConfig = ResourcesConfig()

    @field_validator("arms", mode="before")
    @classmethod
    def _expand_permutations(cls, arms: Any) -> Any:
        if not isinstance(arms, dict) or "permute" not in arms:
            return arms
        stages = arms["permute"]
        if not isinstance(stages, list) or not 1 <= len(stages) <= MAX_PERMUTED_STAGES:
            raise ValueError(f"permute takes a list of 1 to {MAX_PERMUTED_STAGES} stages.")
        orders = {"-".join(map(str, order)): order for order in permutations(stages)}
        return orders | {name: arm for name, arm in arms.items() if name != "permute"}

    @field_validator("seeds")
    @classmethod
    def _validate_distinct_seeds(cls, seeds: Any) -> Any:
        if isinstance(seeds, tuple) and len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice, and would count as two results.")
        return seeds

    @field_validator("metrics")
    @classmethod
    def _validate_metrics(cls, metrics: dict[str, PartNames] | None) -> dict[str, PartNames] | None:
        for task_name, names in (metrics or {}).items():
            for name in names:
                if not is_reference(name):
                    raise ValueError(
                        f"{task_name} takes FILE.py:FUNCTION, not '{name}'. Built-in metrics are "
                        "always computed, and compare.metrics chooses those that are tested."
                    )
        return metrics

    @model_validator(mode="after")
    def _validate_stage_names(self) -> Self:
        sections = self._stage_sections
        known_names = _list_stage_names(*sections.values())
        plugin_tasks = self.plugin_tasks
        for path, stages in sections.items():
            for name, stage in stages.items():
                _validate_stage_name(f"{path}.{name}", name, stage, known_names)
                if stage.task and plugin_tasks.get(name, stage.task) != stage.task:
                    raise ValueError(
                        f"{path}.{name}: this stage's task is {plugin_tasks[name]} elsewhere. A "
                        "plug-in task takes its stage's name, so give this stage another."
                    )
        return self

    @model_validator(mode="after")
    def _validate_orders(self) -> Self:
        for arm_name, arm in self.arms.items():
            known_names = _list_stage_names(self.stages, arm.stages)
            for name in arm.order:
                if name not in known_names:
                    raise ValueError(
                        f"arms.{arm_name}: there is no stage '{name}'. "
                        + suggest_name(name, known_names)
                    )
        return self

    @property
    def plugin_tasks(self) -> dict[str, str]:
        """The reference of each task from the user's files, by the name of its stage."""
        return {
            name: stage.task
            for stages in self._stage_sections.values()
            for name, stage in stages.items()
            if stage.task and is_reference(stage.task)
        }

    @property
    def _stage_sections(self) -> dict[str, dict[str, StageConfig]]:
        """Every `stages` section, by its dotted key."""
        arm_sections = {f"arms.{name}.stages": arm.stages for name, arm in self.arms.items()}
        return {"stages": self.stages} | arm_sections

    def resolve_arm(self, arm: ArmConfig) -> list[ResolvedStage]:
        """Return the stages of `arm` with their final settings.

        `stages` overrides `train`, and at each of these levels the arm overrides the spec.
        """
        model = self._resolve_model(arm)
        return [self._resolve_stage(name, arm, model) for name in arm.order]

    def _resolve_model(self, arm: ArmConfig) -> ModelConfig:
        inherited = self.model.get_explicit_values()
        overrides = arm.model.get_explicit_values()
        if overrides.get("backbone", self.model.backbone) != self.model.backbone:
            for key in _BACKBONE_SPECIFIC_KEYS:
                inherited.pop(key, None)
        return ModelConfig.model_validate(merge_layers(inherited, overrides))

    def _resolve_stage(self, name: str, arm: ArmConfig, model: ModelConfig) -> ResolvedStage:
        layers = [self.train, arm.train]
        layers += [stages[name] for stages in (self.stages, arm.stages) if name in stages]
        values = merge_layers(*(layer.get_explicit_values() for layer in layers))
        task = values.pop("task", None) or name
        dataset = None
        if data_values := values.pop("data", None):
            dataset = DatasetConfig.model_validate({"limit": self.data.limit, **data_values})
        data = self.data.model_copy(update=arm.data.get_explicit_values())
        return ResolvedStage(
            name=name,
            task=name if is_reference(task) else task,
            model=model,
            train=TrainConfig.model_validate(values),
            data=dataset,
            image_size=data.image_size or self.data.image_size,
            train_fraction=data.train_fraction,
        )


def _list_stage_names(*sections: Mapping[str, StageConfig]) -> list[str]:
    """Return the task names, and the stage names that `sections` define by giving a `task`."""
    custom_names = (name for stages in sections for name, stage in stages.items() if stage.task)
    return [*STAGE_TASKS, *custom_names]


def _validate_stage_name(
    key: str, name: str, stage: StageConfig, known_names: Collection[str]
) -> None:
    if name not in known_names:
        raise ValueError(
            f"{key}: a stage with a new name needs a `task`. {suggest_name(name, known_names)}"
        )
    # Dotted keys, as in `search.space`, could not address these names.
    is_ambiguous = "." in name or name == "train"
    is_other_task = name in STAGE_TASKS and stage.task not in (None, name)
    if is_ambiguous or is_other_task:
        raise ValueError(f"{key}: this cannot name a {stage.task} stage.")

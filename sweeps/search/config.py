"""The `search` section of a spec. It does not import Optuna."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ...data.common.config import Config
from ...trainables.plugins.references import PartName, map_references

MAX_TRIALS = 2000


def _resolve_references(value: JsonValue, info: ValidationInfo) -> JsonValue:
    return map_references(
        value, lambda text: TypeAdapter(PartName).validate_python(text, context=info.context)
    )


Choice = Annotated[JsonValue, AfterValidator(_resolve_references)]


class Range(Config):
    """An interval of values, which are integers if the searched setting is an integer."""

    low: float
    high: float
    log: bool = False
    step: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g}).")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs a low above 0, and takes no step.")
        return self


class SearchConfig(Config):
    """The search space, objective and budget, which apply to every arm."""

    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    space: dict[str, Range | Annotated[tuple[Choice, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    objective: str | Annotated[dict[str, float], Field(min_length=1)] | None = None
    seeds: Annotated[int, Field(ge=1, le=20)] = 1
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    prune: bool = True
    keep_arms: Annotated[int, Field(ge=1)] | None = None

    @field_validator("objective", mode="before")
    @classmethod
    def _expand_objective(cls, objective: Any) -> Any:
        """A list of metrics is short for a weight of 1 each."""
        if isinstance(objective, list) and all(isinstance(name, str) for name in objective):
            return dict.fromkeys(objective, 1.0)
        return objective

    @model_validator(mode="after")
    def _require_space_or_keep_arms(self) -> Self:
        if not self.space and not self.keep_arms:
            raise ValueError("give a `space` to search, or `keep_arms` to screen the arms.")
        return self

    @property
    def tuning_seeds(self) -> range:
        """The trials' seeds. They are negative, and so disjoint from the comparison's."""
        return range(-1, -1 - self.seeds, -1)

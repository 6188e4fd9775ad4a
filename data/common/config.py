"""The base class of every section of a spec."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from .errors import InputError
from .formatting import suggest_name


class Config(BaseModel):
    """Frozen, typed settings that refuse an unknown key and suggest the closest valid one."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        values = cls.expand_shorthand({} if values is None else values)
        if not isinstance(values, dict):
            return values
        validated = {}
        for key, value in values.items():
            field = cls.model_fields.get(key)
            if not field and cls.model_config.get("extra") != "allow":
                raise _make_key_error(
                    key, f"unknown key. {suggest_name(str(key), cls.model_fields)}"
                )
            annotation = field and field.annotation
            if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
                raise _make_key_error(key, f"cannot be {str(value).lower()}.")
            # YAML reads a mapping whose lines are all commented out as null.
            validated[key] = {} if value is None and get_origin(annotation) is dict else value
        return validated

    @classmethod
    def expand_shorthand(cls, values: Any) -> Any:
        """Convert the section's short form to its mapping."""
        return values

    def get_explicit_values(self) -> dict[str, Any]:
        """Return only the values that the user set."""
        return self.model_dump(exclude_unset=True)


def match_case_insensitive(name: str, valid_names: Collection[str], error_prefix: str) -> str:
    """Return the valid name that equals `name` but for case, or raise `InputError`."""
    for valid_name in valid_names:
        if valid_name.casefold() == name.casefold():
            return valid_name
    raise InputError(f"{error_prefix} {suggest_name(name, valid_names)}")


def wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _make_key_error(key: object, problem: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{problem}", {"key": key, "problem": problem})


def resolve_spec_path(path: Path, info: ValidationInfo) -> Path:
    """Call `resolve_path` with the context's `directories`."""
    return resolve_path(path, (info.context or {}).get("directories", [Path()]))


def resolve_path(path: Path, directories: list[Path]) -> Path:
    """Resolve against the first of `directories` that has the path, or the last."""
    candidates = [(directory / path.expanduser()).resolve() for directory in directories]
    return next(filter(Path.exists, candidates), candidates[-1])


SpecPath = Annotated[Path, AfterValidator(resolve_spec_path)]
Names = Annotated[tuple[str, ...], BeforeValidator(wrap_scalar)]

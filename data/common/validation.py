"""Validation of raw values, with messages that give the dotted path of each invalid key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .config import Config
from .errors import InputError


def validate_config[Section: Config](
    config_class: type[Section], raw: Any, origin: str, directories: Sequence[Path] = (Path(),)
) -> Section:
    """Validate `raw`, with paths relative to `directories`. `origin` opens the `InputError`."""
    try:
        return config_class.model_validate(raw, context={"directories": directories})
    except ValidationError as error:
        problems: dict[str, list[ErrorDetails]] = {}
        for details in error.errors():
            problems.setdefault(_get_key_path(details, raw), []).append(details)
        # A union fails once for each member. The deepest error is from the intended member.
        lines = [
            f"{path}: {_describe_errors(details)}".removeprefix(": ")
            for path, details in problems.items()
            if not any(other.startswith(f"{path}.") for other in problems)
        ]
        raise InputError("\n  ".join([f"{origin} has a problem:", *lines[:10]])) from error


def _get_key_path(details: ErrorDetails, raw: Any) -> str:
    """Return the error's dotted key, without the names that pydantic gives to union members."""
    parts = []
    for part in details["loc"]:
        children = dict(enumerate(raw)) if isinstance(raw, list) else raw
        if isinstance(children, dict) and part in children:
            parts.append(part)
            raw = children[part]  # pyright: ignore[reportArgumentType]
    if details["type"] == "missing":
        parts.append(details["loc"][-1])
    if details["type"] == "key":
        parts.append(details.get("ctx", {})["key"])
    return ".".join(map(str, parts))


def _describe_errors(errors: list[ErrorDetails]) -> str:
    for details in errors:
        if details["type"] in ("key", "value_error"):
            return details["msg"].removeprefix("Value error, ")
        if details["type"] == "missing":
            return "this key is required."
    specific = [details for details in errors if not details["type"].endswith("_type")] or errors
    rules = (
        "a mapping of keys to values"
        if details["type"] in ("model_type", "dict_type")
        else details["msg"].removeprefix("Input should be ").partition(", unable to")[0]
        for details in specific
    )
    rule_text = " or ".join(dict.fromkeys(rules)).replace("valid tuple", "list")
    rule = f"must be {rule_text}" if rule_text[0].islower() or rule_text[0] == "'" else rule_text
    return f"{rule}, but is {repr(errors[0]['input'])[:80]}."

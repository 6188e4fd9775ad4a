"""Resolution of a backbone's name to the function that builds it: timm's, or a user's."""

import difflib
import importlib.util
import inspect
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import timm
from timm.models import is_model_pretrained, load_state_dict, model_entrypoint
from torch import nn

from .errors import BackboneError, summarize_error

_LIBRARY_LOGGERS = ("huggingface_hub", "timm")


@dataclass(frozen=True)
class TimmBuilder:
    """Builds a model of timm's registry, or one with a source prefix such as `hf-hub:`."""

    name: str

    @property
    def has_pretrained_weights(self) -> bool:
        # A source prefix or a tag names the weights; timm validates it when it loads them.
        return ":" in self.name or "." in self.name or is_model_pretrained(self.name)

    def build_model(
        self, image_size: int, pretrained: bool, options: Mapping[str, Any], weights: Path | None
    ) -> nn.Module:
        """Return the model without a classifier, with pretrained, `weights`' or random weights."""
        arguments = {"pretrained": pretrained or bool(weights), "num_classes": 0, **options}
        if weights:
            arguments["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
        with _suppress_library_warnings():
            try:
                return timm.create_model(self.name, img_size=image_size, **arguments)
            except TypeError:  # convolutional models have no `img_size` parameter
                return timm.create_model(self.name, **arguments)


@dataclass(frozen=True)
class FunctionBuilder:
    """Builds a model by calling a function of the user's module."""

    function: Callable[..., nn.Module]

    @property
    def has_pretrained_weights(self) -> bool:
        return "pretrained" in inspect.signature(self.function).parameters

    def build_model(
        self, image_size: int, pretrained: bool, options: Mapping[str, Any], weights: Path | None
    ) -> nn.Module:
        """Call the function with `options`, and `img_size` and `pretrained` if it declares them."""
        parameters = inspect.signature(self.function).parameters
        optional_arguments = {"img_size": image_size, "pretrained": pretrained}
        arguments = {key: value for key, value in optional_arguments.items() if key in parameters}
        model = self.function(**(arguments | dict(options)))
        if weights:
            model.load_state_dict(load_state_dict(str(weights)), strict=False)
        return model


def resolve_builder(name: str, module: Path | None) -> TimmBuilder | FunctionBuilder:
    """Return the builder of `name`. A function of `module` takes precedence over timm's model.

    Raises `BackboneError` if `module` cannot be imported, or neither it nor timm defines `name`.
    """
    function = getattr(_import_user_module(module), name, None) if module else None
    timm_function = model_entrypoint(name) if timm.is_model(name) else None
    if function and function is not timm_function:
        return FunctionBuilder(function)
    if ":" in name or timm.is_model(name):
        return TimmBuilder(name)
    if module:
        raise BackboneError(f"{module} has no function '{name}'.")
    matches = difflib.get_close_matches(name.split(".")[0], timm.list_models(), n=3, cutoff=0.5)
    hint = f"Did you mean {' or '.join(matches)}?" if matches else "See timm.list_models()."
    raise BackboneError(f"timm has no backbone '{name}'. {hint}")


@contextmanager
def _suppress_library_warnings() -> Iterator[None]:
    """Hide the download retries and key mismatches, which `create_backbone` reports itself."""
    loggers = [logging.getLogger(name) for name in _LIBRARY_LOGGERS]
    original_levels = {logger: logger.level for logger in loggers}
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        for logger, level in original_levels.items():
            logger.setLevel(level)


def _import_user_module(path: Path) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(f"stagesweep_user_{path.stem}", path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the module may import files of its directory
    try:
        module = importlib.util.module_from_spec(spec)
        sys.modules[spec.name] = module
        # Compile the source: the bytecode cache misses an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise BackboneError(f"{path} cannot be imported: {summarize_error(error)}") from error
    return module

"""Selection of the layers that have a faster, equivalent form on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

type _Predicate = Callable[[Any], bool]

_FUSED_CLASSES: dict[type, tuple[type[nn.Module], _Predicate]] = {}


def register_fused_class(fused_class: type[nn.Module], is_supported: _Predicate) -> None:
    """Register `fused_class` for the instances of its base class that `is_supported` accepts."""
    _FUSED_CLASSES[fused_class.__bases__[0]] = fused_class, is_supported


def has_fused_kernels(model: nn.Module) -> bool:
    """Return whether `use_fused_kernels` would replace the class of any layer of `model`."""
    return any(_find_fused_class(layer) for layer in model.modules())


@contextmanager
def use_fused_kernels(model: nn.Module) -> Iterator[None]:
    """Replace the class of each supported layer of `model`, and restore it on exit.

    Parameters, checkpoint keys and random draws do not change. The layers then need a CUDA device
    and Triton. A backward pass or the replay of a CUDA graph may run after the exit.
    """
    original_classes = {}
    try:
        for layer in model.modules():
            if fused_class := _find_fused_class(layer):
                original_classes[layer] = type(layer)
                layer.__class__ = fused_class
        yield
    finally:
        for layer, original_class in original_classes.items():
            layer.__class__ = original_class


def is_unmodified(layer: nn.Module, expected_class: type[nn.Module]) -> bool:
    """Return whether a call of `layer` runs `expected_class.forward` and nothing else."""
    attributes = vars(layer)
    hook_names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    has_hooks = any(attributes[name] for name in hook_names)
    return type(layer) is expected_class and not has_hooks and "forward" not in attributes


def _find_fused_class(layer: nn.Module) -> type[nn.Module] | None:
    # Exact types: a subclass has its own `forward`.
    if type(layer) not in _FUSED_CLASSES:
        return None
    fused_class, is_supported = _FUSED_CLASSES[type(layer)]
    return fused_class if is_supported(layer) else None

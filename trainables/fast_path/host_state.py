"""Detection of users' code that depends on Python state. A graph would freeze that state."""

import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..plugins.references import is_reference
from ..stage import Stage
from .verification import FastPathError


class _OperationTrace(TorchDispatchMode):
    """Records each tensor operation with its Python scalars, which a graph holds as constants."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[object, list[str]]] = []

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        scalars = [each for each in tree_leaves((args, kwargs)) if isinstance(each, int | float)]
        self.operations.append((func, list(map(repr, scalars))))  # NaN differs from itself
        return func(*args, **(kwargs or {}))


def has_user_code(stage: Stage) -> bool:
    """Return whether the stage's step may run code from outside this package and timm."""
    names = [stage.model.decoder or ""]
    names += [term.loss_name for source in stage.sources for term in source.loss_terms]
    return bool(stage.model.module or stage.plugins.tasks) or any(map(is_reference, names))


def validate_host_independence(run_step: Callable[[], object], model: nn.Module) -> None:
    """Call `run_step` twice, and raise `FastPathError` if Python state may vary its operations."""
    is_on_cpu = all(parameter.is_cpu for parameter in model.parameters())
    generator_states = _get_generator_states(is_on_cpu)
    attributes = _get_scalar_attributes(model)
    tensors = _get_tensor_attributes(model)
    traces = [_OperationTrace(), _OperationTrace()]
    for trace in traces:
        with trace:
            run_step()
    for name, state in _get_generator_states(is_on_cpu).items():
        if state != generator_states[name]:
            raise FastPathError(f"it draws from {name}")
    for name, value in _get_scalar_attributes(model).items():
        if value != attributes.get(name):
            raise FastPathError(f"it changes the Python attribute {name}")
    for name, tensor in _get_tensor_attributes(model).items():
        if tensor is not tensors.get(name):  # a graph would go on reading the previous one
            raise FastPathError(f"it assigns a new tensor to {name}")
    if traces[0].operations != traces[1].operations:
        raise FastPathError("its operations or their Python arguments differ between two steps")


def _get_generator_states(is_on_cpu: bool) -> dict[str, bytes]:
    """Return the states of the random generators other than that of the model's device."""
    return {
        "Python's random generator": pickle.dumps(random.getstate()),
        "NumPy's random generator": pickle.dumps(np.random.get_state()),
        "torch's CPU generator": b"" if is_on_cpu else torch.get_rng_state().numpy().tobytes(),
    }


def _get_tensor_attributes(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_buffers()) | _get_attributes(model, Tensor)


def _get_attributes(model: nn.Module, value_type: Any) -> dict[str, Any]:
    return {
        f"{module_name}.{name}": value
        for module_name, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, value_type)
    }


def _get_scalar_attributes(model: nn.Module) -> dict[str, str]:
    return {name: repr(value) for name, value in _get_attributes(model, int | float).items()}

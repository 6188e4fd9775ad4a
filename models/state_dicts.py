"""Comparison of a weights file's keys with those of the model that it is loaded into."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

# The file's classifier may differ from the model's.
_HEAD_MODULES = {"head", "head_dist", "fc", "fc_norm", "classifier"}


@dataclass
class KeyDifference:
    """The keys in which a state dict and a model differ."""

    missing_keys: list[str] = field(default_factory=list)
    unexpected_keys: list[str] = field(default_factory=list)
    """Only keys inside the model's own modules, such as the extra blocks of a deeper variant."""


def select_used_keys(keys: Sequence[str], model: nn.Module, features: Tensor) -> list[str]:
    """Return `keys` without those of top-level modules that `features` do not depend on."""
    if not features.requires_grad:
        return list(keys)
    parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
    gradients = torch.autograd.grad(features.sum(), list(parameters.values()), allow_unused=True)
    is_used: dict[str, bool] = defaultdict(bool)
    for name, gradient in zip(parameters, gradients, strict=True):
        is_used[_get_top_level_module(name)] |= gradient is not None
    return [key for key in keys if is_used.get(_get_top_level_module(key), True)]


@contextmanager
def record_key_difference() -> Iterator[KeyDifference]:
    """Yield the key difference of the last state dict that is loaded within the block.

    timm renames a file's keys for each architecture, loads them while it constructs the model,
    and discards the result. It has no hook for that, so `load_state_dict` is wrapped.
    """
    difference = KeyDifference()
    load_state_dict = nn.Module.load_state_dict

    def load_and_record_keys(model: nn.Module, *arguments: Any, **options: Any) -> Any:
        result = load_state_dict(model, *arguments, **options)
        module_names = {_get_top_level_module(key) for key in model.state_dict()} - _HEAD_MODULES
        buffers = dict(model.named_buffers())
        difference.missing_keys = [
            key for key in result.missing_keys if not key.endswith("num_batches_tracked")
        ]
        difference.unexpected_keys = [
            key
            for key in result.unexpected_keys
            if _get_top_level_module(key) in module_names and key not in buffers
        ]
        return result

    with mock.patch.object(nn.Module, "load_state_dict", load_and_record_keys):
        yield difference


def _get_top_level_module(key: str) -> str:
    return key.partition(".")[0]

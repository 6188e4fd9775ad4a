"""The ways in which a graph's function can run, from the fastest to the most portable."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import nn

from ...models.kernels import has_fused_kernels, use_fused_kernels
from ..training.stage_loss import Compiler, keep_eager

# Dropout then draws the eager step's masks: by the same kernels, and in the same order.
_INDUCTOR_OPTIONS = {"fallback_random": True, "reorder_for_peak_memory": False}
# Every backbone, batch size and mode counts against one function. Past it, torch runs eagerly.
_RECOMPILE_LIMIT = 256


class Variant(NamedTuple):
    is_compiled: bool
    is_fused: bool

    @property
    def description(self) -> str:
        name = "compiled CUDA graph" if self.is_compiled else "CUDA graph"
        return f"{name} with fused attention" if self.is_fused else name

    @contextmanager
    def configure_model(self, model: nn.Module) -> Iterator[Compiler]:
        """Yield the wrapper for the step's functions. `model` is unchanged afterwards."""
        with ExitStack() as stack:
            if self.is_fused:
                stack.enter_context(use_fused_kernels(model))
            if self.is_compiled:
                stack.enter_context(torch._dynamo.config.patch(recompile_limit=_RECOMPILE_LIMIT))
            yield _compile_function if self.is_compiled else keep_eager


def list_variants(model: nn.Module, allows_compiler: bool) -> list[Variant]:
    """Return the variants to try in turn. Only the last needs neither Triton nor a C compiler."""
    is_fused = has_fused_kernels(model)
    variants = [Variant(allows_compiler, is_fused), Variant(False, is_fused), Variant(False, False)]
    return list(dict.fromkeys(variants))


def _compile_function(function: Callable) -> Callable:
    """torch keeps the code by the function's source, so it serves every model of one shape."""
    return torch.compile(function, dynamic=False, options=dict(_INDUCTOR_OPTIONS))

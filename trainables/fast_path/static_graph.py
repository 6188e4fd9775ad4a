"""A function's graph with static input buffers, and the choice of its fastest correct variant."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from ...models.errors import summarize_error
from ..training.stage_loss import Compiler
from . import cuda_graph
from .variants import Variant

logger = logging.getLogger(__name__)

type GraphFunction = Callable[[Any, Compiler], Any]
"""Takes a pytree of device tensors, and the wrapper for the functions that may be compiled."""


class StaticGraph:
    """Its constructor runs `function` on `inputs`, so the caller restores what that changes."""

    def __init__(
        self, function: GraphFunction, inputs: Any, model: nn.Module, variant: Variant
    ) -> None:
        self.variant = variant
        self._function = function  # it owns tensors that the graph reads
        buffers = tree_map(torch.clone, inputs)
        self._buffers = tree_leaves(buffers)
        with variant.configure_model(model) as compile_function:
            function(buffers, compile_function)  # compiles, autotunes and creates lazy state
            with cuda_graph.forbid_synchronization():
                function(buffers, compile_function)
            self._graph, self._outputs = cuda_graph.capture_graph(
                lambda: function(buffers, compile_function)
            )

    def replay(self, inputs: Any) -> Any:
        """Return the outputs for `inputs` of the captured shapes, valid until any next replay."""
        for buffer, tensor in zip(self._buffers, tree_leaves(inputs), strict=True):
            buffer.copy_(tensor)
        self._graph.replay()
        return self._outputs


def select_graph(
    title: str,
    variants: Sequence[Variant],
    create_graph: Callable[[Variant], StaticGraph],
    validate_graph: Callable[[StaticGraph], None],
) -> StaticGraph | None:
    """Return the first of `variants` that passes `validate_graph`, and log why others did not.

    Raises `torch.OutOfMemoryError`, as a slower variant would need more memory.
    """
    for variant, successor in zip(variants, [*variants[1:], None], strict=True):
        try:
            graph = create_graph(variant)
            validate_graph(graph)
            return graph
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # torch, Triton and users' code raise many exception types
            graph = None
            logger.warning(
                "%s cannot run as a %s: %s. %s",
                title,
                variant.description,
                summarize_error(error).rstrip("."),
                f"Trying a {successor.description}." if successor else "It runs eagerly.",
            )
            logger.debug("The cause:", exc_info=error)
    return None

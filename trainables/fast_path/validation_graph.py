"""Capture of validation's forward pass, checked against the eager pass on a real batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.utils._pytree import keystr, tree_leaves_with_path

from ..store.tensors import clone_tensors
from ..training.engine import TrainingEngine
from ..training.stage_loss import Compiler, keep_eager
from .host_state import validate_host_independence
from .static_graph import StaticGraph, select_graph
from .variants import Variant
from .verification import FastPathError, Observation, Reference, perturb_weights


def build_validation_graph(
    engine: TrainingEngine,
    images: Tensor,
    head_names: Sequence[str],
    variants: Sequence[Variant],
    title: str,
    has_user_code: bool,
) -> StaticGraph | None:
    """Return the first of `variants` that gives the eager head outputs for `images`.

    Raises `FastPathError` if no variant can.
    """
    model = engine.model

    def run_forward(inputs: Tensor, compile_function: Compiler = keep_eager) -> dict[str, Any]:
        # Models such as LeViT cache values of their weights until `train()`. The graph must
        # compute those, or it would keep the first epoch's.
        model.train().eval()
        with engine.context.enable_autocast():
            features = compile_function(model.backbone)(inputs, model.needs_all_levels(head_names))
            return compile_function(model.forward_heads)(features, head_names, inputs.shape[1])

    def validate_graph(graph: StaticGraph) -> None:
        reference.validate_observation(_observe_outputs(graph.replay(images)))

    expected = _observe_outputs(run_forward(images))
    weights = clone_tensors(dict(model.named_parameters()))
    try:
        perturb_weights(model, engine.context.dtype)
        reference = Reference(expected, _observe_outputs(run_forward(images)))
    finally:
        for name, parameter in model.named_parameters():
            parameter.detach().copy_(weights.pop(name))
        model.train().eval()
    if has_user_code:
        validate_host_independence(partial(run_forward, images), model)
    create_graph = partial(StaticGraph, run_forward, images, model)
    return select_graph(title, variants, create_graph, validate_graph)


def _observe_outputs(outputs: Any) -> Observation:
    tensors = {keystr(path): each for path, each in tree_leaves_with_path(outputs)}
    if not all(isinstance(each, Tensor) for each in tensors.values()):
        raise FastPathError("a head's output is not made of tensors, tuples, lists and dicts")
    return {"output": clone_tensors(tensors)}

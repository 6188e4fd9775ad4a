"""Three ways to run a model and also get the outputs from before its last one.

Each function returns the model's output, and the intermediate outputs in the order of their depth.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

type ModelOutputs = Tensor | Sequence[Tensor]
type Intermediates = dict[int | str, Any]


def run_model(model: nn.Module, inputs: Tensor) -> ModelOutputs:
    return getattr(model, "forward_features", model)(inputs)


def get_last_output(outputs: ModelOutputs) -> Tensor:
    """Models with several branches or levels list the coarsest last."""
    output = outputs[-1] if isinstance(outputs, list | tuple) else outputs
    if not isinstance(output, Tensor):
        raise TypeError(f"it returns a {type(output).__name__}, not a tensor or a list of tensors")
    return output


def read_output_list(model: nn.Module, inputs: Tensor) -> tuple[Tensor, Intermediates]:
    """Run a model that returns a list."""
    outputs = run_model(model, inputs)
    return get_last_output(outputs), dict(enumerate(outputs))


def read_forward_intermediates(model: Any, inputs: Tensor) -> tuple[Tensor, Intermediates]:
    """Run timm's `forward_intermediates`."""
    last_output, intermediates = model.forward_intermediates(inputs)
    return last_output, dict(enumerate(intermediates))


def read_module_outputs(
    model: nn.Module, inputs: Tensor, module_names: Sequence[str]
) -> tuple[Tensor, Intermediates]:
    """Run any model, with hooks that record the last output of each of `module_names`."""
    intermediates: Intermediates = {}

    def record_output(name: str, _module: nn.Module, _inputs: object, output: object) -> None:
        intermediates.pop(name, None)
        intermediates[name] = output

    handles = [
        model.get_submodule(name).register_forward_hook(partial(record_output, name))
        for name in module_names
    ]
    try:
        return get_last_output(run_model(model, inputs)), intermediates
    finally:
        for handle in handles:
            handle.remove()


def iter_block_names(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """Yield the names of the module's children, and of those inside its containers.

    The layers inside a block are left out: their outputs include attention matrices and branches.
    """
    for name, child in module.named_children():
        yield prefix + name
        if type(child) in (nn.Sequential, nn.ModuleList, nn.ModuleDict):
            yield from iter_block_names(child, f"{prefix}{name}.")

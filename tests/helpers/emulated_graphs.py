"""CUDA graphs on a CPU: record a function's tensor operations, and repeat them on the same memory.

As in a real graph, no Python code runs in a replay, and Python values stay as they were recorded.
"""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from stagesweep.trainables.fast_path import cuda_graph

SYNCHRONIZING_OPERATIONS = (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero)


class SynchronizationGuard(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in SYNCHRONIZING_OPERATIONS:
            raise RuntimeError("called a synchronizing CUDA operation")
        return func(*args, **(kwargs or {}))


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        inputs = create_aliases((args, kwargs or {}))
        outputs = func(*args, **(kwargs or {}))
        if func.namespace == "aten" and not func.is_view:
            self.operations.append((func, *inputs, create_aliases(outputs)))
        return outputs

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, recorded_outputs in self.operations:
            outputs = tree_leaves(func(*args, **kwargs))
            for recorded, output in zip(tree_leaves(recorded_outputs), outputs, strict=True):
                if isinstance(recorded, torch.Tensor) and recorded.data_ptr() != output.data_ptr():
                    recorded.copy_(output)


def create_aliases(tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.data, tree)


def capture_emulated_graph(function):
    with EmulatedGraph() as graph:
        outputs = function()
    return graph, outputs


def emulate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(cuda_graph, "supports_graphs", lambda: True)
    monkeypatch.setattr(cuda_graph, "use_capture_stream", nullcontext)
    monkeypatch.setattr(cuda_graph, "forbid_synchronization", SynchronizationGuard)
    monkeypatch.setattr(cuda_graph, "capture_graph", capture_emulated_graph)
    monkeypatch.setattr(cuda_graph, "is_memory_scarce", lambda: False)

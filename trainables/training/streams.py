"""CUDA side streams, and the copies between host and device that overlap training on them."""

import functools

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from ..store.tensors import Tensors


@functools.cache
def get_side_stream(purpose: str) -> torch.cuda.Stream:
    """Return the process's stream for `purpose`. torch would reuse one after 32 new streams."""
    return torch.cuda.Stream()


def upload_tensors[Tree](tensors: Tree, device: torch.device) -> Tree:
    """Copy a pytree of pinned host tensors to `device`, while earlier kernels still run."""
    if device.type != "cuda":
        return tensors
    compute_stream = torch.cuda.current_stream()
    upload_stream = get_side_stream("upload")
    with torch.cuda.stream(upload_stream):
        copies = tree_map(lambda tensor: tensor.to(device, non_blocking=True), tensors)
    compute_stream.wait_stream(upload_stream)
    for tensor in tree_leaves(copies):
        tensor.record_stream(compute_stream)
    return copies


def download_tensors(tensors: Tensors) -> Tensors:
    """Return `tensors` on the host. Any thread may call this, while later kernels run."""
    if not any(tensor.is_cuda for tensor in tensors.values()):
        return tensors
    stream = get_side_stream("download")
    stream.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(stream):
        copies = {name: _download_tensor(tensor) for name, tensor in tensors.items()}
    # A blocking copy would raise while another thread is inside `forbid_synchronization`.
    stream.record_event().synchronize()
    return copies


def _download_tensor(tensor: Tensor) -> Tensor:
    # Not pinned: torch would keep a whole checkpoint's pages locked for the rest of the process.
    return torch.empty_like(tensor, device="cpu").copy_(tensor, non_blocking=True)

"""Capture of a function as a CUDA graph, whose replay launches all its kernels in one call."""

import gc
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from ..training.streams import get_side_stream

_live_graphs: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()


def supports_graphs() -> bool:
    return torch.cuda.is_available()


@contextmanager
def use_capture_stream() -> Iterator[None]:
    """Run on the stream of the capture, to which autograd and cuBLAS bind their lazy state."""
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(get_side_stream("capture")):
            yield
    finally:
        torch.cuda.synchronize()


@contextmanager
def forbid_synchronization() -> Iterator[None]:
    """Raise `RuntimeError` in an operation that waits for the device, as no graph can hold one."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


def capture_graph[Outputs](function: Callable[[], Outputs]) -> tuple[Any, Outputs]:
    """Return the graph of `function`, and the outputs that each `graph.replay()` writes.

    All graphs share one memory pool, so outputs are valid only until any graph's next replay.
    Call it inside `use_capture_stream`, after `function` has run there.
    """
    gc.collect()  # destroying another graph during the capture would invalidate it
    other_graph = next(iter(_live_graphs), None)
    pool = other_graph.pool() if other_graph else torch.cuda.graph_pool_handle()
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.current_stream()
    # cuBLAS then takes its workspace from the pool. Any other may be freed before a replay.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        # Loader and checkpoint threads go on calling CUDA.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            outputs = function()
    except Exception:
        _recover_from_failed_capture(pool)
        raise
    finally:
        torch._C._cuda_clearCublasWorkspaces()
    _live_graphs.add(graph)
    return graph, outputs


def is_memory_scarce() -> bool:
    """Return whether over half of the device's memory is in use, by this process or by others."""
    torch.cuda.empty_cache()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return free_bytes < total_bytes / 2


def _recover_from_failed_capture(pool: Any) -> None:
    """After an invalidated capture, torch leaves its allocator and generator in capture mode."""
    device_index = torch.cuda.current_device()
    with suppress(RuntimeError):  # the capture ended normally
        torch._C._cuda_endAllocateToPool(device_index, pool)
        torch._C._cuda_releasePool(device_index, pool)
        _live_graphs.clear()  # the pinned allocator still records to `pool`, so none may reuse it
    counter = torch.zeros((), device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        counter += 1

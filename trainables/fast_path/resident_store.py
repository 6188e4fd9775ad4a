"""The data that a process keeps on a device between stages, and the limits on its size."""

from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

import torch

_MAX_FREE_MEMORY_SHARE = 1 / 3


class ResidentStore[Value]:
    """An LRU cache that is bounded in bytes. Its values must support weak references."""

    def __init__(self, get_byte_limit: Callable[[torch.device], int]) -> None:
        self._get_byte_limit = get_byte_limit
        self._entries: dict[Hashable, tuple[Value, int]] = {}
        # An evicted value that a CUDA graph still reads must not be loaded a second time.
        self._live_values: WeakValueDictionary[Hashable, Value] = WeakValueDictionary()

    def load_value(
        self, key: Hashable, byte_count: int, device: torch.device, create: Callable[[], Value]
    ) -> Value | None:
        """Return the value of `key` on `device`, from `create` if the process has none.

        Returns `None` if a new value's `byte_count` exceeds the store's limit, or a third of a
        CUDA device's free memory.
        """
        device = torch.empty(0, device=device).device  # resolves `cuda` to `cuda:0`
        key = (key, device)
        byte_limit = self._get_byte_limit(device)
        value = self._live_values.get(key)
        if value is None and (byte_count > byte_limit or not _has_free_memory(device, byte_count)):
            return None
        self._entries.pop(key, None)
        while byte_count + sum(count for _, count in self._entries.values()) > byte_limit:
            del self._entries[next(iter(self._entries))]
        if value is None:
            try:
                with torch.inference_mode(False):  # the value outlives the caller's mode
                    value = self._live_values[key] = create()
            except torch.OutOfMemoryError:  # other trials on the device saw the same free memory
                return None
        self._entries[key] = value, byte_count
        return value

    def release_values(self) -> None:
        self._entries.clear()
        self._live_values.clear()


def _has_free_memory(device: torch.device, byte_count: int) -> bool:
    if device.type != "cuda":
        return True
    return byte_count <= _MAX_FREE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]

"""What an unfinished stage needs for its next epoch, in one file so that its parts agree.

The last finished epoch is always held in memory, which may be the device's. It is copied to the
host and written in the background whenever that stays a small share of the training time, and at
once when the sweep is stopped.
"""

import json
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from torch import Tensor

from ..store import CorruptFileError
from ..store.records import EpochRecord
from ..store.tensors import Tensors, load_tensors, save_tensors
from .streams import download_tensors

_MAX_WRITE_TIME_SHARE = 0.03
_MAX_UNSAVED_SECONDS = 600
_ASSUMED_BYTES_PER_SECOND = 500e6


class AsyncCheckpointer:
    def __init__(self, path: Path, parent_checksum: str | None) -> None:
        self._path = path
        self._parent_checksum = parent_checksum or ""
        self._unsaved: tuple[dict[str, Tensor], str] | None = None
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1)
        self._pending_write: Future | None = None
        self._write_seconds = 0.0
        self._unsaved_seconds = 0.0

    def load_checkpoint(self) -> tuple[dict[str, dict[str, Tensor]], list[EpochRecord]]:
        """Return the state dicts by name, and the history.

        Both are empty if the file is missing, corrupt, or from other weights of the parent.
        """
        try:
            tensors, metadata = load_tensors(self._path)
        except (FileNotFoundError, CorruptFileError):
            return {}, []
        if metadata.get("parent", "") != self._parent_checksum:
            return {}, []
        states: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            state_name, tensor_name = key.split("/", 1)
            states.setdefault(state_name, {})[tensor_name] = tensor
        return states, json.loads(metadata["history"])

    def submit_checkpoint(self, states: Mapping[str, Tensors], history: list[EpochRecord]) -> None:
        """Replace the held checkpoint. `states` must be copies that training will not change."""
        if self._pending_write:
            self._pending_write.result()  # raises if the disk is full
        tensors = {
            f"{state_name}/{tensor_name}": tensor
            for state_name, state in states.items()
            for tensor_name, tensor in state.items()
        }
        with self._lock:
            self._unsaved = tensors, json.dumps(history)
        byte_count = sum(tensor.nbytes for tensor in tensors.values())
        write_seconds = self._write_seconds or byte_count / _ASSUMED_BYTES_PER_SECOND
        write_interval = min(write_seconds / _MAX_WRITE_TIME_SHARE, _MAX_UNSAVED_SECONDS)
        self._unsaved_seconds += history[-1]["seconds"]
        if self._unsaved_seconds >= write_interval:
            self._unsaved_seconds = 0.0
            self._pending_write = self._executor.submit(self.flush_checkpoint)

    def flush_checkpoint(self) -> None:
        """Write the held checkpoint now, if it is unsaved. Any thread may call this."""
        with self._lock:
            if self._unsaved:
                start_time = time.perf_counter()
                tensors, history = self._unsaved
                tensors = download_tensors(tensors)
                save_tensors(tensors, self._path, history=history, parent=self._parent_checksum)
                self._unsaved = None
                self._write_seconds = time.perf_counter() - start_time

    def close(self) -> None:
        self._executor.shutdown()
        with self._lock:
            self._unsaved = None

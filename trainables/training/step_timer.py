"""The share of an epoch in which the device waits between two steps, by the device's own clock."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

_MAX_QUEUED_STEPS = 4


class StepTimer:
    """Also limits the steps that are queued on a GPU, as each holds its batch's memory."""

    def __init__(self, is_cuda: bool) -> None:
        self._is_cuda = is_cuda
        self._previous_end = self._record_event()
        self._queued_steps: deque[tuple[Any, Any]] = deque()
        self._wait_milliseconds = 0.0
        self._step_milliseconds = 0.0

    @property
    def wait_fraction(self) -> float:
        """Reading it waits for the queued steps."""
        self._collect_steps(0)
        total_milliseconds = self._wait_milliseconds + self._step_milliseconds
        return self._wait_milliseconds / total_milliseconds if total_milliseconds else 0.0

    @contextmanager
    def measure_step(self) -> Iterator[None]:
        start = self._record_event()
        yield
        self._queued_steps.append((start, self._record_event()))
        self._collect_steps(_MAX_QUEUED_STEPS)

    def _collect_steps(self, remaining_count: int) -> None:
        while len(self._queued_steps) > remaining_count:
            start, end = self._queued_steps.popleft()
            end.synchronize()
            self._wait_milliseconds += self._previous_end.elapsed_time(start)
            self._step_milliseconds += start.elapsed_time(end)
            self._previous_end = end

    def _record_event(self) -> Any:
        if not self._is_cuda:
            return _HostEvent()
        event = torch.cuda.Event(enable_timing=True, blocking=True)  # sleeps instead of spinning
        event.record()
        return event


class _HostEvent:
    """The interface of `torch.cuda.Event`, for a CPU."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: Self) -> float:
        return 1000 * (end._time - self._time)

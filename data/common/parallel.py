"""Ordered thread-pool maps with bounded prefetch."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

from rich.console import Console
from rich.progress import track

from .errors import FileError

_FIRST_LOG_SECONDS = 2
_LOG_INTERVAL_SECONDS = 10


def get_cpu_count() -> int:
    """Return the cores that affinity, container quotas and SLURM grant this process."""
    import joblib

    return min(joblib.cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or sys.maxsize))


def prefetch_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order, at most `thread_count + 2` items ahead of the consumer."""
    pool = ThreadPoolExecutor(thread_count)
    pending = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_with_progress[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str, chunk_size: int
) -> Iterator[Result]:
    """Map `function` over `items` on all cores, and report progress on stderr."""
    if not items:
        return
    chunks = batched(items, chunk_size)
    results = chain.from_iterable(
        prefetch_map(lambda chunk: list(map(function, chunk)), chunks, get_cpu_count())
    )
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(results, description, total=len(items), console=console, transient=True)
        return
    next_log_time = time.monotonic() + _FIRST_LOG_SECONDS
    for done_count, result in enumerate(results):
        if time.monotonic() > next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            print(f"{description}: {done_count} of {len(items)}", file=sys.stderr)
        yield result


def map_files[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    chunk_size: int = 32,
) -> Iterator[Result | FileError]:
    """Like `map_with_progress`, but yield each `FileError`, so that all can be listed at once."""

    def call_function(item: Item) -> Result | FileError:
        try:
            return function(item)
        except FileError as error:
            # The traceback would keep the file's pixels alive.
            return FileError(error.path, error.cause, error.detail)

    return map_with_progress(call_function, items, description, chunk_size)

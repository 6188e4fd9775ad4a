"""Child processes with a log file, which end together with their descendants."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.ray_cluster import kill_process_tree

STAGESWEEP_COMMAND = (sys.executable, "-P", "-m", "stagesweep.sweeps.cli")
_LOG_TAIL_CHARACTERS = 3000


@contextmanager
def start_process(
    command: Sequence[object], log_path: Path, variables: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen]:
    """Start `command` with additional environment `variables`, and kill its tree on exit."""
    with log_path.open("a") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **(variables or {})},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_process_tree(process)


def time_command(
    command: Sequence[object],
    log_path: Path,
    timeout: float | None = None,
    variables: Mapping[str, str] | None = None,
) -> float:
    """Return the wall time of `command`. Raises `ChildProcessError` or `TimeoutExpired`."""
    start_time = time.perf_counter()
    with start_process(command, log_path, variables) as process:
        if process.wait(timeout):
            raise ChildProcessError(describe_exit(process, log_path))
    return time.perf_counter() - start_time


def describe_exit(process: subprocess.Popen, log_path: Path) -> str:
    log_tail = log_path.read_text(errors="replace")[-_LOG_TAIL_CHARACTERS:]
    return f"exit status {process.returncode}\n{log_tail}"


def list_process_tree(process: subprocess.Popen) -> list[psutil.Process]:
    """Return `process` and its descendants, or nothing if it has exited."""
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(process.pid)
            return [root, *root.children(recursive=True)]
    return []


def signal_process_tree(process: subprocess.Popen, signal_number: int) -> None:
    for member in list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            member.send_signal(signal_number)


def pin_process_tree(process: subprocess.Popen, cpu_count: int) -> None:
    """Restrict every thread of the tree to the same `cpu_count` cores. New ones inherit them."""
    cores = sorted(os.sched_getaffinity(0))[:cpu_count]
    for member in list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            for thread in member.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

"""Scratch directories for Ray, and termination of all the processes that it started.

`python -P processes.py SCRATCH_DIRECTORY` kills the rest of its own session, and deletes the
directory. It imports nothing from stagesweep, so that it starts quickly.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

# A socket's path is limited to 107 bytes, and Ray appends up to 77 to the directory.
_MAX_SCRATCH_PATH_LENGTH = 30
_KILL_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.01


@contextlib.contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory whose path is short enough for Ray's sockets."""
    path_length = len(tempfile.gettempdir()) + len("/ss-12345678")
    parent = None if path_length <= _MAX_SCRATCH_PATH_LENGTH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ss-", dir=parent, ignore_cleanup_errors=True) as path:
        yield Path(path)


def kill_session(session_id: int) -> None:
    """Kill a POSIX session's processes and their descendants, and wait until they have exited.

    A session is used because Ray's workers have their own process groups, and its agents outlive
    their parent. The calling process is excluded.
    """
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    processes = _list_session_processes(session_id)
    with contextlib.suppress(psutil.Error):
        processes += psutil.Process(session_id).children(recursive=True)
    while processes and time.monotonic() < deadline:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(_POLL_SECONDS)
        processes = _list_session_processes(session_id)


def _list_session_processes(session_id: int) -> list[psutil.Process]:
    processes = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == session_id:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    processes.append(process)
    return processes


if __name__ == "__main__":
    # The PID equals the session ID only in a session leader, so no other session is affected.
    kill_session(os.getpid())
    shutil.rmtree(sys.argv[1], ignore_errors=True)

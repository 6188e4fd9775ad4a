"""Polling, process liveness, and fault injection into Ray's workers."""

import textwrap
import time

import psutil

POLL_INTERVAL_SECONDS = 0.02


def wait_until(condition, timeout=180):
    """Return the first truthy value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


def select_alive(processes):
    """Return the `psutil.Process` objects that are running and are not zombies."""
    return [process for process in processes if _is_alive(process)]


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def inject_into_workers(code, directory, monkeypatch):
    """Run `code` at the start of each Ray worker process, with `os` and `sys` imported.

    It is written to `directory` as a sitecustomize module, and `directory` becomes PYTHONPATH.
    """
    guard = 'import os, sys\nif "default_worker" in " ".join(sys.orig_argv):\n'
    (directory / "sitecustomize.py").write_text(guard + textwrap.indent(code, "    "))
    monkeypatch.setenv("PYTHONPATH", str(directory))

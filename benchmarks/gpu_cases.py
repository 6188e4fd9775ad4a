"""Runs each case in a process of `gpu_worker.py`: warm-ups side by side, and then timings in turn.

Compilation is bound by one core, so all cases compile at once. While one is timed, every other
process is blocked or suspended.
"""

import json
import math
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from gpu_suite import Suite
from processes import describe_exit, pin_process_tree, signal_process_tree, start_process

from stagesweep.sweeps import SweepPlan, load_spec

WORKER_COMMAND = (sys.executable, Path(__file__).with_name("gpu_worker.py"))
_POLL_SECONDS = 0.1
_SPARE_GB = 4
_COMPILING_PEER_GB = 2.5
_WARMUP_DEADLINE_SHARE = 0.55


@dataclass(frozen=True)
class Case:
    name: str
    spec: dict
    cpu_count: int
    memory_gb: float
    """A bound on its GPU memory, which only decides whether it warms up beside the others."""
    peer_variant: str | None = None
    peer_epoch_count: int = 0
    times_next_stage: bool = False

    @property
    def is_compiled_peer(self) -> bool:
        return (self.peer_variant or "").startswith("compiled")


class Worker:
    """The parent's handle on one case. It sends lines to stdin, and the child writes files."""

    def __init__(self, suite: Suite, case: Case, is_admitted: bool, stack: ExitStack) -> None:
        self.case = case
        self.is_admitted = is_admitted
        self._suite = suite
        self._directory = suite.create_directory(f"{case.name}-{is_admitted}")
        self._log_path = suite.get_log_path(case.name)
        profile_path = suite.get_log_path(case.name, ".profile.txt")
        settings = asdict(case) | {
            "is_admitted": is_admitted,
            "is_compiled_peer": case.is_compiled_peer,
            "profile_path": str(profile_path) if suite.is_profiled(case.name) else None,
        }
        (self._directory / "case.json").write_text(json.dumps(settings))
        self._stack = stack.enter_context(ExitStack())
        command = [*WORKER_COMMAND, self._directory]
        self.process = self._stack.enter_context(start_process(command, self._log_path))

    @property
    def is_idle(self) -> bool:
        return (self._directory / "ready").exists() or self.process.poll() is not None

    def send_line(self) -> None:
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")

    def run_turn(self) -> dict:
        """Let the case run alone, and return what it measured, with an `error` if it failed."""
        timeout = min(self._suite.options.timeout, self._suite.remaining_seconds)
        start_time = time.monotonic()
        if timeout:
            pin_process_tree(self.process, self.case.cpu_count)
            self.send_line()
        done_path = self._directory / "done"
        _wait_until(lambda: done_path.exists() or self.process.poll() is not None, timeout)
        result_path = self._directory / "result.json"
        result = json.loads(result_path.read_text()) if result_path.exists() else {}
        if self.process.poll() is not None:
            result["error"] = describe_exit(self.process, self._log_path)
        elif not done_path.exists():
            result["error"] = f"timed out after {timeout:.0f} s" if timeout else "past the deadline"
        self._stack.close()
        shutil.rmtree(self._directory, ignore_errors=True)  # or its write-back slows the next case
        return result | {"turn_seconds": time.monotonic() - start_time}


def run_cases(suite: Suite, cases: Sequence[Case]) -> dict[str, dict]:
    """Return the result of each case by its name. Earlier cases get memory and their turn first."""
    results = {}
    with ExitStack() as stack:
        admitted_names = [] if suite.options.serial else _select_admitted_names(cases)
        workers = [Worker(suite, case, case.name in admitted_names, stack) for case in cases]
        build_caches([case.spec for case in cases])
        timeout = suite.remaining_seconds * _WARMUP_DEADLINE_SHARE
        suite.print_progress(f"{len(admitted_names)} of {len(cases)} cases warm up side by side")
        for worker in workers:
            worker.send_line()
        while workers:
            _wait_until(lambda pending=workers: all(each.is_idle for each in pending), timeout)
            # After the deadline, a turn only records that the case was not measured.
            idle = _select_next_turns(workers) if suite.remaining_seconds else workers
            workers = [worker for worker in workers if worker not in idle]
            for worker in workers:
                if idle and not worker.is_idle:
                    suite.print_progress(f"{worker.case.name} is suspended in its warm-up")
                signal_process_tree(worker.process, signal.SIGSTOP)
            repeated_cases = []
            for worker in idle:
                results[worker.case.name] = result = worker.run_turn()
                suite.record_result(worker.case.name, result)
                if worker.is_admitted and "out of memory" in result.get("error", ""):
                    repeated_cases.append(worker.case)
            for worker in workers:
                signal_process_tree(worker.process, signal.SIGCONT)
            for case in repeated_cases:
                workers.append(Worker(suite, case, False, stack))
                workers[-1].send_line()
            timeout = suite.remaining_seconds * _WARMUP_DEADLINE_SHARE
    return results


def build_caches(specs: Sequence[dict]) -> None:
    """Decode the images once, before several processes need them."""
    for spec in {json.dumps(spec["data"]): spec for spec in specs}.values():
        SweepPlan(load_spec(spec)).build_caches()


def _select_next_turns(workers: Sequence[Worker]) -> list[Worker]:
    """Cases that have not begun their warm-up let those that are still in it have more time."""
    idle = [worker for worker in workers if worker.is_idle]
    if len(idle) == len(workers):
        return idle
    return [each for each in idle if each.is_admitted or each.case.is_compiled_peer] or idle


def _select_admitted_names(cases: Sequence[Case]) -> list[str]:
    """Return the cases that may train before their turn. Other compiled peers only compile."""
    free_gb = math.inf
    if torch.cuda.is_available():
        free_gb = torch.cuda.get_device_properties(0).total_memory / 1e9 - _SPARE_GB
    free_gb -= _COMPILING_PEER_GB * sum(case.is_compiled_peer for case in cases)
    names = []
    for case in cases:
        added_gb = case.memory_gb - (_COMPILING_PEER_GB if case.is_compiled_peer else 0)
        if added_gb < free_gb:
            free_gb -= added_gb
            names.append(case.name)
    return names


def _wait_until(condition: Callable[[], bool], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)

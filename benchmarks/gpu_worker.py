"""Times one case for `gpu_cases.py`, which passes a directory with `case.json`.

The first line on stdin starts the warm-up, and the second the timing. The process creates `ready`
when it waits for the second, keeps `result.json` current, and creates `done` at the end.
"""

import gc
import json
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable
from logging.handlers import BufferingHandler
from pathlib import Path

import torch
from epoch_timing import PeerTimer, StagesweepTimer, time_call
from peer_loop import DEVICE
from torch.profiler import DeviceType, ProfilerActivity, profile

from stagesweep.data.common.atomic_io import write_json
from stagesweep.sweeps import SweepPlan, load_spec

_PROFILE_ROW_COUNT = 25


class Turn:
    """The permission to use the whole machine."""

    def __init__(self, directory: Path) -> None:
        self._ready_path = directory / "ready"
        self.wait_seconds = 0.0

    def wait_for_turn(self) -> None:
        """Block until the parent grants the turn. Later calls return at once."""
        if not self._ready_path.exists():
            self._ready_path.touch()
            start_time = time.perf_counter()
            wait_for_parent()
            self.wait_seconds = time.perf_counter() - start_time


def wait_for_parent() -> None:
    if not sys.stdin.readline():
        sys.exit("The parent process has exited.")


def write_profile(function: Callable[[], None], path: Path) -> None:
    """Write the kernels that take the most time in `function`, or the operators on a CPU."""
    is_cuda = DEVICE == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_cuda else ProfilerActivity.CPU]) as trace:
        wall_seconds = time_call(function)
    seconds = Counter()
    call_counts = Counter()
    # `key_averages` builds a tree of all events in Python, which takes minutes for an epoch.
    for event in trace.profiler.kineto_results.events():
        if event.device_type() == (DeviceType.CUDA if is_cuda else DeviceType.CPU):
            seconds[event.name()] += event.duration_ns() / 1e9
            call_counts[event.name()] += 1
    total_seconds = seconds.total()
    lines = [f"{call_counts.total()} calls took {total_seconds:.2f} of {wall_seconds:.2f} s"]
    for name, duration in seconds.most_common(_PROFILE_ROW_COUNT):
        share = duration / total_seconds
        lines.append(f"{share:6.1%} {duration:7.3f} s {call_counts[name]:7} calls  {name[:200]}")
    path.write_text("\n".join(lines) + "\n")


def run_warmup(
    case: dict, directory: Path, turn: Turn
) -> tuple[PeerTimer | StagesweepTimer, float]:
    """Return the timer, and the seconds of its construction and warm-up."""
    plan = SweepPlan(load_spec(case["spec"]))
    # A case without admission must not hold a training step's memory before its turn.
    if not case["is_admitted"] and not case["is_compiled_peer"]:
        turn.wait_for_turn()
    start_time = time.perf_counter() - turn.wait_seconds
    if variant := case["peer_variant"]:
        timer = PeerTimer(plan, directory, case["cpu_count"], variant, case["peer_epoch_count"])
        timer.run_warmup(None if case["is_admitted"] else turn.wait_for_turn)
    else:
        timer = StagesweepTimer(plan, directory / "store", case["cpu_count"])
        timer.run_warmup()
    return timer, time.perf_counter() - turn.wait_seconds - start_time


def main(directory: Path) -> None:
    case = json.loads((directory / "case.json").read_text())
    warnings = BufferingHandler(capacity=1000)
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger("stagesweep").addHandler(warnings)
    gc.freeze()  # as a worker does
    wait_for_parent()
    turn = Turn(directory)
    timer, warmup_seconds = run_warmup(case, directory, turn)
    print(f"The warm-up took {warmup_seconds:.1f} s", flush=True)
    turn.wait_for_turn()

    # Nothing is written between the two stages, as that would count as the time between them.
    result = timer.time_epochs()
    result |= {"warmup_seconds": warmup_seconds, "shared_warmup": case["is_admitted"]}
    try:
        if case["times_next_stage"]:
            result |= timer.time_next_stage()
    finally:
        if DEVICE == "cuda":
            result["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
            result["reserved_gb"] = torch.cuda.memory_reserved() / 1e9
        if warnings.buffer:
            result["warnings"] = [record.getMessage()[:300] for record in warnings.buffer]
        write_json(directory / "result.json", result)
    if case["profile_path"] and (case["peer_variant"] or case["times_next_stage"]):
        write_profile(timer.run_epoch, Path(case["profile_path"]))
    (directory / "done").touch()
    wait_for_parent()  # which kills this process, together with its loaders and compilers


if __name__ == "__main__":
    main(Path(sys.argv[1]))

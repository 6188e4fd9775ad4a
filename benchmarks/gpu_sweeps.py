"""The parts `sweep` and `resume` of `gpu.py`, which run whole commands on Ray."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev

from gpu_suite import Suite
from processes import (
    STAGESWEEP_COMMAND,
    describe_exit,
    list_process_tree,
    start_process,
    time_command,
)
from versus import LOG_NAME, measure_peer, measure_stagesweep

# isort: split
from helpers.processes import select_alive, wait_until
from helpers.specs import SST_ORDERS
from helpers.sweeps import read_done_stages

SWEEP_SPEC = {
    "data": {"image_size": 64},
    "model": {"backbone": "resnet18"},
    "train": {"epochs": 2, "batch_size": 64, "lr": 1e-3, "compile": "graph"},
    "arms": SST_ORDERS,
    "seeds": 8,
    "resources": {"trials_per_gpu": "auto"},
}
RESUME_SPACE = {
    "multiclass.loss_weights.binary": {"low": 0.05, "high": 4, "log": True},
    "multiclass.lr": {"low": 1e-4, "high": 3e-3, "log": True},
}
RESUME_SPEC = SWEEP_SPEC | {
    "search": {"trials": 4, "space": RESUME_SPACE},
    "seeds": 3,
    "resources": {"trials_per_gpu": 2},  # so that each actor trains many stages
}
STAGE_COUNT_BEFORE_KILL = 5


def run_sweep(suite: Suite) -> None:
    """Time a sweep from cold caches to its report, and then the peer's."""
    spec = suite.build_spec(SWEEP_SPEC) | {"search": None}
    measurements = {}
    for side in ("stagesweep", *(suite.options.peers or ["compiled-default"])):
        if not suite.is_selected(name := f"sweep/resnet18/{side}"):
            continue
        with suite.record_errors(name), use_directory(suite, name) as directory:
            timeout = suite.remaining_seconds
            if side == "stagesweep":
                measurement = measure_stagesweep(spec, directory, timeout)
                details = summarize_stages(directory / "out")
            else:
                trials_per_gpu = suite.options.peer_trials_per_gpu
                measurement = measure_peer(spec, directory, side, timeout, trials_per_gpu)
                details = {"trials_per_gpu": trials_per_gpu}
            measurements[name] = measurement
            suite.record_result(name, asdict(measurement) | details)
    reference = measurements.get("sweep/resnet18/stagesweep")
    rows = []
    for name, measurement in measurements.items():
        ratio = f"{measurement.seconds / reference.seconds:.2f}×" if reference else ""
        scores = [f"{fmean(x):.3f} ± {stdev(x):.3f}" for x in measurement.test_scores.values()]
        rows.append([name, f"{measurement.seconds:.0f} s", ratio, *scores])
    suite.add_table(["Case", "Command", "Over stagesweep", "Test IoU", "Test accuracy"], rows)


def run_resume(suite: Suite) -> None:
    """Kill the driver of a sweep with a search, and run the same command to its report."""
    with use_directory(suite, "resume") as directory:
        spec_path = directory / "sweep.yaml"
        spec_path.write_text(json.dumps(suite.build_spec(RESUME_SPEC)))
        out = directory / "out"
        log_path = directory / LOG_NAME
        command = [*STAGESWEEP_COMMAND, "run", spec_path, "--out", out]
        with start_process(command, log_path) as driver:
            wait_until(
                lambda: driver.poll() is not None or count_stages(out) >= STAGE_COUNT_BEFORE_KILL,
                suite.remaining_seconds,
            )
            if not (members := list_process_tree(driver)):
                raise ChildProcessError(f"Ended before the kill: {describe_exit(driver, log_path)}")
            driver.kill()
            driver.wait()
        wait_until(lambda: not select_alive(members), min(60, suite.remaining_seconds))
        earlier_stages = read_done_stages(out)
        suite.print_progress(f"resume: killed the driver after {len(earlier_stages)} stages")
        seconds = time_command(command, log_path, suite.remaining_seconds)
        stages = read_done_stages(out)
        result = summarize_stages(out) | {
            "stages_before_kill": len(earlier_stages),
            # A search deletes the stages of trials that it no longer needs.
            "retrained_stages": sum(
                stages.get(name, stage) != stage for name, stage in earlier_stages.items()
            ),
            "has_report": (out / "report" / "index.html").exists(),
            "resumed_seconds": seconds,
        }
    suite.record_result("resume", result)
    rows = [
        [process, " ".join(map(str, megabytes))]
        for process, megabytes in result["gpu_megabytes"].items()
    ]
    suite.add_table(["Worker of `resume`", "GPU memory after each stage, in MB"], rows)
    suite.add_table(["Step in `resume`", "Stages"], result["steps"].items())


@contextmanager
def use_directory(suite: Suite, name: str) -> Iterator[Path]:
    """Yield a directory for one command. Its logs are kept, also after an error."""
    directory = suite.create_directory(name)
    try:
        yield directory
    finally:
        log_paths = [*directory.glob(LOG_NAME), *directory.glob("out/logs/*")]
        log_paths += list(directory.glob("*/*/error.txt"))[:1]  # of the peer's trials
        for path in log_paths:
            shutil.copy(path, suite.get_log_path(name, f".{path.name}"))
        shutil.rmtree(directory, ignore_errors=True)


def count_stages(out: Path) -> int:
    return len(list(out.glob("stages/*/result.json")))


def summarize_stages(out: Path) -> dict:
    """Return the count of each step's description, and each worker's memory after each stage."""
    stages = sorted(read_done_stages(out).values(), key=lambda stage: stage["ended"])
    megabytes = defaultdict(list)
    for stage in stages:
        megabytes[stage["process"]].append(round((stage.get("gpu_bytes") or 0) / 1e6))
    return {
        "steps": Counter(stage.get("step") for stage in stages),
        "gpu_megabytes": megabytes,
        "training_span_seconds": stages[-1]["ended"] - min(stage["started"] for stage in stages),
    }

"""The tests and benchmarks that need a GPU. Run it as root, for the peer's closed network.

    tests/tools/isolated .venv/bin/python benchmarks/gpu.py HAM10000 [PART ...]

epochs  whole epochs of the target models, against the peer's loop
others  other backbones, sizes and tasks: the uncompiled graph against the eager one
sweep   a whole sweep, against the compiled peer on Ray Tune
tests   pytest -m gpu
scores  the fast paths' scores against the eager step's, at paired seeds
resume  a sweep with a search that is killed and resumed, and its workers' GPU memory

The last three are not timed, so they run side by side, after the others. A case is named
PART/ROW/SIDE, as in epochs/swin-t/stagesweep. All models start from random weights.
"""

import argparse
import platform
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from gpu_epochs import run_epochs, run_others
from gpu_scores import run_scores
from gpu_suite import Suite
from gpu_sweeps import run_resume, run_sweep
from peer_loop import VARIANTS
from processes import time_command
from versus import PEER_TRIALS_PER_GPU, is_isolated

from stagesweep.data.common.parallel import get_cpu_count

TEST_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"


def run_tests(suite: Suite) -> None:
    """Only files with such tests are collected, as a GPU image may lack the others' imports."""
    paths = [path for path in TEST_DIRECTORY.rglob("test_*.py") if "mark.gpu" in path.read_text()]
    options = ["-m", "gpu", "-v", "--tb=short", "--continue-on-collection-errors"]
    log_path = suite.get_log_path("tests")
    command = [sys.executable, "-m", "pytest", *options, *sorted(paths)]
    time_command(command, log_path, suite.remaining_seconds)
    *_, summary = (line for line in log_path.read_text().splitlines() if line.startswith("="))
    suite.record_result("tests", {"summary": summary.strip("= ")})


TIMED_PARTS = {"epochs": run_epochs, "others": run_others, "sweep": run_sweep}
UNTIMED_PARTS = {"tests": run_tests, "scores": run_scores, "resume": run_resume}
PARTS = TIMED_PARTS | UNTIMED_PARTS


def run_part(suite: Suite, name: str) -> None:
    with suite.record_errors(name):
        if not suite.remaining_seconds:
            raise TimeoutError("The part did not start before --deadline.")
        PARTS[name](suite)


def describe_machine() -> dict:
    return {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "cpu_count": get_cpu_count(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("ham10000", type=Path)
    add("parts", nargs="*", metavar="PART", help="default: all")
    add("--out", type=Path, default=Path("build/gpu"), help="for results.jsonl, tables.md and logs")
    add("--deadline", type=float, default=86_400, help="seconds until it reports what it has")
    add("--timeout", type=float, default=600, help="seconds for the turn of one case")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="cases to run")
    add("--skip", nargs="+", default=[], metavar="PATTERN", help="cases to leave out")
    add("--profile", nargs="+", default=[], metavar="PATTERN", help="cases to list the kernels of")
    add("--peers", nargs="+", choices=VARIANTS, help="replaces each row's variants of the peer")
    add("--peer-trials-per-gpu", type=int, default=PEER_TRIALS_PER_GPU)
    add("--epochs", type=int, default=2, help="timed epochs of each case")
    add("--serial", action="store_true", help="warm up one case at a time, to time that too")
    add("--set", action="append", default=[], dest="changes", metavar="KEY=VALUE")
    options = parser.parse_args()
    options.parts = options.parts or list(PARTS)
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"PART must be among {list(PARTS)}, but is {sorted(unknown_parts)}.")
    if "sweep" in options.parts and not is_isolated():
        parser.error("The part `sweep` must run under tests/tools/isolated.")
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children are killed
    with tempfile.TemporaryDirectory() as directory:
        suite = Suite(options, Path(directory))
        suite.record_result("machine", describe_machine())
        for name in options.parts:
            if name in TIMED_PARTS:
                run_part(suite, name)
        with ThreadPoolExecutor(len(UNTIMED_PARTS)) as pool:
            for name in options.parts:
                if name in UNTIMED_PARTS:
                    pool.submit(run_part, suite, name)
    print("", *suite.tables, sep="\n")
    sys.exit(int(suite.has_failures))


if __name__ == "__main__":
    main()

"""Large sweeps: scheduling overhead, the read-only commands, and a reused worker's memory.

tests/tools/isolated .venv/bin/python benchmarks/scale.py [schedule] [commands] [memory]
"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.commands import run_command, start_command
from helpers.fake_results import write_fake_stage
from helpers.ray_cluster import FAKE_WORKER_DIRECTORY, RayCluster, is_isolated
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.data import generate_lesions
from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.trainables.store import open_store
from stagesweep.trainables.store.lock import acquire_lock
from stagesweep.trainables.store.manifest import write_manifest
from stagesweep.trainables.store.opening import initialize_store

WORKER_COUNT = 32


def write_large_spec(directory: Path, data_path: Path, seed_count: int) -> Path:
    """Write a spec with 20 stages for each seed."""
    arms = {f"lr-{lr}": {"order": ["segmentation"] * 5, "train": {"lr": lr}} for lr in range(1, 5)}
    return write_spec_file(directory, data_path, arms=arms, seeds=seed_count)


def time_command(*arguments: object, **options: object) -> float:
    start_time = time.time()
    process = run_command(*arguments, **options)
    assert process.returncode == 0, process.stderr
    return time.time() - start_time


def measure_schedule(directory: Path, data_path: Path) -> None:
    spec = write_large_spec(directory, data_path, seed_count=50)
    out = directory / "out"
    with RayCluster(PYTHONPATH=FAKE_WORKER_DIRECTORY, FAKE_WORKER_SECONDS="10 20") as cluster:
        cluster.add_node(cpu_count=WORKER_COUNT)
        total_seconds = time_command(
            "run", spec, "--out", out, "--address", cluster.address, env=cluster.environment
        )
    stages = read_done_stages(out).values()
    ideal_seconds = sum(stage["seconds"] for stage in stages) / WORKER_COUNT
    makespan = max(stage["ended"] for stage in stages) - min(stage["started"] for stage in stages)
    print(
        f"{len(stages)} stages on {WORKER_COUNT} slots: {ideal_seconds:.0f} s with no idle slot, "
        f"{makespan:.0f} s ({makespan / ideal_seconds - 1:+.1%}) from the first to the last, "
        f"{total_seconds:.0f} s ({total_seconds / ideal_seconds - 1:+.1%}) for the whole command"
    )


def measure_commands(directory: Path, data_path: Path) -> None:
    spec = write_large_spec(directory, data_path, seed_count=500)
    store = open_store(directory / "out")
    plan = SweepPlan(load_spec(spec), store)
    with acquire_lock(store):
        initialize_store(store)
        write_manifest(store, build_manifest(plan, plan.seeds))
    for arm, seed in product(plan.arms, range(250)):
        for stage in plan.get_stages(arm, seed):
            write_fake_stage(stage, store)
    for arguments in (["plan", spec, "--out", store.root], ["status", store.root]):
        cold_seconds, *warm_seconds = (time_command(*arguments) for _ in range(4))
        print(
            f"{arguments[0]}, 10,000 stages, half done: {median(warm_seconds):.1f} s, "
            f"at first {cold_seconds:.1f} s"
        )


def measure_memory(directory: Path, data_path: Path) -> None:
    resources = {"cpus_per_trial": psutil.cpu_count()}
    spec = write_spec_file(directory, data_path, seeds=34, resources=resources)
    process = start_command("run", spec, "--out", directory / "out")
    rss_by_interval = defaultdict(list)
    while process.poll() is None and len(stages := read_done_stages(directory / "out")) < 200:
        if stages:
            [worker_pid] = {stage["process"] for stage in stages.values()}
            rss_by_interval[len(stages) // 40].append(psutil.Process(worker_pid).memory_info().rss)
        time.sleep(0.3)
    process.communicate()
    megabytes = [round(median(samples) / 1e6) for samples in rss_by_interval.values()]
    print("One worker, MB in each 40 of 200 stages:", *megabytes)


BENCHMARKS = {"schedule": measure_schedule, "commands": measure_commands, "memory": measure_memory}


def main() -> None:
    if not is_isolated():
        sys.exit(__doc__)
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["STAGESWEEP_CACHE"] = directory
            data_path = generate_lesions(Path(directory, "data"), lesion_count=60)
            BENCHMARKS[name](Path(directory), data_path)


if __name__ == "__main__":
    main()

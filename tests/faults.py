"""Kill the driver, the Tuner, workers or a node at seeded random times in sweeps on two nodes.

    tests/tools/isolated .venv/bin/python tests/faults.py 50

Every sweep must end with the results of an uninterrupted one, and retrain no finished stage.
"""

import contextlib
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from helpers.commands import run_command, start_command
from helpers.processes import wait_until
from helpers.ray_cluster import RayCluster, find_tuner_process, is_isolated, kill_process_tree
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.data import generate_lesions

TARGETS = ("driver", "tuner", "worker", "node")
MAX_FAULTS_PER_SWEEP = 10


class FaultySweep:
    """A running sweep into which faults are injected."""

    def __init__(self, cluster, spec_path, output_directory):
        self.cluster = cluster
        self.output_directory = output_directory
        self.arguments = ("run", spec_path, "--out", output_directory, "--address", cluster.address)
        self.done_stages = {}
        self.start_driver()

    def start_driver(self):
        self.driver = start_command(*self.arguments, env=self.cluster.environment)

    def is_running(self):
        return self.driver.poll() is None

    def count_done_stages(self):
        return len(read_done_stages(self.output_directory))

    def list_workers(self):
        workers = []
        for node in self.cluster.nodes:
            if node.poll() is not None:
                continue
            for process in psutil.Process(node.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if "Trainable" in " ".join(process.cmdline()):
                        workers.append(process)
        return workers

    def list_partial_files(self):
        return set(self.output_directory.glob("stages/*/.*safetensors*"))

    def inject_fault(self, target, during_write, rng):
        """Kill `target`. Return whether that interrupted a write, or `None` if the sweep ended."""
        done_count = self.count_done_stages()
        wait_until(lambda: self.count_done_stages() > done_count or not self.is_running())
        time.sleep(rng.uniform(0, 1))
        workers = self.list_workers()
        tuner = find_tuner_process(self.driver)
        earlier_files = self.list_partial_files()
        while during_write and self.is_running() and self.list_partial_files() <= earlier_files:
            time.sleep(0.001)
        if not self.is_running() or not workers or not tuner:
            return None
        if target == "worker":
            # The writing worker is unknown, so all are killed.
            kill_processes(workers if during_write else [rng.choice(workers)])
        elif target == "tuner":
            kill_processes([tuner])
        elif target == "driver":
            kill_process_tree(self.driver)
        else:
            kill_process_tree(self.cluster.nodes[-1])
        has_interrupted_write = bool(self.list_partial_files() - earlier_files)
        self.done_stages = read_done_stages(self.output_directory) | self.done_stages
        self.recover_from_fault(target)
        return has_interrupted_write

    def recover_from_fault(self, target):
        if target == "tuner":
            _, stderr = self.driver.communicate()
            # The status is 0 if the last job had just ended.
            assert self.driver.returncode == 0 or "The Ray Tune process" in stderr, stderr
        if target in ("driver", "tuner"):
            self.start_driver()
        elif target == "node":
            self.cluster.add_node()

    def assert_results_equal(self, expected_results):
        _, stderr = self.driver.communicate()
        assert self.driver.returncode == 0, stderr
        results = (self.output_directory / "results.csv").read_text()
        assert results == expected_results, "the results differ"
        done_stages = read_done_stages(self.output_directory)
        assert self.done_stages.items() <= done_stages.items(), "a finished stage was retrained"


def kill_processes(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def inject_faults(directory, fault_count, seed=0):
    """Return how often each target was killed, and how many writes were interrupted."""
    rng = random.Random(seed)
    data = generate_lesions(directory / "data", lesion_count=60)
    train = {"epochs": 4, "batch_size": 16, "lr": 3e-3}
    seed_count = 1 + min(fault_count, MAX_FAULTS_PER_SWEEP)
    spec_path = write_spec_file(directory, data, train=train, seeds=seed_count)
    assert run_command("run", spec_path, "--out", directory / "reference").returncode == 0
    expected_results = (directory / "reference/results.csv").read_text()
    targets = list(itertools.islice(itertools.cycle(TARGETS), fault_count))
    rng.shuffle(targets)
    counts = Counter()
    sweep_index = 0
    while targets:
        with RayCluster() as cluster:
            cluster.add_node()
            cluster.add_node()
            sweep = FaultySweep(cluster, spec_path, directory / f"sweep-{sweep_index}")
            try:
                for target in targets[:MAX_FAULTS_PER_SWEEP]:
                    has_interrupted_write = sweep.inject_fault(target, rng.random() < 0.5, rng)
                    if has_interrupted_write is None:
                        break
                    counts[targets.pop(0)] += 1
                    if has_interrupted_write:
                        counts["interrupted writes"] += 1
                sweep.assert_results_equal(expected_results)
            finally:
                sweep.driver.kill()
        print(f"Sweep {sweep_index} equals the reference. So far: {dict(counts)}", flush=True)
        sweep_index += 1
    return counts


if __name__ == "__main__":
    if not is_isolated():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch_directory:
        inject_faults(Path(scratch_directory), int(sys.argv[1]))

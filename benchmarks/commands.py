"""Time the commands that do not train, as whole processes, on small and large inputs.

python benchmarks/commands.py [reading] [compare] [--ham10000 DIRECTORY]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.commands import COMMAND

from stagesweep.data import write_table

BUILD_CACHES_SCRIPT = (
    "import sys; from stagesweep.data import DataConfig, load_datasets;"
    "load_datasets(DataConfig(path=sys.argv[1], image_size=int(sys.argv[2]))).build_caches()"
)


def time_command(title: str, *command: object) -> None:
    """Print the command's wall time, CPU time and peak resident memory."""
    os.sync()  # excludes the write-back of the generated files
    start_time = time.perf_counter()
    start_cpu_seconds = get_child_cpu_seconds()
    peak_bytes = 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0
    seconds = time.perf_counter() - start_time
    cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
    print(
        f"{title}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU, {peak_bytes / 1e6:.0f} MB",
        flush=True,
    )


def get_child_cpu_seconds() -> float:
    """Return the user and system time of all child processes that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def generate_dataset(directory: Path, image_count: int, has_masks: bool = False) -> Path:
    """Write small JPEGs in seven classes, two for each patient, and return `directory`."""
    rng = np.random.default_rng(0)
    rows = []
    for index in range(image_count):
        image_name = f"{index // 1000}/{index}.jpg"
        (directory / image_name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48))
        image.save(directory / image_name)
        patient = index // 2
        rows.append([image_name, "abcdefg"[patient % 7], patient])
    header = ["image", "label", "patient"]
    if has_masks:
        Image.fromarray(np.tri(48, 64, dtype=bool)).save(directory / "mask.png")
        header.insert(1, "mask")
        for row in rows:
            row.insert(1, "mask.png")
    write_table(directory / "labels.csv", header, rows)
    return directory


def measure_reading(directory: Path, ham10000_path: Path | None) -> None:
    datasets = [("HAM10000", ham10000_path, 224)] if ham10000_path else []
    for image_count in (10_000, 100_000):
        path = generate_dataset(directory / str(image_count), image_count)
        datasets.append((f"{image_count:,} images", path, 32))
    for (name, path, image_size), use in product(datasets, ("first", "later")):
        title = f"{name} at {image_size} px, {use} use"
        time_command(title, sys.executable, "-c", BUILD_CACHES_SCRIPT, path, image_size)


def measure_compare(directory: Path) -> None:
    path = directory / "scores.csv"
    for arm_count, seed_count in ((6, 50), (20, 200)):
        scores = np.random.default_rng(0).normal(0.8, 0.01, (seed_count, arm_count)).round(4)
        rows = ([seed, *row] for seed, row in enumerate(scores))
        write_table(path, ["seed", *(f"arm {index}" for index in range(arm_count))], rows)
        time_command(f"compare, {arm_count} arms x {seed_count} seeds", COMMAND, "compare", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reading", "compare"])
    parser.add_argument("--ham10000", type=Path)
    options = parser.parse_args()
    benchmarks = {
        "reading": partial(measure_reading, ham10000_path=options.ham10000),
        "compare": measure_compare,
    }
    for name in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["STAGESWEEP_CACHE"] = directory
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()

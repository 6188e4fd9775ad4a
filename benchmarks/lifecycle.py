"""Time every command and public function on a small sweep and on one ten times as large.

python benchmarks/lifecycle.py [small] [large] [orchestration]

Commands are timed as whole processes, and functions in this one, after their imports.
"""

import os
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.commands import run_command
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep import analysis, data, sweeps


def time_command(*arguments: object, title: str = "") -> None:
    start_time = time.perf_counter()
    process = run_command(*arguments)
    assert process.returncode == 0, process.stderr
    print(f"  {title or arguments[0]}: {time.perf_counter() - start_time:.2f} s", flush=True)


def measure_lifecycle(directory: Path, lesion_count: int, arm_count: int) -> None:
    """Time a sweep that has as many seeds as arms."""
    data_path = data.generate_lesions(directory / "data", lesion_count)
    out = directory / "out"
    arms = {
        f"arm-{number}": {
            "order": ["joint", "multiclass"],
            "stages": {"multiclass": {"lr": number * 1e-3}},
        }
        for number in range(1, arm_count + 1)
    }
    model = {"backbone": "test_efficientnet", "pretrained": False}
    spec = write_spec_file(directory, data_path, arms=arms, seeds=arm_count, model=model)
    spec.write_text(spec.read_text().replace('"image_size": 32', '"image_size": 48'))
    time_command("--help")
    time_command("init", data_path)
    time_command("inspect", data_path, "--sheet", directory / "sheet.png")
    time_command("plan", spec, title="plan, at first")
    time_command("plan", spec)
    time_command("plan", spec, "--probe", title="plan --probe")
    time_command("submit", spec, "--out", out, "--dry-run", title="submit --dry-run")
    time_command("run", spec, "--out", out, title=f"run, {arm_count * (arm_count + 1)} stages")
    time_command("run", spec, "--out", out, title="run with nothing left")
    time_command("status", out)
    time_command("report", out)
    time_command("compare", out / "results.csv")
    time_command("explain", out)
    predictions = directory / "predictions"
    time_command("predict", out, data_path / "images", "--arm", "arm-1", "--out", predictions)
    time_command("clean", out, "--yes")
    time_functions(spec, out, data_path, arm_count)


def time_functions(spec: Path, out: Path, data_path: Path, arm_count: int) -> None:
    scores = analysis.Results.read(out).get_scores("test")
    differences = np.random.default_rng(0).normal(0.3, 1, 5 * arm_count)
    image_paths = sorted(data_path.glob("images/*"))
    predictor = sweeps.load_predictor(out, "arm-1", 0)
    calls = {
        "init": partial(sweeps.init, data_path),
        "inspect": partial(data.inspect, data_path),
        "load_spec": partial(sweeps.load_spec, spec),
        "plan": partial(sweeps.plan, spec, out),
        "job_script": partial(sweeps.job_script, spec, out),
        "run with nothing left": partial(sweeps.run, spec, out, quiet=True),
        "status": partial(sweeps.status, out),
        "clean": partial(sweeps.clean, out),
        "load_predictor": partial(sweeps.load_predictor, out, "arm-1"),
        "Predictor, one seed": lambda: list(predictor(image_paths)),
        "Results.table": lambda: analysis.Results.read(out).table(),
        "compare_file": partial(analysis.compare_file, out / "results.csv"),
        "compare_scores": lambda: analysis.compare_scores({"m": scores["multiclass.accuracy"]}),
        "signed_rank_test": partial(analysis.signed_rank_test, differences),
        "hodges_lehmann": partial(analysis.hodges_lehmann, differences),
        "holm": partial(analysis.holm, np.linspace(0, 1, arm_count**2)),
        "seeds_needed": partial(analysis.seeds_needed, 3 / arm_count),
        "decide": partial(analysis.decide, differences, 6, len(differences)),
    }
    for name, call in calls.items():
        seconds = min(timeit.repeat(call, number=1, repeat=2))
        print(f"  {name}(): {seconds * 1e3:.1f} ms", flush=True)


def measure_orchestration(directory: Path) -> None:
    """Time all that a worker does between epochs: waiting, building, saving and scoring."""
    spec = write_spec_file(directory, data.generate_lesions(directory / "data", 60), seeds=30)
    time_command("run", spec, "--out", directory / "out", title="run, 180 tiny stages")
    stages = read_done_stages(directory / "out").values()
    stages_by_worker = defaultdict(list)
    for stage in stages:
        stages_by_worker[stage["process"]].append(stage)
    worker_seconds = 0.0
    for worker_stages in stages_by_worker.values():
        start_time = min(stage["started"] for stage in worker_stages)
        worker_seconds += max(stage["ended"] for stage in worker_stages) - start_time
    overhead_seconds = worker_seconds - sum(stage["seconds"] for stage in stages)
    print(f"  outside epochs: {overhead_seconds / len(stages):.3f} s a stage")


BENCHMARKS = {
    "small": partial(measure_lifecycle, lesion_count=60, arm_count=2),
    "large": partial(measure_lifecycle, lesion_count=600, arm_count=20),
    "orchestration": measure_orchestration,
}


def main() -> None:
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"{name}:")
        with tempfile.TemporaryDirectory() as directory:
            os.environ["STAGESWEEP_CACHE"] = directory
            BENCHMARKS[name](Path(directory))


if __name__ == "__main__":
    main()

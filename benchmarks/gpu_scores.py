"""The part `scores` of `gpu.py`: the fast paths against the eager step, at paired seeds.

As a script, it trains every seed of the `spec.json` in the directory that is its argument.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev

from epoch_timing import ARM
from gpu_cases import build_caches
from gpu_epochs import COMPILE_SETTINGS, SWIN_TINY
from gpu_suite import Suite
from processes import time_command
from scipy import stats

from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.trainables.store import Store
from stagesweep.trainables.training.trainer import Trainer

# Three stages of Swin-T at 112 px have maps of 28, 14 and 7, which its windows divide.
SMALL_SWIN_OPTIONS = {"depths": [2, 2, 2], "num_heads": [3, 6, 12], "drop_path_rate": 0.2}
ROWS = {
    "resnet18": ({"backbone": "resnet18", "dropout": 0.2}, 64, 1e-3),
    "small-swin": ({"backbone": SWIN_TINY, "options": SMALL_SWIN_OPTIONS}, 112, 2e-4),
}
METRICS = ("segmentation.iou", "multiclass.accuracy", "loss")


def run_scores(suite: Suite) -> None:
    specs = {}
    for row_name, (model, image_size, lr) in ROWS.items():
        for side, setting in COMPILE_SETTINGS.items():
            spec = {
                "data": {"image_size": image_size, "limit": 4000},
                "model": model,
                "train": {"epochs": 3, "batch_size": 64, "lr": lr, "compile": setting},
                "arms": {ARM: ["joint"]},
                "seeds": 6,
            }
            if suite.is_selected(name := f"scores/{row_name}/{side}"):
                specs[name] = suite.build_spec(spec)
    build_caches(list(specs.values()))
    with ThreadPoolExecutor(max(len(specs), 1)) as pool:
        futures = {name: pool.submit(run_side, suite, name, specs[name]) for name in specs}
    rows = []
    for name, future in futures.items():
        eager_future = futures.get(f"{name.rpartition('/')[0]}/eager")
        if eager_future and future is not eager_future:
            pairs = list(zip(future.result(), eager_future.result(), strict=False))
            if len(pairs) > 1:
                rows += [[name, metric, *compare_metric(pairs, metric)] for metric in METRICS]
    header = ["Case", "Validation metric", "Seeds", "Mean ± SD", "Eager", "Difference (95% CI)"]
    suite.add_table(header, rows)


def run_side(suite: Suite, name: str, spec: dict) -> list[dict]:
    """Return the scores of each seed that has finished."""
    directory = suite.create_directory(name)
    (directory / "spec.json").write_text(json.dumps(spec))
    scores_path = directory / "scores.jsonl"
    scores_path.touch()
    with suite.record_errors(name):
        command = [sys.executable, __file__, directory]
        time_command(command, suite.get_log_path(name), suite.remaining_seconds)
    seeds = list(map(json.loads, scores_path.read_text().splitlines()))
    result = {metric: [seed[metric] for seed in seeds] for metric in METRICS}
    suite.record_result(name, result | {"steps": sorted({seed["step"] for seed in seeds})})
    return seeds


def compare_metric(pairs: list[tuple[dict, dict]], metric: str) -> list[str]:
    values = [fast[metric] for fast, _ in pairs]
    eager_values = [eager[metric] for _, eager in pairs]
    test = stats.ttest_rel(values, eager_values)
    low, high = test.confidence_interval()
    return [
        str(len(pairs)),
        *(f"{fmean(each):.4f} ± {stdev(each):.4f}" for each in (values, eager_values)),
        f"{fmean(values) - fmean(eager_values):+.4f} ({low:+.4f} to {high:+.4f})",
    ]


def train_seeds(directory: Path) -> None:
    """The seeds share a process, as they do on a warm actor."""
    plan = SweepPlan(load_spec(json.loads((directory / "spec.json").read_text())))
    for seed in plan.seeds:
        [job] = plan.list_training_jobs(ARM, seed)
        trainer = Trainer(job, plan.splits, Store(directory / "store"), 3)
        while not trainer.is_done:
            trainer.run_epoch()
        scores = trainer.best_record["validation"] | {"step": trainer.step_description}
        trainer.close()
        with (directory / "scores.jsonl").open("a") as file:
            print(json.dumps(scores), file=file)


if __name__ == "__main__":
    train_seeds(Path(sys.argv[1]))

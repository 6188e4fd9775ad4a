"""Time `stagesweep report` as a whole process, on generated stores of several sizes.

python benchmarks/report.py [ARMSxSEEDS ...] [--folds] [--keep DIRECTORY]

Each size is timed with all pairs of arms, and with a baseline. Nothing is trained: the arms have
two or three stages of their own, with random predictions on 1,000 test images in 7 classes.
"""

import argparse
import os
import shutil
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from commands import COMMAND, generate_dataset, time_command  # also puts `helpers` on the path
from helpers.fake_results import write_fake_score, write_fake_stage

from stagesweep.analysis import Results
from stagesweep.data import DatasetSplit
from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.jobs import EvaluateJob
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.store import Store, open_store
from stagesweep.trainables.store.lock import acquire_lock
from stagesweep.trainables.store.manifest import read_manifest, write_manifest
from stagesweep.trainables.store.opening import initialize_store

ORDERS = (
    ["segmentation", "multiclass"],
    ["multiclass", "segmentation"],
    ["segmentation", "binary", "multiclass"],
)
MASK_OUTPUTS = ("iou", "dice", "dice_nonempty", "native_iou", "native_dice", "hd95", "nsd")
EPOCH_COUNT = 30
SCORE_VARIANT_COUNT = 61
"""Distinct scores of each kind. The others are copies, as scoring all would take minutes."""


def generate_predictions(
    split: DatasetSplit, task_names: set[str], rng: np.random.Generator
) -> Predictions:
    """Return random outputs of the tasks, with every column that scoring writes."""
    image_count = len(split)
    outputs = {}
    for task_name, classes, labels in (
        ("multiclass", split.classes, split.labels),
        ("binary", ("negative", "positive"), split.binary_labels),
    ):
        odds = np.exp(rng.normal(2 * np.eye(len(classes))[labels])).astype(np.float32)
        arrays = {"labels": labels, "probabilities": odds / odds.sum(1, keepdims=True)}
        if task_name == "binary":
            arrays["threshold"] = np.full(image_count, 0.6, np.float32)
        outputs[task_name] = SampleOutputs(arrays, classes)
    mask_arrays = {name: rng.random(image_count, np.float32) for name in MASK_OUTPUTS}
    outputs["segmentation"] = SampleOutputs(mask_arrays | {"empty": np.zeros(image_count)})
    return Predictions(
        images=[sample.image for sample in split.samples],
        groups=[sample.group for sample in split.samples],
        outputs={name: each for name, each in outputs.items() if name in task_names},
    )


def generate_store(
    directory: Path, data_path: Path, arm_count: int, seed_count: int, has_folds: bool
) -> Store:
    """Write a finished sweep in which no two arms share a stage."""
    arms = {
        f"arm-{index}": {"order": ORDERS[index % len(ORDERS)], "train": {"lr": (index + 1) / 1e4}}
        for index in range(arm_count)
    }
    split = {"folds": 10} if has_folds else {"train": 0.8, "validation": 0.1, "test": 0.1}
    data = {"path": data_path, "positive": ["a"], "image_size": 32, "split": split}
    store = open_store(directory)
    plan = SweepPlan(load_spec({"data": data, "arms": arms, "seeds": seed_count}), store)
    with acquire_lock(store):
        initialize_store(store)
        write_manifest(store, build_manifest(plan, plan.seeds))
    rng = np.random.default_rng(0)
    variants = {}
    for arm, seed in product(plan.arms, plan.seeds):
        task_names = set()
        for job in (job for job in plan.list_jobs(arm, seed) if isinstance(job, EvaluateJob)):
            task_names |= {task.name for task in job.stage.tasks}
            variant = rng.integers(SCORE_VARIANT_COUNT)
            for split_id in job.split_ids:
                files = store.get_score_files(job.stage.directory_name, split_id)
                key = (split_id, frozenset(task_names), variant)
                if key in variants:
                    files.metrics_path.parent.mkdir(exist_ok=True)
                    shutil.copyfile(variants[key][0].metrics_path, files.metrics_path)
                    shutil.copyfile(variants[key][0].predictions_path, files.predictions_path)
                else:
                    predictions = generate_predictions(plan.splits[split_id], task_names, rng)
                    write_fake_score(job.stage, store, split_id, predictions)
                    variants[key] = files, predictions.compute_metrics(job.stage.tasks)
            write_fake_stage(job.stage, store, variants[key][1], EPOCH_COUNT)
    return store


def set_baseline(store: Store, baseline: str | None) -> None:
    manifest = read_manifest(store)
    compare = manifest.plan["compare"] | {"baseline": baseline}
    write_manifest(store, replace(manifest, plan=manifest.plan | {"compare": compare}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["2x10", "5x20", "10x20", "20x20", "40x20"])
    parser.add_argument("--folds", action="store_true", help="use 10 folds of 1,000 images each")
    parser.add_argument("--keep", type=Path, help="keep the stores here, and reuse those it has")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.keep or Path(temporary_directory)
        os.environ["STAGESWEEP_CACHE"] = str(directory / "cache")
        data_path = directory / "data"
        if not data_path.exists():
            generate_dataset(data_path, 10_000, has_masks=True)
        for size in options.sizes:
            arm_count, seed_count = map(int, size.split("x"))
            store = open_store(directory / (f"{size}-folds" if options.folds else size))
            if not store.root.exists():
                generate_store(store.root, data_path, arm_count, seed_count, options.folds)
            for baseline in ("arm-0", None):
                set_baseline(store, baseline)
                comparison_count = len(Results.read(store.root).family.comparisons)
                title = f"{arm_count} arms x {seed_count} seeds, {comparison_count} comparisons"
                time_command(title, COMMAND, "report", store.root)


if __name__ == "__main__":
    main()

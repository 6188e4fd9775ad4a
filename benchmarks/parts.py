"""Each task and decoder in stagesweep's trainer, beside the same model in `plain_loop.py`.

    python benchmarks/parts.py [NAME ...] [--backbone resnet18] [--size 64] [--batch 16]

It needs no Ray and no data. Both sides train on the same generated images without augmentation,
in alternating epochs of one process. An epoch includes validation, and the first is a warm-up.
A ratio is the median of the plain loop's time over stagesweep's, so above 1 stagesweep is faster.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import plain_loop
import torch
from plain_loop import DEVICE, PlainTask, PlainTrainer
from torch.utils.data import TensorDataset

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import shapes

from stagesweep.data import DatasetSplit, iterate_evaluation_batches
from stagesweep.data.common.parallel import get_cpu_count
from stagesweep.models import DECODERS
from stagesweep.models.kernels import retain_freed_memory
from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.trainables.model_builder import build_random_model
from stagesweep.trainables.store import Store
from stagesweep.trainables.training.device import DeviceContext
from stagesweep.trainables.training.trainer import Trainer

EXAMPLE_TASK = f"{Path(__file__).resolve().parents[1]}/examples/age_regression.py:AgeRegression"
MIN_IMAGE_SIZES = {"pan": 128}


class Case(NamedTuple):
    generate_data: Callable[[Path, int], Path]
    plain_task: PlainTask
    task: str = "segmentation"
    decoder: str | None = None
    mask_classes: dict | None = None


def generate_ages(directory: Path, image_count: int) -> Path:
    """Write a data set with the column that the example task reads."""
    table = shapes.generate_numeric_column(directory, image_count) / "labels.csv"
    table.write_text(table.read_text().replace("area", "age", 1))
    return directory


CASES = {
    "exclusive": Case(
        shapes.generate_exclusive_classes,
        plain_loop.SOFTMAX_MASKS,
        decoder="unet",
        mask_classes=shapes.EXCLUSIVE_CLASSES,
    ),
    "overlapping": Case(
        shapes.generate_nested_regions,
        plain_loop.SIGMOID_MASKS,
        decoder="unet",
        mask_classes=shapes.NESTED_CLASSES,
    ),
    "multilabel": Case(shapes.generate_findings, plain_loop.FINDINGS, "multilabel"),
    "regression": Case(generate_ages, plain_loop.REGRESSION, EXAMPLE_TASK),
    **{name: Case(generate_ages, plain_loop.SIGMOID_MASKS, decoder=name) for name in DECODERS},
}


def create_plan(case: Case, directory: Path, options: argparse.Namespace) -> SweepPlan:
    data_path = directory / case.generate_data.__name__
    if not data_path.exists():
        case.generate_data(data_path, options.images)
    data = {
        "path": data_path,
        "cache": directory,
        "image_size": max(options.size, MIN_IMAGE_SIZES.get(case.decoder or "", 0)),
        "mask_classes": case.mask_classes,
    }
    spec = {
        "data": {key: value for key, value in data.items() if value},
        "model": {"backbone": options.backbone, "pretrained": False, "decoder": case.decoder},
        # The stage does not end, so that neither side writes its final weights.
        "train": {"epochs": options.rounds + 2, "batch_size": options.batch},
        "stages": {"timed": {"task": case.task, "augment": "none", "compile": False}},
        "arms": {"only": ["timed"]},
    }
    return SweepPlan(load_spec(spec))


def load_dataset(split: DatasetSplit, target: str) -> TensorDataset:
    batches = list(iterate_evaluation_batches(split, 256))
    images = np.concatenate([batch.images for batch in batches])
    targets = np.concatenate([batch.targets[target] for batch in batches])
    return TensorDataset(torch.from_numpy(images), torch.from_numpy(targets))


def time_epoch(trainer: Trainer | PlainTrainer) -> float:
    start_time = time.perf_counter()
    trainer.run_epoch()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def compare_case(name: str, directory: Path, options: argparse.Namespace) -> None:
    case = CASES[name]
    plan = create_plan(case, directory, options)
    [job] = plan.list_training_jobs("only", 0)
    stage = job.stage
    trainer = Trainer(job, plan.splits, Store(directory / "stores" / name), options.cpus)
    model = build_random_model(stage)
    context = DeviceContext.from_model(model, stage.train.precision, options.cpus)
    datasets = (
        load_dataset(plan.splits[stage.data.train], stage.tasks[0].target),
        load_dataset(plan.splits[stage.data.validation], stage.tasks[0].target),
    )
    plain_trainer = PlainTrainer(model, case.plain_task, datasets, options.batch, context.dtype)
    _, *rounds = [
        (time_epoch(trainer), time_epoch(plain_trainer)) for _ in range(1 + options.rounds)
    ]
    trainer.close()
    seconds, plain_seconds = map(median, zip(*rounds, strict=True))
    ratios = [plain / own for own, plain in rounds]
    print(
        f"| `{name}` | {seconds:.2f} s | {plain_seconds:.2f} s | {median(ratios):.2f} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpus", type=int, default=get_cpu_count())
    options = parser.parse_args()
    torch.set_num_threads(options.cpus)
    retain_freed_memory()  # as a worker does; the plain loop gains from it too
    print("| Part | stagesweep | Plain loop | Ratio | Range |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.names:
            compare_case(name, Path(directory), options)
            gc.collect()


if __name__ == "__main__":
    main()

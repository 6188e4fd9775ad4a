"""One training step of several backbones, interleaved in one process. Needs no Ray and no data.

python benchmarks/step.py [BACKBONE ...] [--size 224] [--batch 16] [--precision auto fp32]
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from stagesweep.data import generate_lesions
from stagesweep.models.kernels import retain_freed_memory
from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.trainables.model_builder import build_random_model
from stagesweep.trainables.training.stage_loss import TOTAL_LOSS
from stagesweep.trainables.training.step import TrainingStep

WARMUP_ROUND_COUNT = 3


def iterate_losses(step: TrainingStep) -> Iterator[float]:
    """Train indefinitely, and yield each step's loss. Reading it synchronizes the device."""
    for epoch in itertools.count():
        for losses in step.iterate_epoch(epoch):
            yield losses[TOTAL_LOSS].item()


def compare_backbones(data_path: Path, options: argparse.Namespace, precision: str) -> None:
    spec = {
        "data": {"path": data_path, "image_size": options.size, "cache": data_path.parent},
        "train": {"batch_size": options.batch, "precision": precision, "compile": options.compile},
        "arms": {name: {"order": ["multiclass"], "model": name} for name in options.backbones},
    }
    plan = SweepPlan(load_spec(spec))
    steps = {}
    for name in options.backbones:
        [stage] = plan.get_stages(name, 0)
        steps[name] = TrainingStep(stage, build_random_model(stage), plan.splits, options.threads)
    loss_iterators = {name: iterate_losses(step) for name, step in steps.items()}
    step_seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(WARMUP_ROUND_COUNT + options.rounds):
        for name, step in steps.items():
            with step.context.apply_settings():
                start_time = time.perf_counter()
                next(loss_iterators[name])
                step_seconds[name].append(time.perf_counter() - start_time)
    medians = {name: median(seconds[WARMUP_ROUND_COUNT:]) for name, seconds in step_seconds.items()}
    for name, step in steps.items():
        ratio = medians[name] / medians[options.backbones[-1]]
        print(
            f"{name}, {step.context.dtype}, {step.context.device_name}: "
            f"{medians[name]:.3f} s, {ratio:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbones", nargs="*", default=["dermvit", "swin_tiny_patch4_window7_224"])
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--precision", nargs="+", default=["auto", "fp32"])
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    retain_freed_memory()  # as a worker does
    with tempfile.TemporaryDirectory() as directory:
        data_path = generate_lesions(Path(directory, "data"), 2 * max(options.batch, 32))
        for precision in options.precision:
            compare_backbones(data_path, options, precision)


if __name__ == "__main__":
    main()

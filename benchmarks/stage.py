"""One stage against the peer's loop, and the input pipelines alone. Needs no Ray.

    python benchmarks/stage.py DATA [--backbone NAME] [--size 224] [--batch 128] [--cpus N]
    python benchmarks/stage.py DATA --input-only

An epoch includes validation and saving. The warm-up is reported separately: stagesweep's first
epoch, or a few of the peer's batches.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import torch
from epoch_timing import ARM, PeerTimer, StagesweepTimer
from peer_loop import VARIANTS, build_peer_config, create_loader

from stagesweep.data import iterate_training_batches, make_augmentation
from stagesweep.data.common.parallel import get_cpu_count
from stagesweep.sweeps import SweepPlan, load_spec


def measure_throughput(batches: Iterable) -> float:
    """Return the samples per second of CPU time."""
    start_time = time.process_time()
    sample_count = sum(len(batch[0]) for batch in batches)
    return sample_count / (time.process_time() - start_time)


def compare_input_pipelines(plan: SweepPlan) -> None:
    torch.set_num_threads(1)
    train_split = plan.collection.splits["data"]["train"]
    peer_loader = create_loader(build_peer_config(plan, "tuned"), "train", "segmentation", 16)
    augment = make_augmentation("sst", plan.spec.data.image_size)
    rates = []
    peer_rates = []
    for seed in range(9):
        rates.append(measure_throughput(iterate_training_batches(train_split, 16, augment, seed)))
        peer_rates.append(measure_throughput(peer_loader))
    rate, peer_rate = median(rates), median(peer_rates)
    print(f"Samples a CPU-second: {rate:.0f} against {peer_rate:.0f}, {rate / peer_rate:.1f}x")


def time_stage(timer: PeerTimer | StagesweepTimer) -> dict:
    start_time = time.perf_counter()
    timer.run_warmup()
    warmup_seconds = time.perf_counter() - start_time
    result = timer.time_epochs() | {"warmup_seconds": warmup_seconds}
    timer.close()
    return result


def compare_epochs(spec: dict, plan: SweepPlan, options: argparse.Namespace) -> None:
    plans = {"stagesweep": plan}
    if options.compile:
        plans["compiled"] = SweepPlan(load_spec(spec, ["train.compile=true"]))
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        # The peers run first, as `StagesweepTimer` changes the allocator of the process.
        for name in options.peers:
            timer = PeerTimer(plan, Path(directory), options.cpus, name, options.epochs - 1)
            results[f"{name} peer"] = time_stage(timer)
        for name, variant in plans.items():
            timer = StagesweepTimer(variant, Path(directory, name), options.cpus)
            results[name] = time_stage(timer)
    reference_name = "compiled" if options.compile else "stagesweep"
    reference_seconds = median(results[reference_name]["epoch_seconds"])
    for name, result in results.items():
        seconds = median(result["epoch_seconds"])
        line = (
            f"{name}: {seconds:.2f} s an epoch, {seconds / reference_seconds:.2f}x; "
            f"the warm-up took {result['warmup_seconds']:.2f} s"
        )
        if name in plans:
            line += f"; {result['step']}"
        if result.get("data_wait") is not None:
            line += f"; waited for data {result['data_wait']:.1%} of the time"
        print(line)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--backbone", default="swin_large_patch4_window7_224")
    parser.add_argument("--task", default="segmentation")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--cpus", type=int, default=get_cpu_count())
    parser.add_argument(
        "--compile", action="store_true", help="Also time it compiled, like a long stage on a GPU."
    )
    parser.add_argument("--peers", nargs="*", choices=VARIANTS, default=["plain", "tuned"])
    parser.add_argument("--input-only", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    spec = {
        "data": {"path": options.data, "image_size": options.size, "limit": options.limit},
        "model": {"backbone": options.backbone, "pretrained": False},
        "train": {"epochs": options.epochs, "batch_size": options.batch},
        "arms": {ARM: [options.task]},
    }
    plan = SweepPlan(load_spec(spec))
    plan.build_caches()
    if options.input_only:
        compare_input_pipelines(plan)
    else:
        compare_epochs(spec, plan, options)


if __name__ == "__main__":
    main()

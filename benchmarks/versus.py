"""stagesweep against the peer, as whole commands from a cold start, on the same data and cores.

    tests/tools/isolated .venv/bin/python benchmarks/versus.py HAM10000 [WORK ...] [--peers tuned]

`isolated` has no network, so first run this outside it with --fetch, which downloads the
pretrained weights.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import timm
import torch
from peer_loop import VARIANTS, build_peer_config
from processes import STAGESWEEP_COMMAND, time_command

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.ray_cluster import is_isolated
from helpers.specs import SST_ORDERS
from helpers.sweeps import read_done_stages

from stagesweep.analysis import Results
from stagesweep.data.common.parallel import get_cpu_count
from stagesweep.sweeps import SweepPlan, load_spec


class Workload(NamedTuple):
    backbone: str
    lesion_count: int
    stage_epochs: int
    lr: float
    seed_count: int
    search: dict | None = None


@dataclass(frozen=True)
class Measurement:
    seconds: float
    best_values: dict[str, float]
    """The objective of each arm's best search trial."""
    test_scores: dict[str, list[float]]
    """Each task's primary metric in each run."""
    search_epoch_count: int
    first_step_seconds: float | None = None
    """An upper bound on the time until the first training step."""


LOG_NAME = "command.log"
PEER_TRIALS_PER_GPU = 4
RESNET = "resnet18.a1_in1k"
SWIN = "swin_tiny_patch4_window7_224.ms_in1k"
LAST_STAGE_SPACE = {
    "multiclass.loss_weights.binary": {"low": 0.05, "high": 4, "log": True},
    "multiclass.batch_size": [16, 32, 64],
}
ALL_STAGES_SPACE = {
    "train.lr": {"low": 1e-4, "high": 1e-2, "log": True},
    "train.batch_size": [16, 32, 64],
}
WORKLOADS = {
    "search": Workload(RESNET, 400, 3, 1e-3, 6, {"trials": 32, "space": LAST_STAGE_SPACE}),
    "resnet": Workload(RESNET, 1500, 3, 1e-3, 1),
    "swin": Workload(SWIN, 1500, 2, 1e-4, 1),
    "all-stages": Workload(RESNET, 400, 3, 1e-3, 1, {"trials": 8, "space": ALL_STAGES_SPACE}),
}


def build_cold_environment(directory: Path) -> dict[str, str]:
    """Return variables that put every cache into `directory`."""
    return {
        "STAGESWEEP_CACHE": str(directory),
        "TORCHINDUCTOR_CACHE_DIR": str(directory / "inductor"),
        "TRITON_CACHE_DIR": str(directory / "triton"),
    }


def measure_stagesweep(spec: dict, directory: Path, timeout: float | None = None) -> Measurement:
    spec_path = directory / "sweep.yaml"
    out = directory / "out"
    spec_path.write_text(json.dumps(spec))
    command = [*STAGESWEEP_COMMAND, "run", spec_path, "--out", out]
    start_time = time.time()
    seconds = time_command(
        command, directory / LOG_NAME, timeout, build_cold_environment(directory)
    )
    results = Results.read(out)
    arms = results.search["arms"] if results.search else []
    scores = results.get_scores("test")
    test_scores = {
        task: [
            value for by_seed in scores[f"{task}.{measure}"].values() for value in by_seed.values()
        ]
        for task, measure in (("segmentation", "iou"), ("multiclass", "accuracy"))
    }
    stages = read_done_stages(out).values()
    return Measurement(
        seconds,
        best_values={arm["arm"]: arm["trials"][arm["best"]]["value"] for arm in arms},
        test_scores=test_scores,
        search_epoch_count=sum(arm["epochs_trained"] for arm in arms),
        first_step_seconds=min(stage["ended"] - stage["seconds"] for stage in stages) - start_time,
    )


def measure_peer(
    spec: dict,
    directory: Path,
    variant: str,
    timeout: float | None = None,
    trials_per_gpu: int = PEER_TRIALS_PER_GPU,
) -> Measurement:
    """The peer's time excludes reading and splitting the data, which is done here."""
    cpu_count = get_cpu_count()
    gpu_count = torch.cuda.device_count()
    parallel_trials = min(gpu_count * trials_per_gpu or cpu_count, cpu_count)
    trial_cpu_count = cpu_count // parallel_trials
    loader_worker_count = trial_cpu_count if gpu_count else 0
    plan = SweepPlan(load_spec(spec))
    job = {
        "peer_config": asdict(build_peer_config(plan, variant, loader_worker_count)),
        "train": spec["train"] | {"binary_weight": 1},
        "cpus": cpu_count,
        "gpus": gpu_count,
        "parallel_trials": parallel_trials,
        "trial_resources": {
            "cpu": trial_cpu_count,
            "gpu": math.floor(1000 / trials_per_gpu) / 1000 if gpu_count else 0,
        },
        "arms": {arm: [stage.task for stage in stages] for arm, stages in plan.arms.items()},
        "seeds": spec["seeds"],
        **(spec["search"] or {"space": {}}),
    }
    (directory / "job.json").write_text(json.dumps(job))
    command = [sys.executable, Path(__file__).with_name("peer.py"), directory]
    seconds = time_command(
        command, directory / LOG_NAME, timeout, build_cold_environment(directory)
    )
    return Measurement(seconds, **json.loads((directory / "result.json").read_text()))


def print_measurement(title: str, measurement: Measurement, reference_seconds: float) -> None:
    test_scores = ", ".join(
        f"{task} {fmean(values):.3f} ± {stdev(values):.3f}"
        for task, values in measurement.test_scores.items()
    )
    ratio = measurement.seconds / reference_seconds
    line = f"{title}: {measurement.seconds:.0f} s, {ratio:.2f}x; test {test_scores}"
    if measurement.best_values:
        best_values = " and ".join(f"{value:.3f}" for value in measurement.best_values.values())
        line += f"; {measurement.search_epoch_count} epochs of search, best {best_values}"
    if measurement.first_step_seconds is not None:
        line += f"; first step within {measurement.first_step_seconds:.1f} s"
    print(line, flush=True)


def run_workload(name: str, data_path: Path, peers: list[str]) -> None:
    workload = WORKLOADS[name]
    spec = {
        "data": {
            "path": str(data_path.absolute()),
            "image_size": 64,
            "limit": workload.lesion_count,
        },
        "model": workload.backbone,
        "train": {"epochs": workload.stage_epochs, "batch_size": 32, "lr": workload.lr},
        "arms": SST_ORDERS,
        "seeds": workload.seed_count,
        "search": workload.search,
        "resources": {"cpus_per_trial": 1},
    }
    with tempfile.TemporaryDirectory() as directory:
        reference = measure_stagesweep(spec, Path(directory))
    print_measurement(f"{name}, stagesweep", reference, reference.seconds)
    for peer in peers:
        with tempfile.TemporaryDirectory() as directory:
            measurement = measure_peer(spec, Path(directory), peer)
        print_measurement(f"{name}, {peer}", measurement, reference.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ham10000", type=Path)
    parser.add_argument("work", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=VARIANTS, default=["tuned", "plain"])
    parser.add_argument("--fetch", action="store_true")
    options = parser.parse_args()
    if options.fetch:
        for backbone in (RESNET, SWIN):
            timm.create_model(backbone, pretrained=True)
        return
    if not is_isolated():
        sys.exit(__doc__)
    for name in options.work:
        run_workload(name, options.ham10000, options.peers)


if __name__ == "__main__":
    main()

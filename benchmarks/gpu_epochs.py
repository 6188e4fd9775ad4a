"""The parts `epochs` and `others` of `gpu.py`: their cases and their tables."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from epoch_timing import ARM
from gpu_cases import Case, run_cases
from gpu_suite import Suite

from stagesweep.data.common.parallel import get_cpu_count


class Row(NamedTuple):
    backbone: str
    task: str = "segmentation"
    image_size: int = 224
    batch_size: int = 32
    decoder: str | None = None
    augment: Any = "sst"
    cpu_count: int | None = None
    memory_gb: float = 6
    peers: tuple[str, ...] = ("compiled-reduce-overhead",)


SWIN_TINY = "swin_tiny_patch4_window7_224"
COMPILED_PEERS = ("compiled-reduce-overhead", "compiled-default")
TARGET_ROWS = {
    "swin-l": Row(
        "swin_large_patch4_window7_224",
        batch_size=128,
        memory_gb=45,
        peers=(*COMPILED_PEERS, "tuned", "plain"),
    ),
    "swin-t": Row(SWIN_TINY, peers=COMPILED_PEERS),
    "resnet50-unet": Row("resnet50", decoder="unet", cpu_count=4),
    "dermvit": Row("dermvit", "multiclass", cpu_count=4),
}
TRANSFORM_LIST = ["HorizontalFlip", "RandomBrightnessContrast", {"Rotate": {"limit": 30}}]
OTHER_ROWS = {
    "convnext-t": Row("convnext_tiny", "multiclass"),
    "efficientnet-b0": Row("efficientnet_b0", "joint", image_size=160),
    "vit-s-unet": Row("vit_small_patch16_224", decoder="unet"),
    "swin-t-256": Row(SWIN_TINY, "binary", image_size=256),
    "mobilenetv3-list": Row("mobilenetv3_large_100", "multiclass", augment=TRANSFORM_LIST),
}
OTHER_LESION_COUNT = 2500
COMPILE_SETTINGS = {"stagesweep": True, "graph": "graph", "eager": False}
"""The `train.compile` of each of stagesweep's sides."""
# The order of the turns, and so of the sides that a deadline drops last.
TARGET_SIDES = (
    "stagesweep",
    "compiled-reduce-overhead",
    "compiled-max-autotune",
    "compiled-default",
    "tuned",
    "plain",
    "graph",
)


def run_epochs(suite: Suite) -> None:
    cases = []
    for side in TARGET_SIDES:
        for row_name, row in TARGET_ROWS.items():
            if side in COMPILE_SETTINGS or side in (suite.options.peers or row.peers):
                cases.append(build_case(suite, f"epochs/{row_name}/{side}", row))
    measure_cases(suite, cases, reference_side="stagesweep")


def run_others(suite: Suite) -> None:
    cases = [
        build_case(suite, f"others/{row_name}/{side}", row, OTHER_LESION_COUNT)
        for row_name, row in OTHER_ROWS.items()
        for side in ("graph", "eager")
    ]
    measure_cases(suite, cases, reference_side="graph")


def build_case(suite: Suite, name: str, row: Row, lesion_count: int | None = None) -> Case:
    side = name.rpartition("/")[2]
    spec = {
        "data": {"image_size": row.image_size, "limit": lesion_count},
        "model": {"backbone": row.backbone, "decoder": row.decoder},
        "train": {
            "epochs": 1 + suite.options.epochs,
            "batch_size": row.batch_size,
            "augment": row.augment,
            "compile": COMPILE_SETTINGS.get(side),
        },
        "stages": {"first": {"task": row.task}, "second": {"task": row.task}},
        "arms": {ARM: ["first", "second"]},
    }
    # The uncompiled peers warm up in seconds, and their long epochs vary little.
    is_uncompiled_peer = side in ("tuned", "plain")
    return Case(
        name,
        suite.build_spec(spec),
        cpu_count=min(row.cpu_count or math.inf, get_cpu_count()),
        memory_gb=math.inf if is_uncompiled_peer else row.memory_gb,
        peer_variant=None if side in COMPILE_SETTINGS else side,
        peer_epoch_count=1 if is_uncompiled_peer else suite.options.epochs,
        times_next_stage=side == "stagesweep" or (side == "graph" and lesion_count is not None),
    )


def measure_cases(suite: Suite, cases: list[Case], reference_side: str) -> None:
    results = run_cases(suite, [case for case in cases if suite.is_selected(case.name)])
    rows = []
    for name, result in sorted(results.items(), key=lambda item: item[0].rpartition("/")[0]):
        row_name = name.rpartition("/")[0]
        rows.append([name, *format_cells(result, results.get(f"{row_name}/{reference_side}", {}))])
    header = ["Case", "Epoch", f"Over {reference_side}", "Warm-up", "Data wait", "Peak memory"]
    suite.add_table([*header, "Between stages", "Step"], rows)


def format_cells(result: Mapping[str, Any], reference: Mapping[str, Any]) -> list[str]:
    values = dict(result)
    if "epoch_seconds" in result:
        values["seconds"] = fmean(result["epoch_seconds"])
        if "epoch_seconds" in reference:
            values["ratio"] = values["seconds"] / fmean(reference["epoch_seconds"])
    elif "error" in result:
        values["step"] = result["error"].partition("\n")[0]
    templates = {
        "seconds": "{:.2f} s",
        "ratio": "{:.2f}×",
        "warmup_seconds": "{:.0f} s",
        "data_wait": "{:.1%}",
        "peak_gb": "{:.1f} GB",
        "between_stages_seconds": "{:.2f} s",
        "step": "{}",
    }
    return [
        "" if values.get(key) is None else template.format(values[key])
        for key, template in templates.items()
    ]

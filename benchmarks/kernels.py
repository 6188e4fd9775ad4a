"""Forward and backward time of the fused GPU layers and the originals, in bf16 at 224 px.

python benchmarks/kernels.py [--tune] [--models swin-t swin-l dermvit]

Times are of CUDA graph replays without torch.compile, and include a layer's projections. The error
is the largest relative one of the output and the gradients. `--tune` also times the attention
operators alone with other `SETTINGS`, and prints the fastest first.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any
from unittest import mock

import torch
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn

from stagesweep.models.dermvit.attention import HierarchicalAttention, PyramidAttention
from stagesweep.models.dermvit.blocks import FeatureGate
from stagesweep.models.kernels import routed_attention, use_fused_kernels, window_attention
from stagesweep.models.kernels.launch import LaunchSettings
from stagesweep.models.kernels.routed_attention import RoutedSettings
from stagesweep.models.kernels.window_attention import WindowSettings

# The batch size and the first stage's width.
MODELS = {"swin-t": (32, 96), "swin-l": (128, 192), "dermvit": (32, 96)}
TOP_K = (1, 4, 16)
WINDOW_CANDIDATES = {
    "forward": [
        WindowSettings(max_images, program_count, LaunchSettings(4, stage_count))
        for max_images, program_count in [(4, 1056), (8, 528), (16, 264), (32, 660)]
        for stage_count in (2, 3)
    ],
    "backward": [
        WindowSettings(max_images, program_count, LaunchSettings(*launch))
        for max_images, program_count in [(8, 528), (16, 264), (16, 396), (32, 396)]
        for launch in [(4, 2), (4, 3), (4, 3, 168)]
    ],
}
ROUTED_CANDIDATES = {
    "large": [RoutedSettings(64, LaunchSettings(4, 3))],
    "medium": [RoutedSettings(16, LaunchSettings(1, 3))],
    "small": [RoutedSettings(32, LaunchSettings(2, 2)), RoutedSettings(32, LaunchSettings(1, 2))],
}

type Step = Callable[[], Sequence[Tensor]]


def measure_microseconds(step: Step, call_count: int) -> float:
    """Return the median time of `step`, from replays of a graph of `call_count` calls."""
    step()
    graph = torch.cuda.CUDAGraph()
    # Unlike `torch.cuda.graph`, this neither collects garbage nor empties the allocator's cache.
    graph.capture_begin()
    for _ in range(call_count):
        step()
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds = median(start.elapsed_time(end) for start, end in itertools.pairwise(events))
    del graph
    torch.cuda.empty_cache()
    return 1000 * milliseconds / call_count


def compute_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    pairs = zip(actual, expected, strict=True)
    errors = [(left.float() - right.float()).norm() / right.float().norm() for left, right in pairs]
    return torch.stack(errors).max().item()


def run_backward(forward: Callable[[], Tensor], leaves: list[Tensor]) -> list[Tensor]:
    """Return the output and its gradients. The output itself serves as the upstream gradient."""
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        output = forward()
    return [output.detach(), *torch.autograd.grad(output, leaves, output.detach())]


def compare_layer(label: str, layer: nn.Module, shape: Sequence[int], method: str) -> None:
    layer.cuda()
    x = torch.randn(shape, device="cuda", requires_grad=True)
    # Swin's block also has an MLP, and the gradient of the key's bias is 0 but for rounding.
    parameters = getattr(layer, "attn", layer).named_parameters()
    leaves = [x, *(parameter for name, parameter in parameters if name != "key.bias")]
    step = partial(run_backward, lambda: getattr(layer, method)(x), leaves)
    expected = step()
    original_time = measure_microseconds(step, 2)
    with use_fused_kernels(layer):
        error = compute_error(step(), expected)
        fused_time = measure_microseconds(step, 2)
    print(
        f"{label}: {original_time:.0f} us, fused {fused_time:.0f} us "
        f"({original_time / fused_time:.2f}x), error {error:.4f}",
        flush=True,
    )


def tune_settings(table: dict[str, Any], key: str, candidates: list[Any], step: Step) -> None:
    """Time `step` with each of `candidates` as `table[key]`. A star marks the current settings."""
    expected = step()
    results = []
    for settings in dict.fromkeys([table[key], *candidates]):
        label = "/".join(str(value) for value in (*settings[:-1], *settings.launch) if value)
        label += "*" if settings == table[key] else ""
        with mock.patch.dict(table, {key: settings}):
            error = compute_error(step(), expected)
            label += "" if error < 0.02 else f" (error {error:.3f})"
            results.append((measure_microseconds(step, 5), label))
    ranking = [
        f"{label} {time:.0f}"
        for rank, (time, label) in enumerate(sorted(results))
        if rank < 4 or not label[-1].isdigit()
    ]
    print(f"  {key}, us: {', '.join(ranking)}", flush=True)


def create_input(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)


def iterate_stages(model: str) -> Iterator[tuple[int, tuple[int, int, int, int]]]:
    batch_size, width = MODELS[model]
    for stage in range(4):
        yield stage, (batch_size, 56 >> stage, 56 >> stage, width << stage)


def benchmark_swin(model: str, should_tune: bool) -> None:
    for stage, shape in iterate_stages(model):
        head_count = shape[3] // 32
        block = SwinTransformerBlock(shape[3], shape[1:3], num_heads=head_count, shift_size=3)
        compare_layer(f"{model} stage {stage + 1} attention", block, shape, "_attn")
        if should_tune:
            leaves = [create_input(*shape[:3], 3 * shape[3])]
            leaves.append(block.attn.relative_position_bias_table)
            options = [7, 7], list(block.shift_size), False
            forward = partial(window_attention.compute_window_attention, *leaves, *options)
            steps = {
                "forward": lambda forward=forward: [forward().detach()],
                "backward": partial(run_backward, forward, leaves),  # includes the forward pass
            }
            for key, step in steps.items():
                tune_settings(window_attention.SETTINGS, key, WINDOW_CANDIDATES[key], step)


def benchmark_dermvit(should_tune: bool) -> None:
    for stage, shape in iterate_stages("dermvit"):
        label = f"dermvit stage {stage + 1}"
        compare_layer(f"{label} pyramid", PyramidAttention(shape[3]), shape, "forward")
        compare_layer(f"{label} gate", FeatureGate(shape[3], 85), shape, "forward")
        if stage == len(TOP_K):
            continue
        layer = HierarchicalAttention(shape[3], TOP_K[stage])
        compare_layer(f"{label} routed attention", layer, shape, "forward")
        if should_tune:
            leaves = [create_input(*shape) for _ in range(3)]
            routes = torch.rand(shape[0], 49, 49, device="cuda").topk(TOP_K[stage]).indices
            side = shape[1] // 7
            forward = partial(
                routed_attention.compute_routed_attention, *leaves, routes, (side, side), 32
            )
            key = routed_attention.classify_region(side**2)
            step = partial(run_backward, forward, leaves)
            tune_settings(routed_attention.SETTINGS, key, ROUTED_CANDIDATES[key], step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a CUDA device")
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    if options.tune:
        print("Swin: max_images/program_count/warps/stages/registers. DermViT: tile/warps/stages.")
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        for model in options.models:
            if model == "dermvit":
                benchmark_dermvit(options.tune)
            else:
                benchmark_swin(model, options.tune)


if __name__ == "__main__":
    main()

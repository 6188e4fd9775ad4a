"""The Triton kernels against the layers that they replace, on a GPU and in Triton's interpreter.

Triton reads `TRITON_INTERPRET` when it is imported, so the interpreter gets its own process.
"""

import copy
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from timm.models.swin_transformer import SwinTransformerBlock

from stagesweep.models.dermvit.attention import HierarchicalAttention
from stagesweep.models.kernels import has_fused_kernels, use_fused_kernels, window_attention

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
HALF = torch.float16 if IS_INTERPRETED else torch.bfloat16  # the interpreter has no bf16 arithmetic
TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.01, torch.bfloat16: 0.04}

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
# Marks the tests that run the kernels: on a GPU, or in the process of the interpreter.
runs_kernels = (lambda test: test) if IS_INTERPRETED else pytest.mark.gpu
# Each layout of the routed attention is a compilation of its own on a GPU.
interpreter_only = pytest.mark.skipif(not IS_INTERPRETED, reason="runs in the interpreter")


def build_swin_block(shape, window, shift, head_size):
    torch.manual_seed(0)
    block = SwinTransformerBlock(
        2 * head_size, shape, num_heads=2, window_size=window, shift_size=shift, mlp_ratio=1
    )
    torch.nn.init.normal_(block.attn.relative_position_bias_table)
    return block.to(DEVICE)


def build_routed_layer(channel_count, top_k):
    torch.manual_seed(0)
    layer = HierarchicalAttention(channel_count, top_k)
    # Peaked attention weights, and no local branch that would hide an error in them.
    torch.nn.init.normal_(layer.query.weight, std=3 * channel_count**-0.5)
    torch.nn.init.zeros_(layer.local.weight)
    return layer.to(DEVICE)


def run_layer(layer, x, dtype, forward=None):
    """Return the output and the gradients, by name."""
    leaves = {"input": x.detach().requires_grad_(), **dict(layer.named_parameters())}
    leaves.pop("key.bias", None)  # its gradient is 0 but for rounding
    with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32, cache_enabled=False):
        output = (forward or layer)(leaves["input"])
    gradients = torch.autograd.grad(output, list(leaves.values()), x.flip(-1).to(output.dtype))
    return {"output": output.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_results_match(actual, expected, dtype):
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype, name
        error = (actual[name].float() - tensor.float()).norm() / tensor.float().norm()
        assert error < TOLERANCES[dtype], name


def assert_fused_layer_matches(layer, shape, dtype):
    x = torch.randn(shape, device=DEVICE)
    assert has_fused_kernels(layer)
    expected = run_layer(layer, x, dtype)
    with use_fused_kernels(layer):
        assert_results_match(run_layer(layer, x, dtype), expected, dtype)


def select_dtype(gpu_dtype):
    """The interpreter checks the indexing in fp32, which is slow to compile for a GPU."""
    return torch.float32 if IS_INTERPRETED else gpu_dtype


@runs_kernels
@pytest.mark.parametrize(
    ("batch_size", "shape", "window", "shift", "head_size", "dtype"),
    [
        (3, (14, 14), 7, 3, 32, torch.float32),
        (1, (14, 21), 7, 0, 32, HALF),
        (2, (14, 14), 7, 3, 32, HALF),
        (1, (9, 12), 7, 3, 32, torch.float32),  # padded
        (1, (8, 16), 8, 4, 64, select_dtype(torch.float16)),  # shifted along one side
        (1, (3, 10), 5, 2, 16, select_dtype(HALF)),  # a window of 3x5
    ],
)
def test_fused_swin_block_matches_timm(batch_size, shape, window, shift, head_size, dtype):
    block = build_swin_block(shape, window, shift, head_size)
    assert_fused_layer_matches(block, (batch_size, *shape, 2 * head_size), dtype)


@runs_kernels
@pytest.mark.parametrize(
    ("batch_size", "max_images"), [(7, 4), pytest.param(33, 1, marks=pytest.mark.slow)]
)
def test_fused_swin_block_matches_timm_for_any_image_groups(monkeypatch, batch_size, max_images):
    for name, settings in window_attention.SETTINGS.items():
        changed_settings = settings._replace(max_images=max_images, program_count=1)
        monkeypatch.setitem(window_attention.SETTINGS, name, changed_settings)
    block = build_swin_block((7, 7), 7, 0, 32)
    assert_fused_layer_matches(block, (batch_size, 7, 7, 64), select_dtype(HALF))


@runs_kernels
@pytest.mark.parametrize(
    ("shape", "top_k", "dtype"),
    [
        pytest.param((2, 14, 14, 64), 16, select_dtype(HALF), marks=pytest.mark.slow),
        ((1, 16, 10, 32), 1, select_dtype(torch.float16)),  # small regions, some cut off
        ((1, 1, 100, 64), 3, torch.float32),  # medium regions
        pytest.param((1, 1, 460, 64), 2, select_dtype(HALF), marks=pytest.mark.slow),  # two tiles
        pytest.param((1, 3, 3, 32), 16, HALF, marks=interpreter_only),
        pytest.param((1, 30, 23, 32), 4, torch.float32, marks=[pytest.mark.slow, interpreter_only]),
        pytest.param((1, 28, 28, 64), 4, select_dtype(HALF), marks=pytest.mark.slow),
        pytest.param((2, 56, 56, 32), 1, select_dtype(HALF), marks=pytest.mark.slow),
    ],
)
def test_fused_hierarchical_attention_matches_the_layer(shape, top_k, dtype):
    assert_fused_layer_matches(build_routed_layer(shape[3], top_k), shape, dtype)


@pytest.fixture(params=["swin", "dermvit"])
def layer(request):
    if request.param == "swin":
        return build_swin_block((14, 14), 7, 3, 32)
    return build_routed_layer(64, 16)


@runs_kernels
@pytest.mark.slow
def test_fused_layer_compiles_to_one_graph_that_a_second_instance_reuses(layer):
    torch.compiler.reset()
    x = torch.randn(1, 14, 14, 64, device=DEVICE)
    expected = run_layer(layer, x, HALF)
    for stance in ("default", "fail_on_recompile"):
        instance = copy.deepcopy(layer)
        with use_fused_kernels(instance), torch.compiler.set_stance(stance):
            forward = torch.compile(instance, backend="aot_eager", fullgraph=True, dynamic=False)
            assert_results_match(run_layer(instance, x, HALF, forward), expected, HALF)


@pytest.mark.gpu
def test_fused_layer_replays_in_a_cuda_graph_on_new_inputs(layer):
    x = torch.randn(3, 14, 14, 64, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with use_fused_kernels(layer):
        with torch.cuda.stream(stream):
            run_layer(layer, x, HALF)
        with torch.cuda.graph(graph, stream=stream):
            actual = run_layer(layer, x, HALF)
    x.normal_()
    graph.replay()
    assert_results_match(actual, run_layer(layer, x, HALF), HALF)


@pytest.mark.parametrize("markers", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_kernels_pass_in_the_interpreter(markers):
    selection = ["-k", "test_fused", "-m", f"{markers} and not gpu"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, *selection],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
    assert " skipped" not in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("capability", "max_shared_kib"), [("80", 99), ("90", 227)])
def test_kernels_compile_without_a_device(capability, max_shared_kib, dtype):
    """sm_86 and sm_89 run the code of sm_80 with less shared memory, so their limit applies."""
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run(
        [sys.executable, script, capability, dtype], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    shared_bytes = [int(line.split()[1]) for line in result.stdout.splitlines()]
    assert len(shared_bytes) == 15
    assert max(shared_bytes) <= max_shared_kib * 1024

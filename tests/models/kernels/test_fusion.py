"""Selection of the fused layers, and those of them that need no Triton."""

import subprocess
import sys

import pytest
import timm
import torch
from timm.models.swin_transformer import SwinTransformerBlock
from torch import nn

from stagesweep.models.dermvit.attention import PyramidAttention
from stagesweep.models.dermvit.blocks import FeatureGate
from stagesweep.models.kernels import has_fused_kernels, use_fused_kernels


class CustomBlock(SwinTransformerBlock):
    pass


def build_block(block_class=SwinTransformerBlock, **options):
    return block_class(64, (24, 24), **{"num_heads": 2} | options)


def assert_fused_layer_matches(layer, x):
    def run_layer():
        output = layer(x)
        return output, torch.autograd.grad(output, [x, *layer.parameters()], x.detach())

    expected = run_layer()
    assert has_fused_kernels(layer)
    with use_fused_kernels(layer):
        torch.testing.assert_close(run_layer(), expected, rtol=1e-4, atol=1e-4)


def test_use_fused_kernels_keeps_the_checkpoint_keys_and_restores_the_classes_after_an_error():
    model = nn.Sequential(build_block(), FeatureGate(8, 5))
    expected_keys = list(model.state_dict())
    with pytest.raises(RuntimeError, match="capture"), use_fused_kernels(model):
        assert all(type(layer).__name__.startswith("Fused") for layer in model)
        assert list(model.state_dict()) == expected_keys
        raise RuntimeError("capture failed")
    assert [type(layer) for layer in model] == [SwinTransformerBlock, FeatureGate]


@pytest.mark.parametrize(
    "options",
    [
        {"window_size": 12},
        {"num_heads": 8},
        {"attn_drop": 0.1},
        {"proj_drop": 0.1},
        {"block_class": CustomBlock},
    ],
)
def test_has_fused_kernels_rejects_an_unsupported_swin_block(options):
    assert not has_fused_kernels(build_block(**options))


@pytest.mark.parametrize("name", ["attn", "attn.qkv", "attn.softmax", "attn.attn_drop"])
def test_has_fused_kernels_rejects_a_swin_block_with_a_hook_in_its_attention(name):
    block = build_block()
    with block.get_submodule(name).register_forward_hook(lambda *_: None):
        assert not has_fused_kernels(block)
    assert has_fused_kernels(block)


def test_has_fused_kernels_rejects_an_aligned_gate_and_other_layers():
    assert not has_fused_kernels(nn.Sequential(FeatureGate(8, 16), nn.Conv2d(3, 8, 3)))


def test_fused_feature_gate_matches_the_layer():
    torch.manual_seed(0)
    assert_fused_layer_matches(FeatureGate(16, 85), torch.randn(2, 5, 6, 16, requires_grad=True))


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("shape", [(2, 28, 19, 16), (2, 7, 7, 264), (1, 1, 1, 16)])
def test_fused_pyramid_attention_matches_the_layer(shape, is_training):
    torch.manual_seed(0)
    layer = PyramidAttention(shape[3]).train(is_training)
    assert_fused_layer_matches(layer, torch.randn(shape, requires_grad=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "operator_count"), [("swin_tiny_patch4_window7_224", 12), ("dermvit", 10)]
)
def test_fused_model_compiles_without_a_graph_break(name, operator_count):
    model = timm.create_model(name)
    operators = []

    def record_operators(graph_module, _inputs):
        operators.extend(str(node.target) for node in graph_module.graph.nodes)
        return lambda *_: [torch.zeros(())]  # the kernels cannot run on a CPU

    with use_fused_kernels(model):
        torch.compile(model, backend=record_operators, fullgraph=True)(torch.zeros(2, 3, 224, 224))
    assert sum("stagesweep" in operator for operator in operators) == operator_count


@pytest.mark.slow
def test_fused_layers_do_not_import_their_triton_kernels_before_a_call():
    script = (
        "import sys, stagesweep.models\n"
        "assert not [name for name in sys.modules if '.kernels.triton_' in name]"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

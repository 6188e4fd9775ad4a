import pytest
import timm
import torch
from timm.models import group_parameters
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from stagesweep.models import DermViT


@pytest.mark.parametrize(
    ("name", "parameter_count", "gigamacs"),
    [
        ("dermvit_dha", 27_661_927, 4.59),
        ("dermvit_dha_dcp", 32_372_167, 5.59),
        ("dermvit_dha_dfg", 11_530_231, 2.18),
        ("dermvit", 16_831_063, 3.22),
    ],
)
def test_dermvit_variants_have_the_sizes_of_table_3(name, parameter_count, gigamacs):
    model = timm.create_model(name, num_classes=7).eval()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        assert model(torch.zeros(1, 3, 224, 224)).shape == (1, 7)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameter_count
    assert counter.get_total_flops() / 2e9 == pytest.approx(gigamacs, abs=0.005)


@torch.no_grad()
def test_dermvit_stage_gives_the_same_output_in_training_and_evaluation():
    torch.manual_seed(0)
    stage = DermViT(drop_path_rate=0).stages[0]
    x = torch.randn(1, 21, 21, 96)
    torch.testing.assert_close(stage.train()(x), stage.eval()(x))


def test_dermvit_group_matcher_orders_the_layers_by_depth():
    with torch.device("meta"):
        model = DermViT(num_classes=0)
    layers = group_parameters(model, model.group_matcher(), reverse=True)
    prefixes = ["reductions.0.", "stages.0.1.", "reductions.1.", "stages.1.1.", "stages.3.2."]
    indices = [
        {layer for name, layer in layers.items() if name.startswith(prefix)} for prefix in prefixes
    ]
    assert indices == [{0}, {2}, {4}, {5}, {16}]
    assert layers["norm.weight"] == layers["represent.0.weight"] == 16

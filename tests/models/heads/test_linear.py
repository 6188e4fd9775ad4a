import torch

from stagesweep.models import FeatureInfo, LinearHead


def test_linear_head_pools_the_last_map_in_fp32_under_autocast():
    head = LinearHead([FeatureInfo(4, 4), FeatureInfo(6, 8)], 5, dropout=0.5).eval()
    last_map = torch.randn(2, 6, 3, 3).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        logits = head([torch.zeros(2, 4, 6, 6), last_map], 24)
    assert torch.equal(logits, head.linear(last_map.float().mean((2, 3))))

"""`plan` rejects, before training, a spec that is certain to fail."""

import pytest
import timm
import torch
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep

from stagesweep.data import InputError
from stagesweep.sweeps import plan

ALIASED_MODULE = """
from torch import nn

class Aliased(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 8, 8)
        self.layers = nn.Sequential(self.stem, nn.Conv2d(8, 8, 3, padding=1))

    def forward(self, images):
        return self.layers(images)

def build(pretrained):
    return Aliased()
"""


LARGE_GRID = {"sampler": "grid", "space": {"train.lr": {"low": 1, "high": 3000, "step": 1}}}


@pytest.fixture
def rare_class_spec(own_lesions):
    """Carcinoma, the only positive class, is in the training split alone."""
    header, *rows = (own_lesions / "labels.csv").read_text().split()
    splits = ("train", "validation", "test")
    rows = [f"{row},{splits[0 if 'carcinoma' in row else int(row[-5:]) % 3]}" for row in rows]
    (own_lesions / "labels.csv").write_text("\n".join([f"{header},split", *rows]))
    spec = make_spec(own_lesions)
    spec["data"]["positive"] = ["carcinoma"]
    return spec


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("compare.metrics=multiclass.recall.carcinoma", "test set has no image of the class"),
        ("compare.metrics=binary.sensitivity", "test set has no image of the class positive"),
        ("compare.metrics=binary.macro_auc", "test set has only the class negative"),
        ("stages.binary.select=macro_auc", "validation set has only the class negative"),
        (
            "search={space: {train.lr: [1, 2]}, objective: multiclass.recall.carcinoma}",
            "search.objective: .* validation set has no image of the class carcinoma",
        ),
    ],
)
def test_plan_rejects_a_metric_that_is_undefined(rare_class_spec, change, message):
    with pytest.raises(InputError, match=message):
        plan(rare_class_spec, changes=[change])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"search": LARGE_GRID, "search.space.train.epochs": list(range(1, 3001))},
            "9,000,000 points",
        ),
        ({"search": LARGE_GRID, "search.trials": 5}, "3,000 points"),
        (
            {"arms": {"a": "joint"}, "search.space.joint.loss_weights.multiclass": [0, 1]},
            "would not train multiclass",
        ),
        ({"compare.margin": 1}, "write 0.01"),
        (
            {
                "compare": {
                    "metrics": ["binary.accuracy", "multiclass.centroid_min_distance"],
                    "margin": 0.1,
                }
            },
            "One margin cannot serve",
        ),
        (
            {
                "compare.metrics": "multiclass.centroid_min_distance",
                "arms.cls-first.model": "resnet10t",
            },
            "cannot compare resnet10t with test_resnet",
        ),
        ({"model.backbone": "pit_ti_224", "data.image_size": 64}, "'pit_ti_224' gives no map"),
        ({"train.batch_size": 1}, "one image at a time through 'test_resnet'"),
        ({"train.batch_size": 3, "train.micro_batch": 2}, "one image at a time"),
        ({"search.space.train.batch_size": [1, 8]}, "one image at a time"),
        ({"model": {"backbone": "dermvit", "pretrained": True}}, "has no pretrained weights"),
        ({"model.decoder": "U-Net"}, "decoder must be one of sst.*Did you mean unet"),
    ],
)
def test_plan_rejects_an_infeasible_search_comparison_or_model(lesions, changes, message):
    with pytest.raises(InputError, match=message):
        plan(make_spec(lesions), changes=changes)


@pytest.mark.parametrize(
    ("backbone", "is_key_kept", "message"),
    [
        ("resnet18", lambda key: "conv" in key or "downsample.0" in key, "lacks 80 weights"),
        ("resnet18", lambda key: "running" not in key, "lacks 40 weights"),
        ("resnet34", lambda key: True, "from another architecture"),
    ],
)
def test_plan_rejects_a_weights_file_with_other_keys(
    lesions, tmp_path, backbone, is_key_kept, message
):
    weights = timm.create_model(backbone).state_dict()
    torch.save(
        {key: value for key, value in weights.items() if is_key_kept(key)}, tmp_path / "w.pt"
    )
    model = {"backbone": "resnet18", "weights": str(tmp_path / "w.pt")}
    with pytest.raises(InputError, match=message):
        plan(make_spec(lesions, model=model))


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ({"backbone": "crossvit_tiny_240", "pretrained": False}, "joint"),
        ({"backbone": "coat_tiny", "pretrained": False}, "joint"),
        ({"backbone": "pit_ti_224", "pretrained": False}, "multiclass"),
        ({"backbone": "nets.py:build"}, "joint"),
    ],
    ids=lambda value: value["backbone"] if isinstance(value, dict) else value,
)
def test_run_trains_backbones_with_unusual_outputs_or_aliased_layers(
    lesions, tmp_path, monkeypatch, model, task
):
    (tmp_path / "nets.py").write_text(ALIASED_MODULE)
    monkeypatch.chdir(tmp_path)
    spec = make_spec(lesions, model=model, arms={"a": [task]})
    outcome = finish_sweep(spec, tmp_path / "out", ["data.image_size=64", "data.limit=20"])
    assert "multiclass.accuracy" in outcome.results.get_scores("test")

"""Broken plug-ins are refused before training."""

import subprocess
import sys

import pytest
from helpers import shapes
from helpers.specs import make_spec

from stagesweep.data.common.errors import InputError
from stagesweep.sweeps import plan

HEADER = "import torch\nfrom torch import nn\nfrom stagesweep.trainables import *\n"
WIDE_HEAD = """
class Wide(Head):
    def forward(self, features, image_size): return features[-1].mean((2, 3))
"""
REGRESSION = "class part(RegressionTask):\n    column = 'area'\n"
DECODER = "class part(nn.Module):\n    def __init__(self, info, count): super().__init__()\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shapes.generate_numeric_column(tmp_path_factory.mktemp("data") / "shapes")


def plan_part(data, directory, kind, source, name="part", task="multiclass", **data_settings):
    (directory / "parts.py").write_text(HEADER + source)
    reference = f"{directory}/parts.py:{name}"
    sections = {
        "loss": {"train": {"loss": {task: reference}}},
        "metric": {"metrics": {task: [reference]}},
        "task": {"stages": {task: {"task": reference}}},
        "decoder": {
            "model": {"backbone": "test_resnet", "pretrained": False, "decoder": reference}
        },
    }[kind]
    spec = make_spec(data, arms={"a": [task]}, **sections)
    return plan(spec | {"data": {"path": str(data), "image_size": 32, **data_settings}})


BROKEN_PARTS = [
    ("loss", "multiclass", "part = nn.functional.cross_entropy", r"shape \[2\], not \[\]"),
    ("loss", "multiclass", "part = lambda x, y: x.sum(0)", r"shape \[3\], not \[2\]"),
    ("loss", "multiclass", "part = lambda x, y: x.argmax(1) != y", "no gradient"),
    ("loss", "multiclass", "part = nn.CrossEntropyLoss", "is not a function"),
    ("loss", "multiclass", "def part(x): pass", "failed on logits .* TypeError"),
    ("loss", "segmentation", "part = lambda x, y: x * y", r"not \[2, 32, 32\]"),
    ("metric", "multiclass", "part = 3", "is not a function"),
    ("metric", "multiclass", "part = lambda y, x: y == x", "one number.* array of shape"),
    ("metric", "multiclass", "def part(y, x): pass", "one number, and returned None"),
    ("metric", "segmentation", "part = lambda y, x: y.nonzero()[0].max()", r"\(line 4\)"),
    ("metric", "segmentation", "part = define_metric(needs_probabilities=True)(max)", "a mask"),
    ("decoder", "segmentation", "part = len", "subclass of torch.nn.Module"),
    ("decoder", "segmentation", DECODER + "    def forward(self, x): return x[0]", "channel_count"),
    ("task", "size", "class part: pass", "is not a task"),
    ("task", "size", "class part(RegressionTask): pass", "no attribute 'column'"),
    ("task", "size", REGRESSION + "    primary_metric = 'mea'", "Did you mean 'mae'"),
    ("task", "size", REGRESSION + "    default_losses = 'mse'", "Write a tuple"),
    ("task", "size", REGRESSION + "    parse_columns = len", "overrides parse_columns"),
    ("task", "size", REGRESSION + "    build_regressor = lambda *_: nn.ReLU()", "return a Head"),
    (
        "task",
        "size",
        WIDE_HEAD + REGRESSION + "    build_regressor = lambda *_: Wide()",
        r"logits of 2 images must be a tensor of shape \[2\]",
    ),
    ("task", "edge", "class part(SegmentationTask): build_head = len", "Override get_head_name"),
    ("task", "image", REGRESSION, "Rename the stage"),
]


@pytest.mark.parametrize(("kind", "task", "source", "message"), BROKEN_PARTS)
def test_plan_refuses_a_broken_plugin(data, tmp_path, kind, task, source, message):
    with pytest.raises(InputError, match=rf"parts\.py:part.*{message}"):
        plan_part(data, tmp_path, kind, source, task=task)


@pytest.mark.parametrize("name", ["accuracy", "recall", "loss"])
def test_plan_refuses_a_metric_with_a_built_in_name(data, tmp_path, name):
    with pytest.raises(InputError, match=f"'{name}'.* Rename the function"):
        plan_part(data, tmp_path, "metric", f"{name} = max", name)


@pytest.mark.parametrize(
    ("generate", "mask_classes", "dtype"),
    [
        (shapes.generate_exclusive_classes, shapes.EXCLUSIVE_CLASSES, "int64"),
        (shapes.generate_nested_regions, shapes.NESTED_CLASSES, "bool"),
    ],
)
def test_plan_accepts_a_loss_of_several_mask_classes(tmp_path, generate, mask_classes, dtype):
    source = f"""def part(logits, masks):
        assert masks.dtype == torch.{dtype}
        targets = masks.float() if masks.dtype == torch.bool else masks
        return nn.functional.cross_entropy(logits, targets, reduction="none").mean((1, 2))"""
    data = generate(tmp_path / "data")
    result = plan_part(
        data, tmp_path, "loss", source, task="segmentation", mask_classes=mask_classes
    )
    assert len(result.pending_stages) == 1


def test_trainables_exports_the_task_bases_without_torch():
    code = "from stagesweep.trainables import RegressionTask, SegmentationTask, define_metric"
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert 'torch' not in sys.modules"], check=True
    )

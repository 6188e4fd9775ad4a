import pytest
from helpers.specs import make_plan, make_spec

from stagesweep.data import InputError
from stagesweep.sweeps import load_spec


def test_resolve_arm_overrides_train_by_stage_and_spec_by_arm(lesions):
    arm = {"order": ["binary", "multiclass"], "train": {"lr": 2, "epochs": 7}, "model": "resnet50"}
    stages = {"multiclass": {"lr": 3, "loss_weights": {"binary": 4}}}
    arm["stages"] = {"multiclass": {"loss_weights": {"multiclass": 5}}}
    binary, multiclass = make_plan(lesions, arms={"a": arm}, stages=stages).arms["a"]
    assert (binary.train.lr, binary.train.batch_size) == (2, 16)
    assert (multiclass.train.lr, multiclass.train.epochs) == (3, 7)
    loss_weights = multiclass.train.loss_weights
    assert (loss_weights.binary, loss_weights.multiclass) == (4, 5)
    assert (binary.model.backbone, binary.model.pretrained) == ("resnet50", False)


@pytest.mark.parametrize(("text", "expected"), [("auto", "auto"), ("4", 4), ("'4'", 4), ("2.0", 2)])
def test_load_spec_accepts_auto_or_an_integer_for_trials_per_gpu(lesions, text, expected):
    spec = load_spec(make_spec(lesions), [f"resources.trials_per_gpu={text}"])
    assert spec.resources.trials_per_gpu == expected


@pytest.mark.parametrize("value", ["Auto", "two", 0, 65, 1.5, None])
def test_load_spec_names_the_valid_values_of_trials_per_gpu(lesions, value):
    message = f"trials_per_gpu: must be 'auto' or an integer from 1 to 64, but is {value!r}"
    with pytest.raises(InputError, match=message):
        load_spec(make_spec(lesions, resources={"trials_per_gpu": value}))

import gc

import pytest
import torch
from helpers.fast_path import assert_same_training, make_plans, train_arm
from helpers.specs import make_plan
from helpers.training import create_trainer

from stagesweep.trainables.training import step_path
from stagesweep.trainables.training.step_path import StepPath, select_step_path


@pytest.mark.parametrize(
    ("setting", "epoch_count", "gpu_path", "cpu_path"),
    [
        ("null", 2999, StepPath.EAGER, StepPath.EAGER),
        ("null", 3000, StepPath.COMPILED_BACKBONE, StepPath.EAGER),
        ("false", 3000, StepPath.EAGER, StepPath.EAGER),
        ("graph", 3000, StepPath.GRAPH, StepPath.EAGER),
        ("true", 1, StepPath.COMPILED_GRAPH, StepPath.COMPILED_BACKBONE),
    ],
)
def test_select_step_path_follows_the_setting_and_the_device(
    lesions, monkeypatch, setting, epoch_count, gpu_path, cpu_path
):
    changes = ["train.batch_size=999", f"train.epochs={epoch_count}", f"train.compile={setting}"]
    plan = make_plan(lesions, changes=changes)
    stage = plan.get_stages("seg-first", 0)[0]
    for has_gpu, expected_path in ((True, gpu_path), (False, cpu_path)):
        monkeypatch.setattr(torch.cuda, "is_available", lambda value=has_gpu: value)
        assert select_step_path(stage, plan.splits) is expected_path


@pytest.mark.gpu
@pytest.mark.parametrize(
    "change",
    [
        "micro_batch=null",
        "micro_batch=4",
        "freeze={epochs: 2}",
        "freeze={levels: 2}",
        "ema_decay=0.9",
    ],
)
def test_compiled_backbone_matches_eager_losses_and_frees_cuda_graphs(
    lesions, tmp_path, monkeypatch, change
):
    monkeypatch.setattr(step_path, "_MIN_STEPS_TO_COMPILE", 1)
    changes = [f"train.{change}", "model.dropout=0"]
    eager_plan, compiled_plan = make_plans(lesions, tmp_path, changes, compile_setting="null")
    expected = train_arm(eager_plan)
    interrupted = create_trainer(compiled_plan)
    interrupted.run_epoch()
    interrupted.save_state()
    interrupted.close()

    actual = train_arm(compiled_plan)

    assert actual[0].step_description == "compiled backbone"
    assert_same_training(expected, actual, "cuda", tolerance=0.005)
    gc.collect()
    torch.cuda.empty_cache()
    assert {segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()} <= {(0, 0)}

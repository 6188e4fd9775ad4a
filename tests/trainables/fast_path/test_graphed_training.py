"""The step as a graph trains what the eager step trains, in a new engine and in a reused one."""

from unittest import mock

import pytest
import torch
from helpers.fast_path import (
    assert_same_training,
    list_losses,
    list_warnings,
    make_plans,
    train_arm,
)
from helpers.shapes import generate_exclusive_classes, generate_findings, generate_numeric_column
from helpers.training import create_trainer, finish_training, load_best_weights
from safetensors.torch import load_file

from stagesweep.data import generate_lesions
from stagesweep.trainables.fast_path import cuda_graph
from stagesweep.trainables.fast_path.engine_cache import release_device_memory

SETTINGS = {
    "dropout": ["model.dropout=0.3", "model.options={drop_path_rate: 0.3}"],
    "micro-batches": ["train.micro_batch=6", "train.class_weights=inverse"],
    "unfreezing": ["train.freeze={epochs: 2}", "train.ema_decay=0.9"],
    "frozen-levels": ["train.freeze={levels: 2}", "train.sampler=balanced"],
    "sgd": ["train.optimizer=sgd", "train.lr=0.01", "train.freeze={epochs: 1}"],
    "fine-tuning": [
        "train.optimizer=adamw",
        "train.weight_decay=0.1",
        "train.warmup_epochs=1.5",
        "train.gradient_clip=0.1",
        "train.layer_decay=0.7",
        "train.ema_decay=0.99",
    ],
    "cached-biases": ["model.backbone=efficientvit_m0", "data.image_size=64", "train.epochs=2"],
}
AREA_TASK_SOURCE = """
from stagesweep.trainables import RegressionTask


class Area(RegressionTask):
    column = "area"
"""


def count_captures():
    return mock.patch.object(cuda_graph, "capture_graph", wraps=cuda_graph.capture_graph)


@pytest.mark.parametrize("name", SETTINGS)
def test_graph_resumes_to_the_eager_losses(lesions, tmp_path, graphs, caplog, name):
    changes = ["train.batch_size=8", *SETTINGS[name]]
    eager_plan, fast_plan = make_plans(lesions, tmp_path, changes)
    interrupted = create_trainer(fast_plan)
    interrupted.run_epoch()
    interrupted.save_state()
    interrupted.close()

    [resumed] = train_arm(fast_plan)

    assert (resumed.step_description, list_warnings(caplog)) == ("CUDA graph, resident data", [])
    assert_same_training(train_arm(eager_plan), [resumed], graphs)


@pytest.mark.parametrize(
    ("augment", "data", "tolerance"),
    [("sst", "resident", 0.003), ("[HorizontalFlip, GaussNoise]", "streamed", 0)],
)
def test_graph_follows_the_augmentation(lesions, tmp_path, graphs, augment, data, tolerance):
    plans = make_plans(lesions, tmp_path, [f"train.augment={augment}"], ["joint"])
    expected, actual = map(train_arm, plans)
    assert actual[0].step_description == f"CUDA graph, {data} data"
    assert_same_training(expected, actual, graphs, tolerance)


@pytest.mark.parametrize(
    ("generate_data", "task", "changes"),
    [
        (generate_exclusive_classes, "segmentation", ["model.decoder=unet"]),
        (generate_findings, "multilabel", []),
        (generate_numeric_column, "area", []),
    ],
)
def test_graph_trains_each_type_of_target(tmp_path, graphs, caplog, generate_data, task, changes):
    changes = [*changes, "train.batch_size=8", "train.epochs=2"]
    if task == "area":
        (tmp_path / "area.py").write_text(AREA_TASK_SOURCE)
        task = f"{tmp_path}/area.py:Area"
    data = generate_data(tmp_path / "data")
    changes += ["data.positive=null"]
    plans = make_plans(data, tmp_path, changes, ["own"], stages={"own": {"task": task}})
    expected, actual = map(train_arm, plans)
    assert (actual[0].step_description, list_warnings(caplog)) == ("CUDA graph, resident data", [])
    assert_same_training(expected, actual, graphs)


def test_graph_replays_a_task_from_other_data(lesions, tmp_path, graphs, caplog):
    other_lesions = generate_lesions(tmp_path / "other", lesion_count=30, seed=1)
    stages = {
        "earlier": {"task": "segmentation", "data": {"path": str(other_lesions)}},
        "multiclass": {"replay": {"earlier": 0.5}},
    }
    plans = make_plans(lesions, tmp_path, ["train.epochs=2"], list(stages), stages=stages)
    expected, actual = map(train_arm, plans)
    assert (actual[1].step_description, list_warnings(caplog)) == ("CUDA graph, resident data", [])
    assert_same_training(expected, actual, graphs)


def test_graph_serves_other_seeds_folds_rates_and_weights(lesions, tmp_path, graphs):
    searched = {"lr": 3e-4, "loss_weights": {"binary": 3}, "class_weights": "inverse"}
    arms = {"first": ["multiclass"], "second": {"order": ["multiclass"], "train": searched}}
    changes = ["seeds=3", "data.split.folds=3", "train.ema_decay=0.9", "train.batch_size=8"]
    changes += ["model.dropout=0.3", "train.freeze={epochs: 1}"]
    eager_plan, fast_plan = make_plans(lesions, tmp_path, changes, arms=arms)
    [first] = train_arm(fast_plan, "first")
    first_weights = load_best_weights(fast_plan, first.stage)

    with count_captures() as capture_mock:
        [second] = train_arm(fast_plan, "second", seed=1)

    assert (second.model is first.model, capture_mock.call_count) == (True, 0)
    assert_same_training(train_arm(eager_plan, "second", seed=1), [second], graphs)
    second_weights = load_best_weights(fast_plan, second.stage)
    assert not all(torch.equal(first_weights[name], each) for name, each in second_weights.items())


@pytest.mark.parametrize(
    "change", [{"weight_decay": 10}, {"label_smoothing": 0.3}, {"gradient_clip": 1e-9}]
)
def test_graph_is_not_reused_for_other_constants(lesions, tmp_path, graphs, change):
    arms = {"first": ["multiclass"], "second": {"order": ["multiclass"], "train": change}}
    eager_plan, fast_plan = make_plans(lesions, tmp_path, ["train.epochs=2"], arms=arms)
    train_arm(fast_plan, "first")
    assert_same_training(train_arm(eager_plan, "second"), train_arm(fast_plan, "second"), graphs)


@pytest.mark.parametrize("is_scarce", [False, True])
def test_graph_of_another_shape_evicts_idle_models_only_if_memory_is_scarce(
    lesions, tmp_path, graphs, monkeypatch, is_scarce
):
    monkeypatch.setattr(cuda_graph, "is_memory_scarce", lambda: is_scarce)
    _, plan = make_plans(lesions, tmp_path, ["train.epochs=1", "seeds=2"], ["binary", "multiclass"])
    first, second = train_arm(plan)[0], train_arm(plan, seed=1)[0]
    assert (second.model is not first.model) == is_scarce


def test_graph_saves_the_best_epoch_and_not_the_last(lesions, tmp_path, graphs):
    changes = ["train.epochs=50", "train.patience=1", "train.lr=3e-3", "train.snapshots=50"]
    _, plan = make_plans(lesions, tmp_path, changes)
    trainer = finish_training(create_trainer(plan))
    files = plan.store.get_stage_files(trainer.stage.directory_name)
    best_weights = load_best_weights(plan, trainer.stage)
    matches = [
        all(torch.equal(best_weights[name], each) for name, each in load_file(path).items())
        for path in map(files.get_snapshot_path, range(1, len(trainer.history) + 1))
    ]
    assert matches == [*[False] * (len(matches) - 2), True, False]
    assert files.read_result().step == "CUDA graph, resident data"


@pytest.mark.gpu
def test_graph_scales_fp16_losses(lesions, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_: False)
    changes = ["train.precision=auto", "train.gradient_clip=1", "train.batch_size=8"]
    expected, actual = map(train_arm, make_plans(lesions, tmp_path, changes))
    assert (actual[0].step_description, list_warnings(caplog)) == ("CUDA graph, resident data", [])
    assert_same_training(expected, actual, "cuda", tolerance=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("changes", "description"),
    [
        (["train.freeze={epochs: 1}", "train.ema_decay=0.9", "train.micro_batch=4"], ""),
        (
            [
                "model.backbone=swin_tiny_patch4_window7_224",
                "model.options={depths: [2, 2], num_heads: [3, 6], drop_path_rate: 0.5}",
                "data.image_size=112",
            ],
            " with fused attention",
        ),
    ],
)
def test_compiled_graph_draws_the_eager_masks_and_compiles_once(
    lesions, tmp_path, caplog, changes, description
):
    changes = [*changes, "model.dropout=0.3", "train.augment=sst", "train.batch_size=8", "seeds=2"]
    arms = {
        "only": ["multiclass"],
        "decayed": {"order": ["multiclass"], "train": {"weight_decay": 1}},
    }
    eager_plan, fast_plan = make_plans(
        lesions, tmp_path, changes, compile_setting="true", arms=arms
    )
    actual = train_arm(fast_plan)
    with torch.compiler.set_stance("fail_on_recompile"):
        [other] = train_arm(fast_plan, "decayed", seed=1)

    assert list_warnings(caplog) == []
    assert other.step_description == f"compiled CUDA graph{description}, resident data"
    assert_same_training(train_arm(eager_plan), actual, "cuda", tolerance=0.01)
    assert list_losses([other]) != pytest.approx(list_losses(actual), rel=0.01)


@pytest.mark.gpu
def test_graphs_keep_gpu_memory_flat_and_release_it(lesions, tmp_path):
    _, plan = make_plans(lesions, tmp_path, ["seeds=4"], ["segmentation", "multiclass"])
    allocated_bytes = []
    for seed in plan.seeds:
        train_arm(plan, seed=seed)
        allocated_bytes.append(torch.cuda.memory_allocated())
    assert max(allocated_bytes) <= 1.01 * allocated_bytes[0]
    release_device_memory()
    assert {segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()} <= {(0, 0)}

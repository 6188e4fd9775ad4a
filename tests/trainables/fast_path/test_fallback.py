"""A step that no graph can hold, or whose graph is wrong, trains as the eager step does."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from helpers.fast_path import assert_same_training, list_warnings, make_plans, train_arm

from stagesweep.data.common.atomic_io import read_json
from stagesweep.trainables.fast_path import resident_images, static_graph, variants
from stagesweep.trainables.job_runner import JobRunner
from stagesweep.trainables.jobs import is_final
from stagesweep.trainables.training.engine import TrainingEngine

MODEL_SOURCE = """
import itertools, random
import torch
from torch import nn

counter = itertools.count()


class Net(nn.Conv2d):
    call_count = 0

    def forward(self, images):
        features = super().forward(images)
        {statement}
        return features


def build(**_):
    net = Net(3, 8, 8, 8)
    net.register_buffer("mean", torch.zeros(()))
    return net
"""


def make_module_plans(lesions, directory, statement):
    path = directory / "net.py"
    path.write_text(MODEL_SOURCE.format(statement=statement))
    model = {"backbone": "build", "module": str(path), "pretrained": False}
    return make_plans(lesions, directory, ["train.epochs=2", "train.batch_size=8"], model=model)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("features = features / max(features.abs().max().item(), 1e6)", "synchronizing"),
        ("features = features * (1 + (random.random() < 0))", "Python's random generator"),
        ("self.call_count += 1", "Python attribute backbone.model.call_count"),
        (
            "self.mean = self.mean * 0.5 + features.detach().mean()",
            "new tensor to backbone.model.mean",
        ),
        ("features = features + next(counter) * 1e-30", "Python arguments differ"),
    ],
)
def test_trainer_runs_host_dependent_code_eagerly(
    lesions, tmp_path, graphs, caplog, statement, cause
):
    expected, actual = map(train_arm, make_module_plans(lesions, tmp_path, statement))
    assert actual[0].step_description == "eager"
    assert [cause in message for message in list_warnings(caplog)] == [True, True]  # and validation
    assert_same_training(expected, actual, graphs)


def test_trainer_captures_a_users_model_anew_for_each_stage(lesions, tmp_path, graphs):
    _, plan = make_module_plans(lesions, tmp_path, "features = features.relu()")
    [first], [second] = train_arm(plan), train_arm(plan, seed=1)
    assert second.step_description == "CUDA graph, resident data"
    assert second.model is not first.model


@pytest.mark.gpu
def test_trainer_recovers_from_an_invalidated_capture(lesions, tmp_path, caplog):
    train_arm(make_plans(lesions, tmp_path / "earlier", order=["binary"])[1])  # its graphs stay
    statement = (
        "features = nn.functional.dropout(features, 0.1, self.training); "
        "features.is_cuda and torch.cuda.is_current_stream_capturing() and torch.cuda.synchronize()"
    )
    expected, actual = map(train_arm, make_module_plans(lesions, tmp_path, statement))
    assert actual[0].step_description == "eager"
    assert "It runs eagerly" in caplog.text
    assert_same_training(expected, actual, "cuda")
    [later] = train_arm(make_plans(lesions, tmp_path / "later")[1])
    assert later.step_description == "CUDA graph, resident data"


def test_trainer_rejects_a_graph_with_wrong_pixels(lesions, tmp_path, graphs, caplog, monkeypatch):
    sample_words = resident_images.sample_words
    monkeypatch.setattr(resident_images, "sample_words", lambda *args: sample_words(*args).flip(1))
    expected, actual = map(train_arm, make_plans(lesions, tmp_path, order=["joint"]))
    assert actual[0].step_description == "eager"
    assert "differ from the loader's" in caplog.text
    assert_same_training(expected, actual, graphs)


def test_trainer_drops_a_fused_kernel_with_one_wrong_gradient(
    lesions, tmp_path, graphs, caplog, monkeypatch
):
    @contextmanager
    def halve_one_gradient(model):
        weight = model.backbone.model.conv1[0].weight
        with weight.register_hook(lambda gradient: gradient / 2):
            yield

    monkeypatch.setattr(variants, "has_fused_kernels", lambda _: True)
    monkeypatch.setattr(variants, "use_fused_kernels", halve_one_gradient)
    expected, actual = map(train_arm, make_plans(lesions, tmp_path))
    [message] = list_warnings(caplog)
    assert "fused attention: its gradient of backbone.model.conv1.0.weight" in message
    assert actual[0].step_description == "CUDA graph, resident data"
    assert_same_training(expected, actual, graphs)


def test_trainer_checks_with_recomputation_if_the_eager_step_does_not_fit(
    lesions, tmp_path, graphs, monkeypatch
):
    eager_plan, fast_plan = make_plans(lesions, tmp_path)
    expected = train_arm(eager_plan)
    train_batches = TrainingEngine.train_batches

    def train_with_limited_memory(engine, batches, *compile_function):
        if not compile_function and not engine.model.backbone.model.grad_checkpointing:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return train_batches(engine, batches, *compile_function)

    monkeypatch.setattr(TrainingEngine, "train_batches", train_with_limited_memory)
    actual = train_arm(fast_plan)
    assert actual[0].step_description == "CUDA graph, resident data"
    assert_same_training(expected, actual, graphs)


def test_job_runner_resumes_eagerly_when_a_graph_runs_out_of_memory(
    lesions, tmp_path, graphs, caplog, monkeypatch
):
    eager_plan, plan = make_plans(lesions, tmp_path)
    [job] = plan.list_training_jobs("only", 0)
    runner = JobRunner(plan.store, plan.splits, 1)
    runner.start_job(job)
    results = [runner.run_step()]

    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(static_graph.StaticGraph, "replay", raise_out_of_memory)
    while not is_final(results[-1]):
        results.append(runner.run_step())

    assert [result.epoch for result in results] == [1, 2, 3]
    assert "ran out of GPU memory" in caplog.text
    files = plan.store.get_stage_files(job.stage.directory_name)
    assert files.read_result().step == "eager"
    finished = SimpleNamespace(history=read_json(files.history_path))
    assert_same_training(train_arm(eager_plan), [finished], graphs)

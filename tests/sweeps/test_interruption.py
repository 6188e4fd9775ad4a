"""Signals to the processes of a running sweep."""

import contextlib
import json
import signal
from pathlib import Path

import psutil
import pytest
from helpers.commands import run_command, start_command
from helpers.processes import select_alive, wait_until
from helpers.ray_cluster import find_tuner_process
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.sweeps import status
from stagesweep.trainables.store.tensors import load_tensors

ARMS = {"a": ["multiclass", "binary", "segmentation"], "b": ["joint"]}
BLOCKING_MODEL = """
import pathlib, time, torch

class BlockingConv(torch.nn.Conv2d):
    def forward(self, images):
        if self.training:
            pathlib.Path(__file__).with_name("training").touch()
            time.sleep(1000)
        return super().forward(images)

def build():
    return BlockingConv(3, 8, 16, 16)
"""


def read_histories(out):
    return {path.parent: json.loads(path.read_text()) for path in out.glob("stages/*/history.json")}


class RunningSweep:
    """A snapshot of a sweep whose running stages have each finished three epochs."""

    def __init__(self, driver, out):
        wait_until(lambda: min(map(len, read_histories(out).values()), default=0) > 2)
        self.driver = driver
        self.tuner = find_tuner_process(driver)
        self.scratch_directory = Path(self.tuner.cmdline()[-1])
        self.token = self.tuner.environ()["RAY_AUTH_TOKEN"]
        self.processes = psutil.Process(driver.pid).children(recursive=True)
        [self.log_path] = out.glob("logs/*")
        self.histories = read_histories(out)
        assert len(self.processes) > 2
        assert self.scratch_directory.is_dir()

    def assert_cleaned_up(self):
        assert not select_alive(self.processes)
        assert not self.scratch_directory.exists()
        assert self.token not in self.log_path.read_text()

    def assert_epochs_saved(self):
        for directory, history in self.histories.items():
            _, metadata = load_tensors(directory / "resume.safetensors")
            assert json.loads(metadata["history"])[: len(history)] == history


@pytest.fixture
def running_sweep(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions, train={"epochs": 100_000})
    driver = start_command("run", spec_path, "--out", tmp_path / "out")
    try:
        yield RunningSweep(driver, tmp_path / "out")
    finally:
        driver.kill()


def test_run_gives_the_same_results_after_sigkill(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions, arms=ARMS, stages={"binary": {"epochs": 100}})
    reference = tmp_path / "reference"
    out = tmp_path / "out"
    assert run_command("run", spec_path, "--out", reference).returncode == 0
    driver = start_command("run", spec_path, "--out", out)
    resume_path = wait_until(lambda: next(out.glob("stages/binary-*/resume.safetensors"), None))
    processes = psutil.Process(driver.pid).children(recursive=True)
    assert status(out).counts["running"] >= 1
    driver.kill()
    driver.wait()
    wait_until(lambda: not select_alive(processes), timeout=60)
    earlier_stages = read_done_stages(out)
    assert resume_path.parent.name not in earlier_stages
    assert status(out).counts["running"] == 0

    assert run_command("run", spec_path, "--out", out).returncode == 0

    assert (out / "results.csv").read_text() == (reference / "results.csv").read_text()
    assert earlier_stages.items() <= read_done_stages(out).items()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_run_saves_the_last_epoch_and_cleans_up_on_a_signal(running_sweep, signal_number):
    running_sweep.driver.send_signal(signal_number)
    _, stderr = running_sweep.driver.communicate(timeout=30)
    running_sweep.assert_cleaned_up()
    assert running_sweep.driver.returncode == 128 + signal_number
    assert "Interrupted" in stderr
    assert "Traceback" not in stderr
    assert "SIGTERM" not in stderr
    running_sweep.assert_epochs_saved()


def test_run_exits_with_143_if_every_process_gets_sigterm(running_sweep):
    # The driver is signalled last, so that it first observes the effects on its children.
    for process in running_sweep.processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    running_sweep.driver.terminate()
    _, stderr = running_sweep.driver.communicate(timeout=30)
    running_sweep.assert_cleaned_up()
    assert running_sweep.driver.returncode == 128 + signal.SIGTERM
    assert "Interrupted" in stderr
    assert "Traceback" not in stderr
    running_sweep.assert_epochs_saved()


def test_run_keeps_its_workers_if_sigterm_reaches_rays_processes_first(running_sweep, tmp_path):
    def count_epochs():
        return sum(map(len, read_histories(tmp_path / "out").values()))

    raylet = next(process for process in running_sweep.processes if process.name() == "raylet")
    workers = [process for process in raylet.children() if "Trainable" in process.cmdline()[0]]
    assert workers
    for process in (raylet, *raylet.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    epoch_count = count_epochs()
    wait_until(lambda: count_epochs() > epoch_count + 20, timeout=60)
    assert select_alive(workers) == workers


def test_tuner_process_saves_and_cleans_up_if_the_driver_is_killed(running_sweep):
    running_sweep.driver.kill()
    wait_until(lambda: not select_alive(running_sweep.processes), timeout=30)
    running_sweep.assert_cleaned_up()
    running_sweep.assert_epochs_saved()


def test_run_names_the_log_and_cleans_up_if_the_tuner_process_is_killed(running_sweep):
    running_sweep.tuner.kill()
    _, stderr = running_sweep.driver.communicate(timeout=30)
    running_sweep.assert_cleaned_up()
    assert running_sweep.driver.returncode == 1
    assert "terminated by signal 9" in stderr
    assert str(running_sweep.log_path) in stderr
    assert "Traceback" not in stderr
    running_sweep.assert_epochs_saved()


def test_run_exits_with_143_on_sigterm_during_a_long_epoch(lesions, tmp_path, request):
    (tmp_path / "blocking.py").write_text(BLOCKING_MODEL)
    model = {"backbone": "blocking.py:build", "pretrained": False}
    spec_path = write_spec_file(tmp_path, lesions, model=model, arms={"only": ["binary"]})
    driver = start_command("run", spec_path, "--out", tmp_path / "out")
    request.addfinalizer(driver.kill)
    wait_until((tmp_path / "training").exists)
    driver.terminate()
    _, stderr = driver.communicate(timeout=30)
    assert driver.returncode == 128 + signal.SIGTERM
    assert "Interrupted" in stderr

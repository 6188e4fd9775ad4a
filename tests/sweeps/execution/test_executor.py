"""`run` does not affect its caller, and reports the errors of the Tuner's process."""

import errno
import json
import os
import subprocess
import sys
import textwrap

import pytest
from helpers.processes import inject_into_workers
from helpers.specs import make_spec, write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.data import InputError
from stagesweep.data.common.errors import DiskFullError
from stagesweep.sweeps import run
from stagesweep.sweeps.execution.environment import build_tuner_environment
from stagesweep.sweeps.progress import ProgressDisplay
from stagesweep.trainables.store.reading import read_tensor_metadata

ARMS = {"a": ["binary"]}
# `start_ray` is the one way to start Ray that contacts no outside address.
CALLER_WITH_RAY = """
import os, signal, sys, psutil, ray
from stagesweep.sweeps import run
from stagesweep.sweeps.execution.messages import RayOptions
from stagesweep.sweeps.execution.processes import create_scratch_directory
from stagesweep.sweeps.execution.ray_runtime import start_ray
from stagesweep.sweeps.execution.resources import NodeResources

@ray.remote
class Counter:
    count = 0
    def increment(self):
        self.count += 1
        return self.count

def get_process_state():
    handlers = [(number, signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)]
    return {*os.environ.items(), *handlers, *psutil.Process().children()}

with create_scratch_directory() as scratch_directory:
    start_ray(RayOptions(None, None, NodeResources(1, 0)), scratch_directory)
    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    counter = Counter.remote()
    assert ray.get(counter.increment.remote()) == 1
    import cv2, sklearn, torch  # these set environment variables when they are imported
    state = get_process_state()
    assert not run(sys.argv[1], sys.argv[2], quiet=True).failures
    assert get_process_state() == state, get_process_state() ^ state
    assert ray.get(counter.increment.remote()) == 2
    assert not ray.util.placement_group_table(), "the sweep ran on the caller's cluster"
    ray.shutdown()
"""
# It has no main guard, so `multiprocessing`'s spawn method would run it again.
CALLER_WITH_THREAD = """
import sys
from concurrent.futures import ThreadPoolExecutor
import stagesweep.sweeps.execution.executor
assert not {"ray", "torch"} & sys.modules.keys()
from stagesweep.sweeps import run

print("started")
with ThreadPoolExecutor(1) as pool:
    assert not pool.submit(run, sys.argv[1], sys.argv[2], quiet=True).result().failures
assert "ray" not in sys.modules
"""
PRINTING_WORKER = """
import logging, time
from stagesweep.trainables.job_runner import JobRunner
run_step = JobRunner.run_step
def print_and_run_step(self):
    print("output of a worker", flush=True)
    logging.getLogger(JobRunner.__module__).warning("warning of a worker")
    time.sleep(1)  # Ray forwards output asynchronously
    return run_step(self)
JobRunner.run_step = print_and_run_step
"""
WORKER_WITHOUT_BACKGROUND_SAVES = """
from stagesweep.trainables.training import checkpointer
checkpointer._MAX_WRITE_TIME_SHARE = 1e-12
"""


def run_caller(source, lesions, directory, **options):
    script_path = directory / "caller.py"
    script_path.write_text(source)
    spec_path = write_spec_file(directory, lesions, arms=ARMS)
    command = [sys.executable, script_path, spec_path, directory / "out"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stderr
    assert len(read_done_stages(directory / "out")) == 1
    return process


def replace_ray_init(statement, directory, monkeypatch):
    """Make the Tuner's process run `statement` instead of starting Ray."""
    source = f"""
        import os, sys
        if "stagesweep.sweeps.execution.tuner_main" in sys.orig_argv:
            import ray
            def init(**options):
                {statement}
            ray.init = init
    """
    (directory / "sitecustomize.py").write_text(textwrap.dedent(source))
    monkeypatch.setenv("PYTHONPATH", str(directory))


def test_run_does_not_affect_a_caller_that_has_ray_running(lesions, tmp_path):
    run_caller(CALLER_WITH_RAY, lesions, tmp_path, env=build_tuner_environment(is_head=True))


def test_run_works_on_a_thread_and_writes_rays_output_only_to_the_log(
    lesions, tmp_path, monkeypatch
):
    inject_into_workers(PRINTING_WORKER, tmp_path, monkeypatch)
    process = run_caller(CALLER_WITH_THREAD, lesions, tmp_path)
    [log_path] = tmp_path.glob("out/logs/*")
    assert (process.stdout, process.stderr) == ("started\n", "")
    assert "Started a local Ray instance" in log_path.read_text()
    assert "output of a worker" in log_path.read_text()
    assert "WARNING stagesweep.trainables.job_runner: warning of a worker" in log_path.read_text()


@pytest.mark.parametrize(
    ("statement", "error_type", "message"),
    [
        ("raise KeyError('name')", KeyError, "'name'"),
        (f"raise OSError({errno.ENOSPC}, 'No space')", DiskFullError, "The disk is full"),
        (
            "raise ray.exceptions.RayError('no raylet')",
            ChildProcessError,
            r"failed with RayError: no raylet\. Its log is .*/out/logs/ray-",
        ),
        ("os._exit(7)", ChildProcessError, r"exited with status 7\. Its log is .*/out/logs/ray-"),
    ],
    ids=["builtin", "disk full", "Ray's own type", "exit"],
)
def test_run_raises_the_error_of_the_tuner_process(
    lesions, tmp_path, monkeypatch, statement, error_type, message
):
    replace_ray_init(statement, tmp_path, monkeypatch)
    with pytest.raises(error_type, match=message):
        run(make_spec(lesions, arms=ARMS), tmp_path / "out", quiet=True)
    [log_path] = tmp_path.glob("out/logs/*")
    assert ("Traceback" in log_path.read_text()) == statement.startswith("raise")


def test_run_saves_the_last_epoch_before_it_raises_an_unexpected_error(
    lesions, tmp_path, monkeypatch
):
    def fail_at_second_epoch(self, job, result):
        if result.epoch == 2:
            raise BrokenPipeError

    inject_into_workers(WORKER_WITHOUT_BACKGROUND_SAVES, tmp_path, monkeypatch)
    monkeypatch.setattr(ProgressDisplay, "report_epoch", fail_at_second_epoch)
    with pytest.raises(BrokenPipeError):
        run(make_spec(lesions, arms=ARMS, train={"epochs": 5}), tmp_path / "out", quiet=True)
    [resume_path] = tmp_path.glob("out/stages/*/resume.safetensors")
    assert len(json.loads(read_tensor_metadata(resume_path)["history"])) == 2


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001"])
def test_run_rejects_an_unsupported_address_before_it_starts_a_process(lesions, tmp_path, address):
    with pytest.raises(InputError, match="give the head's HOST:PORT"):
        run(make_spec(lesions, arms=ARMS), tmp_path, address=address, quiet=True)
    assert not (tmp_path / "logs").exists()


def test_build_tuner_environment_replaces_the_callers_token_only_for_a_new_cluster(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "callers-token")
    head = build_tuner_environment(is_head=True)
    client = build_tuner_environment(is_head=False)
    assert "RAY_ADDRESS" not in head
    assert head["RAY_AUTH_MODE"] == "token"
    assert len(head["RAY_AUTH_TOKEN"]) == 64
    assert head["RAY_AUTH_TOKEN"] != build_tuner_environment(is_head=True)["RAY_AUTH_TOKEN"]
    for name in ("RAY_ADDRESS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"):
        assert client[name] == os.environ[name]


def test_build_tuner_environment_passes_the_callers_import_path(monkeypatch, tmp_path):
    (tmp_path / "callers_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    command = [sys.executable, "-P", "-c", "import callers_module"]
    assert subprocess.run(command, env=build_tuner_environment(is_head=True)).returncode == 0

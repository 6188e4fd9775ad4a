"""Faults on one machine (corrupt files, a full disk, dying workers), the probe and job scripts."""

import shlex
import shutil
import subprocess

import pytest
from helpers.commands import COMMAND, run_command
from helpers.files import flip_bit
from helpers.processes import inject_into_workers
from helpers.specs import make_plan, make_spec, write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.sweeps import job_script, plan, run

ARMS = {"a": ["binary", "multiclass"], "b": ["multiclass"]}
FAILING_WORKER = """
from stagesweep.trainables.job_runner import JobRunner
def fail_job(self):
    with open(os.environ["ATTEMPT_LOG"], "a") as log_file:
        print(self.job.stage.task, file=log_file)
    if self.job.stage.task == "binary":
        os._exit(9)
    import torch
    raise torch.OutOfMemoryError("CUDA out of memory.")
JobRunner.advance_job = fail_job
"""


def test_run_retrains_only_the_stages_with_corrupt_weights(lesions, tmp_path):
    run(make_spec(lesions, arms=ARMS), tmp_path, quiet=True)
    earlier_stages = read_done_stages(tmp_path)
    earlier_results = (tmp_path / "results.csv").read_text()
    sweep_plan = make_plan(lesions, arms=ARMS)
    flipped, intact = (stage.directory_name for stage in sweep_plan.get_stages("a", 0))
    [truncated] = (stage.directory_name for stage in sweep_plan.get_stages("b", 0))
    paths = {name: tmp_path / "stages" / name / "best.safetensors" for name in earlier_stages}
    original_weights = {name: path.read_bytes() for name, path in paths.items()}
    flip_bit(paths[flipped])
    paths[truncated].write_bytes(original_weights[truncated][:1000])
    next(tmp_path.glob(f"scores/{intact}/test-*.json")).write_text("")

    outcome = run(make_spec(lesions, arms=ARMS | {"c": ["binary", "joint"]}), tmp_path, quiet=True)

    stages = read_done_stages(tmp_path)
    retrained = {name for name, result in earlier_stages.items() if result != stages[name]}
    assert not outcome.failures
    assert retrained == {flipped, truncated}
    assert {name: path.read_bytes() for name, path in paths.items()} == original_weights
    assert (tmp_path / "results.csv").read_text().startswith(earlier_results)


def test_run_retries_a_worker_death_but_not_an_error(lesions, tmp_path, monkeypatch):
    attempt_log = tmp_path / "attempts"
    inject_into_workers(FAILING_WORKER, tmp_path, monkeypatch)
    monkeypatch.setenv("ATTEMPT_LOG", str(attempt_log))
    spec_path = write_spec_file(tmp_path, lesions, arms=ARMS)
    process = run_command("run", spec_path, "--out", tmp_path / "out")
    assert process.returncode == 1
    assert sorted(attempt_log.read_text().split()) == ["binary"] * 3 + ["multiclass"]
    assert "process died 3 times" in process.stderr
    assert "Set train.micro_batch to 8" in process.stderr


def test_run_rejects_a_small_disk_stops_on_a_full_one_and_then_resumes(lesions, tmp_path):
    namespace = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs permission to make a mount namespace")
    spec_path = write_spec_file(tmp_path, lesions, arms=ARMS, seeds=2, train={"epochs": 10})
    command = shlex.join([COMMAND, "run", str(spec_path), "--out", "disk/out"])
    script = f"""
        run_sweep() {{ {command} 2>$1; echo "status $?"; }}
        mkdir disk && mount -t tmpfs -o size=2m none disk && run_sweep small.log
        mount -o remount,size=40m disk
        (until [ -e disk/out/scores ]; do sleep 0.05; done
        while cat /dev/zero >>disk/fill; [ ! -e stop ]; do sleep 0.05; done) 2>/dev/null &
        run_sweep full.log; touch stop; wait; rm disk/fill
        run_sweep resumed.log; cp -r disk/out out
    """
    process = subprocess.run(
        [*namespace, "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    statuses = [line for line in process.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["status 2", "status 1", "status 0"]
    assert "The sweep needs about" in (tmp_path / "small.log").read_text()
    assert "The disk is full" in (tmp_path / "full.log").read_text()
    assert "Traceback" not in (tmp_path / "full.log").read_text()
    assert len(read_done_stages(tmp_path / "out")) == 6


def test_plan_probe_gives_memory_and_hours_that_decrease_with_more_devices(lesions):
    probe = plan(make_spec(lesions, seeds=4), probe=True).probe
    assert [timing.stage.task for timing in probe.timings] == ["segmentation", "binary"]
    assert all(timing.peak_bytes > 1e8 for timing in probe.timings)
    assert probe.estimate_hours(1) == pytest.approx(2 * probe.estimate_hours(2))
    assert probe.estimate_hours(8) == pytest.approx(probe.estimate_hours(64))


def test_job_script_quotes_user_input_and_writes_nothing(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions)
    out = tmp_path / "a b; $(c)"
    change = "arms.it's `x`=[joint]"
    lines = job_script(spec_path, out, [change]).splitlines()
    [command] = [line for line in lines if " run " in line]
    dry_run = ("submit", spec_path, "--out", out, "--dry-run")
    script = run_command(*dry_run, "--gpus=4", "--partition=gpu", "--option=--qos=long").stdout
    assert shlex.split(command)[-4:] == [str(spec_path), f"--out={out}", f"--set={change}", "&"]
    for option in ("--gpus-per-node=4", "--partition=gpu", "--qos=long"):
        assert f"#SBATCH {option}\n" in script
    assert run_command(*dry_run, "--account=a\nid").returncode == 2
    assert not out.exists()

"""Real jobs on two SLURM nodes."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest
from helpers.commands import COMMAND, run_command
from helpers.processes import select_alive, wait_until
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.sweeps.execution.slurm import run_slurm_command

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        not shutil.which("sbatch") or "SLURM_CONF" not in os.environ, reason="needs SLURM"
    ),
]
UNAUTHENTICATED_CLIENT = """
import pathlib, sys, ray
ray.init(sys.argv[1])
ray.get(ray.remote(pathlib.Path.touch).options(num_cpus=0).remote(pathlib.Path(sys.argv[2])))
"""


def list_job_processes(job_id):
    processes = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        variables = process.info["environ"] or {}
        is_test_cluster = variables.get("SLURM_CONF") == os.environ["SLURM_CONF"]
        if is_test_cluster and variables.get("SLURM_JOB_ID") == job_id:
            processes.append(process)
    return processes


def find_option_values(arguments, option):
    prefix = f"{option}="
    return {argument.removeprefix(prefix) for argument in arguments if argument.startswith(prefix)}


def wait_for_empty_queue():
    wait_until(lambda: not run_slurm_command("squeue", "-h"), timeout=400)


def test_submit_spans_both_nodes_requeues_and_equals_a_local_run(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions, seeds=8)
    out = tmp_path / "it's 100%j $(true) `out`"
    change = "--set=train={epochs: 6, lr: 3e-3}"
    submission = run_command("submit", spec_path, "--out", out, "--nodes", 2, "--time", 30, change)
    assert submission.returncode == 0, submission.stderr
    job_id = submission.stdout.split()[2].rstrip(".")
    wait_until(lambda: len(read_done_stages(out)) >= 4)
    processes = list_job_processes(job_id)
    [token] = {process.info["environ"].get("RAY_AUTH_TOKEN") for process in processes} - {None}
    arguments = [argument for process in processes for argument in process.info["cmdline"] or ()]
    [head_address] = find_option_values(arguments, "--gcs-address")
    log_directories = find_option_values(arguments, "--log_dir")
    client = subprocess.run(
        [sys.executable, "-c", UNAUTHENTICATED_CLIENT, head_address, tmp_path / "ran"],
        capture_output=True,
        text=True,
    )
    token_search = subprocess.run(
        ["grep", "-rlF", "-f-", *log_directories, out], input=token, capture_output=True, text=True
    )

    run_slurm_command("scancel", "--batch", "--signal=USR1", job_id)
    wait_until(lambda: "Restarts=1" in run_slurm_command("scontrol", "show", "job", job_id))
    wait_until(lambda: "PENDING" in run_slurm_command("squeue", "-h", "-o", "%T"))
    earlier_stages = read_done_stages(out)
    assert not select_alive(processes)
    # Shorten SLURM's two-minute requeue delay. With none, it confuses the restart with the old run.
    run_slurm_command("scontrol", "update", f"JobId={job_id}", "StartTime=now+8")
    wait_for_empty_queue()

    log = (out / f"slurm-{job_id}.log").read_text()
    stages = read_done_stages(out)
    state = run_slurm_command("squeue", "-h", "--states=all", f"--job={job_id}", "-o", "%T")
    assert state == "COMPLETED", log
    assert len(earlier_stages) < len(stages)
    assert earlier_stages.items() <= stages.items()
    nodes = {name[-16:]: result["node"] for name, result in stages.items()}
    parents = {
        name[-16:]: json.loads((out / "stages" / name / "stage.json").read_text())["parent"]
        for name in stages
    }
    assert any(parent and nodes[parent] != nodes[key] for key, parent in parents.items())
    assert run_command("run", spec_path, "--out", tmp_path / "local", change).returncode == 0
    assert (out / "results.csv").read_text() == (tmp_path / "local/results.csv").read_text()
    assert "authentication" in client.stderr.lower()
    assert not (tmp_path / "ran").exists()
    assert len(log_directories) == 2
    assert (token_search.returncode, token_search.stdout) == (1, "")
    assert token not in " ".join(arguments) + log


def test_run_in_a_users_job_script_uses_both_nodes(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions, seeds=6)
    command = shlex.join([COMMAND, "run", str(spec_path), "--out", "out"])
    run_slurm_command("sbatch", "--ntasks=2", f"--chdir={tmp_path}", f"--wrap={command}")
    wait_for_empty_queue()
    assert "Wilcoxon" in next(tmp_path.glob("slurm-*.out")).read_text()
    nodes = {result["node"] for result in read_done_stages(tmp_path / "out").values()}
    assert nodes == {"n1", "n2"}

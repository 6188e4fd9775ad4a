"""Sweeps on a Ray cluster that the user started."""

import csv
import shutil

import pytest
from faults import TARGETS, inject_faults
from helpers.commands import run_command, start_command
from helpers.files import ROOT
from helpers.processes import wait_until
from helpers.ray_cluster import FAKE_WORKER_DIRECTORY, RayCluster
from helpers.shapes import generate_numeric_column
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

pytestmark = pytest.mark.cluster
FAKE_WORKER_ARMS = {"a": ["segmentation"] * 3}


def count_max_concurrent(stages):
    return max(
        sum(other["started"] <= stage["started"] < other["ended"] for other in stages)
        for stage in stages
    )


def run_on_cluster(cluster, spec_path, *options, launch=run_command):
    arguments = ["--out", spec_path.with_name("out"), "--address", cluster.address, *options]
    return launch("run", spec_path, *arguments, env=cluster.environment, cwd=spec_path.parent)


@pytest.mark.parametrize("trials_per_gpu", [1, 2])
def test_run_uses_every_gpu_of_every_node(lesions, tmp_path, trials_per_gpu):
    spec_path = write_spec_file(
        tmp_path,
        lesions,
        arms=FAKE_WORKER_ARMS,
        seeds=16 * trials_per_gpu,
        resources={"trials_per_gpu": trials_per_gpu},
    )
    with RayCluster(PYTHONPATH=FAKE_WORKER_DIRECTORY, FAKE_WORKER_SECONDS="4 6") as cluster:
        cluster.add_node(cpu_count=4, gpu_count=4)
        cluster.add_node(cpu_count=4, gpu_count=4)
        process = run_on_cluster(cluster, spec_path)
    stages = list(read_done_stages(tmp_path / "out").values())
    devices = {(stage["node"], stage["gpus"]) for stage in stages}
    assert process.returncode == 0, process.stderr
    assert f"{8 * trials_per_gpu} at a time on 8 GPUs of 2 nodes" in process.stderr
    assert len(devices) == 8
    assert count_max_concurrent(stages) == 8 * trials_per_gpu
    for device in devices:
        device_stages = [stage for stage in stages if (stage["node"], stage["gpus"]) == device]
        assert count_max_concurrent(device_stages) == trials_per_gpu


def test_run_uses_a_node_that_joins_during_the_sweep(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions, arms=FAKE_WORKER_ARMS, seeds=10)
    with RayCluster(PYTHONPATH=FAKE_WORKER_DIRECTORY, FAKE_WORKER_SECONDS="1 1") as cluster:
        cluster.add_node()
        driver = run_on_cluster(cluster, spec_path, launch=start_command)
        wait_until(lambda: read_done_stages(tmp_path / "out"))
        cluster.add_node(cpu_count=2)
        _, stderr = driver.communicate()
    assert driver.returncode == 0, stderr
    assert len({stage["node"] for stage in read_done_stages(tmp_path / "out").values()}) == 2


@pytest.mark.parametrize(
    ("hidden_directory", "message"),
    [("out", "storage that all nodes share"), ("lesions/images", "same data under the same path")],
)
def test_run_names_a_node_that_lacks_a_directory_before_training(
    own_lesions, tmp_path, hidden_directory, message
):
    spec_path = write_spec_file(tmp_path, own_lesions)
    (tmp_path / "out").mkdir()
    wrapper = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
    wrapper.append(tmp_path / hidden_directory)
    with RayCluster() as cluster:
        cluster.add_node()
        cluster.add_node(wrapper=wrapper, STAGESWEEP_CACHE=str(tmp_path / "local"))
        process = run_on_cluster(cluster, spec_path)
    assert process.returncode == 2
    assert "127.0.0.3" in process.stderr
    assert message in process.stderr
    assert not (tmp_path / "out/stages").exists()


def test_run_rejects_too_many_cores_another_version_and_a_wrong_token(lesions, tmp_path):
    spec_path = write_spec_file(tmp_path, lesions)
    dist_info = tmp_path / "site/stagesweep-9.9.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: stagesweep\nVersion: 9.9\n")
    with RayCluster() as cluster:
        cluster.add_node()
        too_many_cores = run_on_cluster(cluster, spec_path, "--set", "resources.cpus_per_trial=2")
        cluster.add_node(PYTHONPATH=str(dist_info.parent))
        other_version = run_on_cluster(cluster, spec_path)
        cluster.environment["RAY_AUTH_TOKEN"] = "0" * 64
        wrong_token = run_on_cluster(cluster, spec_path)
    processes = (too_many_cores, other_version, wrong_token)
    assert [process.returncode for process in processes] == [2, 2, 2]
    assert "a node has only 1" in too_many_cores.stderr
    assert "it has stagesweep 9.9" in other_version.stderr
    assert "Cannot join" in wrong_token.stderr


def test_run_gives_the_same_results_after_each_kind_of_process_is_killed(tmp_path):
    assert set(TARGETS) <= set(inject_faults(tmp_path, fault_count=len(TARGETS)))


def test_run_trains_the_example_task_on_two_nodes(tmp_path):
    data = generate_numeric_column(tmp_path / "data")
    table = data / "labels.csv"
    table.write_text(table.read_text().replace("area", "age"))
    for name in ("age_regression.py", "age-study.yaml"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    changes = ["data={path: data, image_size: 32}", "seeds=4", "resources.cpus_per_trial=1"]
    changes += ["model={backbone: test_resnet, pretrained: false}", "train.epochs=2"]
    with RayCluster() as cluster:
        for node_name in ("n1", "n2"):  # both have one host name, so results record this instead
            cluster.add_node(SLURMD_NODENAME=node_name)
        options = (f"--set={change}" for change in changes)
        process = run_on_cluster(cluster, tmp_path / "age-study.yaml", *options)
    assert process.returncode == 0, process.stderr
    out = tmp_path / "out"
    stages = read_done_stages(out)
    assert len({stage["node"] for name, stage in stages.items() if name.startswith("age-")}) == 2

    assert run_command("report", out).returncode == 0
    assert "within 10 years" in (out / "report/index.html").read_text()
    arguments = [data / "images/0000.png", "--arm", "age-only", "--out", tmp_path / "new"]
    assert run_command("predict", out, *arguments).returncode == 0
    [row] = csv.DictReader((tmp_path / "new/predictions.csv").read_text("utf-8-sig").splitlines())
    assert 5 < float(row["age"]) < 55

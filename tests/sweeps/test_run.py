"""Whole sweeps on real Ray."""

import json
import shutil
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

import pytest
from helpers.commands import list_loaded_modules, run_command
from helpers.specs import make_spec, write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.data import InputError, read_table
from stagesweep.data.common.parallel import get_cpu_count
from stagesweep.sweeps import run, status
from stagesweep.trainables.store import open_store
from stagesweep.trainables.store.lock import acquire_lock

ALL_ORDERS = {"permute": ["segmentation", "binary", "multiclass"]}


class FinishedSweep(NamedTuple):
    spec: Path
    out: Path
    process: CompletedProcess


@pytest.fixture(scope="module")
def sweep(lesions, tmp_path_factory):
    """A finished sweep of all six orders, which tests must not modify."""
    directory = tmp_path_factory.mktemp("finished")
    spec = write_spec_file(directory, lesions, arms=ALL_ORDERS)
    process = run_command("run", spec, "--out", directory / "out")
    assert process.returncode == 0, process.stderr
    return FinishedSweep(spec, directory / "out", process)


@pytest.fixture
def store_copy(sweep, tmp_path):
    return shutil.copytree(sweep.out, tmp_path / "out")


def read_hash_inputs(out, directory_name):
    return json.loads((out / "stages" / directory_name / "stage.json").read_text())


def test_run_trains_fifteen_stages_for_six_orders(sweep):
    _, out, process = sweep
    assert len(read_done_stages(out)) == process.stderr.count(": done") == 15
    assert status(out).counts == {"done": 15, "running": 0, "failed": 0, "blocked": 0, "waiting": 0}


@pytest.mark.skipif(get_cpu_count() < 2, reason="needs two cores")
def test_run_trains_concurrently_on_reused_workers(sweep):
    results = list(read_done_stages(sweep.out).values())
    assert any(a["started"] < b["started"] < a["ended"] for a in results for b in results)
    assert 2 <= len({result["process"] for result in results}) <= get_cpu_count()


def test_run_prints_results_to_stdout_and_no_ray_output(sweep):
    _, out, process = sweep
    assert process.stdout.startswith("On this test set, it is inconclusive whether")
    assert "Wilcoxon" in process.stdout
    notes, _, progress = process.stderr.partition("Training")
    assert "cannot show a difference" in notes
    progress_lines = progress.splitlines()[1:]
    assert len(progress_lines) >= 15
    assert all("seed 0" in line for line in progress_lines)
    table = read_table(out / "results.csv", lambda keys: "arm" in keys, "")
    assert table.header == ["arm", "seed", "split", "metric", "value"]
    assert set(table.get_column("split")) == {"validation", "test"}


def test_run_writes_no_absolute_path_into_the_store(sweep):
    paths = [path for path in sweep.out.rglob("*") if path.suffix in (".json", ".csv", ".yaml")]
    assert len(paths) > 100
    assert not [path for path in paths if str(sweep.out.parent.parent) in path.read_text()]


def test_run_of_a_finished_sweep_trains_nothing_and_imports_neither_ray_nor_torch(sweep):
    spec, out, _ = sweep
    before = read_done_stages(out)
    for command in (
        ["run", spec, "--out", out],
        ["run", out / "spec.yaml", "--out", out],
        ["status", out],
        ["report", out],
    ):
        assert not {"ray", "torch"} & list_loaded_modules(*command)
    assert read_done_stages(out) == before


def test_run_with_one_more_seed_trains_only_that_seed(lesions, store_copy):
    import ray  # noqa: F401 - a user's program may have imported it first

    before = read_done_stages(store_copy)
    outcome = run(make_spec(lesions, arms=ALL_ORDERS, seeds=2), store_copy, quiet=True)
    after = read_done_stages(store_copy)
    assert before.items() <= after.items()
    new_seeds = [read_hash_inputs(store_copy, name)["seed"] for name in after.keys() - before]
    assert new_seeds == [1] * 15
    assert set(outcome.results.table().seed) == {0, 1}
    report = outcome.report.read_text()
    assert "The plan was changed after test results existed: the seeds" in report


def test_run_retrains_only_affected_stages_and_restores_deleted_weights(lesions, store_copy):
    before = read_done_stages(store_copy)
    root = next(
        name
        for name in before
        if name.startswith("binary") and not read_hash_inputs(store_copy, name)["parent"]
    )
    weights = store_copy / "stages" / root / "best.safetensors"
    original_weights = weights.read_bytes()
    weights.unlink()

    run(make_spec(lesions), store_copy, {"stages.multiclass.lr": 0.01}, quiet=True)

    after = read_done_stages(store_copy)
    new_stages = sorted(name.partition("-")[0] for name in after.keys() - before)
    assert new_stages == ["multiclass", "multiclass", "segmentation"]
    assert [name for name in before if before[name] != after[name]] == [root]
    assert weights.read_bytes() == original_weights


def test_run_blocks_only_the_descendants_of_a_failed_stage(lesions, tmp_path):
    arms = {
        "stable": ["binary", "multiclass"],
        "divergent": {
            "order": ["binary", "multiclass", "segmentation"],
            "stages": {"multiclass": {"lr": 1e30}},
        },
    }
    spec = write_spec_file(tmp_path, lesions, arms=arms)
    process = run_command("run", spec, "--out", tmp_path / "out")
    stages = json.loads(run_command("status", tmp_path / "out", "--json").stdout)["stages"]
    assert process.returncode == 1
    assert "Lower the lr" in process.stderr.rpartition("Failed:")[2]
    assert [(stage["stage"], stage["state"]) for stage in stages] == [
        ("binary", "done"),
        ("multiclass", "done"),
        ("multiclass", "failed"),
        ("segmentation", "blocked"),
    ]
    assert "failed in multiclass" in (tmp_path / "out/report/index.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["train.epochz=1"], "Did you mean 'epochs'?"),
        (["data.path=nowhere"], "nowhere does not exist"),
        (["model.backbone=resnet188"], "no backbone 'resnet188'"),
        (["model.backbone=test_vit", "data.image_size=40"], "image size of 40"),
        (["model.pretrained=true"], "pretrained weights of 'test_resnet' cannot be loaded"),
    ],
)
def test_run_rejects_invalid_input_before_ray_starts(
    lesions, tmp_path, monkeypatch, changes, message
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no-weights"))
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = [f"--set={change}" for change in changes]
    spec = write_spec_file(tmp_path, lesions)
    process = run_command("run", spec, "--out", tmp_path / "out", *options)
    assert process.returncode == 2
    assert message in process.stderr
    assert len(process.stderr.splitlines()) <= 3


def test_run_and_status_reject_a_foreign_directory_and_a_locked_or_newer_store(
    lesions, store_copy, tmp_path
):
    (tmp_path / "results.csv").write_text("the user's own")
    with pytest.raises(InputError, match="holds other files"):
        run(make_spec(lesions), tmp_path)
    with (
        acquire_lock(open_store(store_copy)),
        pytest.raises(InputError, match="Another stagesweep"),
    ):
        run(make_spec(lesions), store_copy)
    (store_copy / "stagesweep.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade stagesweep"):
        status(store_copy)

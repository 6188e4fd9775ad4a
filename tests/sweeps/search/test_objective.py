"""A trial's value, the reuse of a finished search, and the failures that are not infeasibility."""

import csv
import json
import shutil
from unittest import mock

import pytest
from helpers.commands import run_command
from helpers.files import truncate_file
from helpers.processes import inject_into_workers
from helpers.specs import make_spec, write_spec_file
from helpers.sweeps import read_done_stages

from stagesweep.data import InputError
from stagesweep.sweeps import plan, run, status

SECTIONS = {
    "arms": {"a": ["segmentation", "multiclass"]},
    "train": {"epochs": 2, "batch_size": 16, "lr": 0.01},
    "stages": {"multiclass": {"lr": 1e30}},  # the spec's own values diverge, and so never win
    "search": {
        "objective": {"multiclass.macro_f1": 1, "segmentation.iou": 0.5},
        "space": {"multiclass.lr": [1e-6, 0.3]},
    },
}
FAILING_WORKER = """
from stagesweep.trainables.job_runner import JobRunner

advance_job = JobRunner.advance_job

def fail_or_advance(self):
    if self.job.stage.train.lr == 0.1:
        os._exit(9)
    if self.job.stage.train.lr == 0.2:
        raise ValueError("Neither out of memory nor a FloatingPointError.")
    return advance_job(self)

JobRunner.advance_job = fail_or_advance
"""


def read_trials(out):
    return list(csv.DictReader((out / "search.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def shared_search(lesions, tmp_path_factory):
    out = tmp_path_factory.mktemp("objective") / "out"
    assert not run(make_spec(lesions, **SECTIONS), out, quiet=True).failures
    return out


@pytest.fixture
def finished_search(shared_search, tmp_path):
    return shutil.copytree(shared_search, tmp_path / "out")


def test_objective_reads_a_shared_stages_metric_at_the_last_stage(shared_search):
    [arm] = json.loads((shared_search / "search.json").read_text())["arms"]
    results = read_done_stages(shared_search)
    assert [trial["state"] for trial in arm["trials"]] == ["infeasible", "complete", "complete"]
    ious = []
    for trial in arm["trials"][1:]:
        name = trial["stages"][-1]["folder"]
        iou = 2 * (trial["value"] - results[name]["validation"]["multiclass.macro_f1"])
        [path] = shared_search.glob(f"scores/{name}/*.json")
        assert path.name.startswith("validation-")
        assert iou == pytest.approx(json.loads(path.read_text())["metrics"]["segmentation.iou"])
        ious.append(iou)
    assert abs(ious[0] - ious[1]) > 1e-3
    page = (shared_search / "report/index.html").read_text()
    assert "In a, segmentation IoU was read after" in page
    assert len(list(shared_search.glob("report/figures/*pareto*.svg"))) == 1


def test_plan_and_run_require_disk_space_only_for_unfinished_stages(lesions, finished_search):
    spec = make_spec(lesions, **SECTIONS)
    out = finished_search
    next(out.glob("scores/segmentation-*/test-*.json")).unlink()
    assert plan(spec, out).disk_bytes == 0
    almost_full = shutil.disk_usage(out)._replace(free=100_000)
    with mock.patch("shutil.disk_usage", return_value=almost_full):
        assert not run(spec, out, quiet=True).failures
        with pytest.raises(InputError, match="The sweep needs about"):
            run(spec, out, ["seeds=2"])


def test_run_rebuilds_the_search_summary_and_accepts_a_renamed_arm(lesions, finished_search):
    spec = make_spec(lesions, **SECTIONS)
    out = finished_search
    trials = read_trials(out)
    stages = read_done_stages(out)
    truncate_file(out / "search.json")
    with pytest.raises(InputError, match=r"search\.json is truncated"):
        status(out)

    run(spec, out, quiet=True)
    assert read_trials(out) == trials
    outcome = run(spec, out, {"arms": {"b": SECTIONS["arms"]["a"]}}, quiet=True)

    assert read_trials(out) == [trial | {"arm": "b"} for trial in trials]
    assert (read_done_stages(out), outcome.results.manifest.plan_changes) == (stages, [])


def test_run_names_a_corrupt_journal(lesions, finished_search):
    journal = finished_search / "search.journal"
    journal.write_bytes(b"\0" * 50 + journal.read_bytes()[50:])
    with pytest.raises(InputError, match=r"search\.journal is truncated or corrupt"):
        run(make_spec(lesions, **SECTIONS), finished_search)


def test_search_classifies_a_failure_by_its_kind_not_its_message(lesions, tmp_path, monkeypatch):
    inject_into_workers(FAILING_WORKER, tmp_path, monkeypatch)
    search = {"space": {"binary.lr": [0.1], "multiclass.lr": [0.2]}, "objective": "binary.accuracy"}
    arms = {"dies": ["binary"], "raises": ["multiclass", "joint"]}
    spec_path = write_spec_file(tmp_path, lesions, arms=arms, search=search)
    out = tmp_path / "out"

    process = run_command("run", spec_path, "--out", out)

    assert process.returncode == 1
    assert [trial["state"] for trial in read_trials(out)] == ["complete", "running"] * 2
    kinds = {json.loads(path.read_text())["kind"] for path in out.glob("stages/*/failure.json")}
    assert kinds == {"worker_died", "error"}

"""Sweeps with parts from the user's files: keys, edits, trust, the manual and the example."""

import csv
import re
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from helpers.files import ROOT
from helpers.local_executor import run_in_process
from helpers.shapes import generate_findings, generate_numeric_column
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep, read_done_stages
from ruamel.yaml import YAML

from stagesweep import sweeps
from stagesweep.analysis import Results, write_report
from stagesweep.data.common.errors import InputError
from stagesweep.trainables.job_runner import JobRunner
from stagesweep.trainables.jobs import EvaluateJob, JobFailed
from stagesweep.trainables.store import open_store

MARK_IMPORT = "import pathlib\npathlib.Path(__file__).with_suffix('.ran').touch()\n"
SOURCES = {
    "task": (
        "from stagesweep.trainables import RegressionTask\n"
        "class Area(RegressionTask): column = 'area'"
    ),
    "loss": "from constants import POWER\ndef power(x, y): return (x - y).abs() ** POWER",
    "metric": "def bias(true, predicted): return (predicted - true).mean()",
    "constants": "POWER = 2",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return generate_numeric_column(tmp_path_factory.mktemp("data") / "shapes")


def write_plugins(directory, data, **sections):
    """Write `SOURCES`, each of which records that it ran, and return a spec that uses them."""
    directory.mkdir(exist_ok=True)
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(f"{MARK_IMPORT}{source}\n")
    stage = {"task": f"{directory}/task.py:Area", "loss": {"size": f"{directory}/loss.py:power"}}
    defaults = {
        "stages": {"size": stage},
        "metrics": {"size": [f"{directory}/metric.py:bias"]},
        "arms": {"a": ["multiclass", "size"]},
    }
    spec = make_spec(data, **defaults | sections)
    return spec | {"data": {"path": str(data), "image_size": 32}}


def append_line(path, line="# edited"):
    path.write_text(f"{path.read_text()}{line}\n")


def list_keys(spec):
    return [
        stage.key for stage in sweeps.SweepPlan(sweeps.load_spec(spec), None).get_stages("a", 0)
    ]


def read_test_score(out, metric):
    return Results.read(out).get_scores("test")[metric]["a"][0]


@pytest.mark.parametrize(
    ("name", "select", "is_in_key"),
    [
        ("task", None, True),
        ("loss", None, True),
        ("constants", None, True),
        ("metric", None, False),
        ("metric", "bias", True),
    ],
)
def test_stage_key_has_a_files_content_and_not_its_path(data, tmp_path, name, select, is_in_key):
    specs = [write_plugins(tmp_path / directory, data) for directory in ("first", "second")]
    for spec in specs:
        spec["stages"]["size"]["select"] = select
    keys = list_keys(specs[0])
    assert list_keys(specs[1]) == keys
    append_line(tmp_path / f"second/{name}.py")
    parent_key, key = list_keys(specs[1])
    assert parent_key == keys[0]
    assert (key != keys[1]) == is_in_key


def test_run_only_rescores_after_a_metric_is_edited(data, tmp_path):
    spec = write_plugins(tmp_path, data)
    out = tmp_path / "out"
    finish_sweep(spec, out)
    stages = read_done_stages(out)
    bias = read_test_score(out, "size.bias")
    append_line(tmp_path / "metric.py", "def bias(y, x): return 1 + (x - y).mean()")

    with mock.patch("stagesweep.sweeps.api.run.execute_jobs"), suppress(InputError):
        sweeps.run(spec, out, quiet=True)  # as if interrupted before any job
    assert "size.bias" not in Results.read(out).get_scores("test")
    plan = sweeps.SweepPlan(sweeps.load_spec(spec), open_store(out))
    jobs = [job for job in plan.list_jobs("a", 0) if isinstance(job, EvaluateJob)]
    assert {job.stage.name for job in jobs if job.list_missing_splits(plan.store)} == {"size"}

    finish_sweep(spec, out)
    assert read_done_stages(out) == stages
    assert read_test_score(out, "size.bias") == pytest.approx(bias + 1)


def test_run_logs_a_plan_change_after_a_planned_metric_is_edited(data, tmp_path):
    spec = write_plugins(tmp_path, data, arms={"a": ["size"]}, compare={"metrics": "size.bias"})
    out = tmp_path / "out"
    bias = finish_sweep(spec, out).results.get_scores("test")["size.bias"]["a"][0]
    append_line(tmp_path / "metric.py", "def bias(y, x): return 1 + (x - y).mean()")

    assert run_in_process(spec, out).results.manifest.plan_changes == ["compare"]
    [archive] = open_store(out).list_archives()
    assert f"a,0,test,size.bias,{bias}" in archive.results_path.read_text()


def test_plan_refuses_to_select_on_the_mean_of_different_units(data, tmp_path):
    spec = write_plugins(tmp_path, data)
    sweeps.plan(spec, changes={"stages.size.select": ["r2", "multiclass.accuracy@final"]})
    with pytest.raises(InputError, match=r"size.mae \(area\).*different units"):
        sweeps.plan(spec, changes={"stages.size.select": ["mae", "multiclass.accuracy@final"]})


def test_plan_accepts_changes_that_remove_a_plugin_and_change_the_image_size(data, tmp_path):
    spec = write_plugins(tmp_path, data)
    spec["train"] |= {"optimizer": "sgd", "momentum": 0.5}
    changes = {"train.optimizer": "adam", "stages.size.loss": None, "data.image_size": 48}

    sweep = sweeps.plan(spec, changes=changes).sweep

    assert [cache.image_size for cache in sweep.caches] == [48]


def test_job_runner_fails_a_job_after_an_imported_file_is_edited(data, tmp_path):
    spec = write_plugins(tmp_path, data, arms={"a": ["size"]})
    plan = sweeps.SweepPlan(sweeps.load_spec(spec), open_store(tmp_path / "out"))
    append_line(tmp_path / "constants.py")
    runner = JobRunner(plan.store, plan.splits, 1)
    for job in plan.list_jobs("a", 0):
        runner.start_job(job)
        with mock.patch("stagesweep.trainables.job_runner._initialize_process"):
            result = runner.run_step()
        assert isinstance(result, JobFailed)
        assert f"{tmp_path}/loss.py, or a file that it imports, has changed" in result.cause


def test_commands_run_another_users_plugins_only_with_trust_code(data, tmp_path, monkeypatch):
    arms = {"a": ["multiclass", "size"], "b": ["size"]}
    compare = {"metrics": ["size.bias"]}
    spec = write_plugins(tmp_path / "project", data, arms=arms, seeds=2, compare=compare)
    report_path = finish_sweep(spec, tmp_path / "project/out").report
    untrusted_note = "has changed or you have not run it"
    assert untrusted_note not in report_path.read_text()

    # A file runs once in a process, so the other user has the project at another path.
    other = (tmp_path / "project").rename(tmp_path / "other")
    out = other / "out"
    for path in other.glob("*.ran"):
        path.unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-user"))

    sweeps.status(out)
    sweeps.clean(out)
    assert untrusted_note in write_report(out).read_text()
    for command in (
        lambda: sweeps.load_predictor(out, "a"),
        lambda: sweeps.explain(out),
        lambda: sweeps.run(out / "spec.yaml", out),
    ):
        with pytest.raises(InputError, match=r"other/\w+\.py.*--trust-code"):
            command()
    assert list(other.glob("*.ran")) == []

    sweeps.load_predictor(out, "a", trust_code=True)
    assert (other / "task.ran").exists()
    (other / "metric.py").unlink()
    assert set(sweeps.load_predictor(out, "a").tasks) == {"multiclass", "size"}
    append_line(other / "task.py")
    with pytest.raises(InputError, match=r"task\.py.*changed since these models were trained"):
        sweeps.load_predictor(out, "a", trust_code=True)


@pytest.mark.parametrize(
    ("base", "generate", "metric"),
    [
        ("ClassificationTask", generate_numeric_column, "accuracy"),
        ("MultilabelTask", generate_findings, "macro_f1"),
        ("SegmentationTask", generate_numeric_column, "iou"),
    ],
)
def test_results_read_the_predictions_of_each_kind_of_task(tmp_path, base, generate, metric):
    source = f"from stagesweep.trainables import {base}\nclass Own({base}): pass\n"
    (tmp_path / "own.py").write_text(f"{source}def agreement(y, x): return (y == x).mean()")
    spec = make_spec(
        tmp_path,
        stages={"own": {"task": f"{tmp_path}/own.py:Own", "select": "agreement"}},
        metrics={"own": f"{tmp_path}/own.py:agreement"},
        arms={"a": ["own"]},
    )
    spec["data"] = {"path": str(generate(tmp_path / "data")), "image_size": 32}
    results = finish_sweep(spec, tmp_path / "out").results
    predictions = results.read_predictions(results.manifest.runs[0], f"own.{metric}")
    recomputed = predictions.compute_metrics()
    for name in (f"own.{metric}", "own.agreement"):
        assert recomputed[name] == pytest.approx(read_test_score(tmp_path / "out", name))


def finish_age_sweep(sections, directory, data, monkeypatch):
    """Run the spec `sections`, scaled down, in `directory` and with `area` renamed to `age`."""
    monkeypatch.chdir(directory)
    table = Path(shutil.copytree(data, "data"), "labels.csv")
    table.write_text(table.read_text().replace("area", "age"))
    spec = make_spec(data) | sections | {"data": {"path": "data", "image_size": 32}, "seeds": 1}
    model = sections["model"] if isinstance(sections["model"], dict) else {}
    spec["model"] = model | {"backbone": "test_resnet", "pretrained": False}
    return finish_sweep(spec, directory / "out", ["train.epochs=1"])


def test_plugins_page_runs_as_written(data, tmp_path, monkeypatch):
    page = (ROOT / "docs/plugins.md").read_text()
    blocks = re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.S)
    assert len(blocks) == page.count("```python")
    for name, source in blocks:
        (tmp_path / name).write_text(source)
    [spec_text] = re.findall(r"```yaml\n(.*?)```", page, re.S)
    outcome = finish_age_sweep(YAML(typ="safe").load(spec_text), tmp_path, data, monkeypatch)
    expected_metrics = {"multiclass.cohen_kappa_score", "multiclass.cross_entropy", "age.mae"}
    assert {*expected_metrics, "segmentation.area_error"} <= {*outcome.results.get_scores("test")}
    assert "area error" in outcome.report.read_text()


def test_age_example_trains_reports_and_predicts(data, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/age_regression.py", tmp_path)
    sections = YAML(typ="safe").load(ROOT / "examples/age-study.yaml")
    outcome = finish_age_sweep(sections, tmp_path, data, monkeypatch)
    assert "within 10 years" in outcome.report.read_text()
    sweeps.predict(tmp_path / "out", data / "images/0000.png", "age-only", to=tmp_path / "new")
    [row] = csv.DictReader((tmp_path / "new/predictions.csv").read_text("utf-8-sig").splitlines())
    assert 5 < float(row["age"]) < 55

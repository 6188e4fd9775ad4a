"""Corrupt and unreadable files: a file is deleted only if it is proven corrupt."""

import errno
import json
import os
import resource

import pytest
from helpers.commands import run_command
from helpers.files import read_files, truncate_file
from helpers.processes import inject_into_workers
from helpers.sweeps import read_done_stages

from stagesweep.analysis import write_report
from stagesweep.data import InputError
from stagesweep.sweeps import load_predictor, run
from stagesweep.trainables.store.tensors import load_tensors

# The first four loads of a checkpoint run with a file descriptor limit of 0.
DESCRIPTOR_LIMIT_INJECTION = """
import resource
from stagesweep.trainables import model_builder
load_tensors = model_builder.load_tensors
def load_without_descriptors(path):
    with open(os.environ["ATTEMPT_LOG"], "a") as log:
        attempt = log.tell() + log.write("x")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if attempt <= 4:
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        return load_tensors(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
model_builder.load_tensors = load_without_descriptors
"""


def test_load_tensors_reports_the_real_errno(finished_store):
    path = next(finished_store[1].glob("stages/*/best.safetensors"))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EMFILE)):
            load_tensors(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_run_keeps_weights_that_a_worker_cannot_open(finished_store, tmp_path, monkeypatch):
    spec, out = finished_store
    before = read_done_stages(out)
    inject_into_workers(DESCRIPTOR_LIMIT_INJECTION, tmp_path, monkeypatch)
    monkeypatch.setenv("ATTEMPT_LOG", str(tmp_path / "attempts"))
    arguments = ("run", spec, "--out", out, "--set=arms.longer=[binary, joint]")

    failed = run_command(*arguments)
    retried = run_command(*arguments)

    assert (failed.returncode, retried.returncode) == (1, 0)
    assert os.strerror(errno.EMFILE) in failed.stderr
    assert "trying again" in retried.stderr
    assert before.items() < read_done_stages(out).items()


@pytest.mark.parametrize(
    "pattern",
    [
        "sweep.json",
        "stagesweep.json",
        "stages/binary-*/stage.json",
        "stages/binary-*/history.json",
        "stages/binary-*/result.json",
    ],
)
@pytest.mark.parametrize("content", [None, "", "{}", "[1]"])
def test_write_report_names_a_corrupt_record_and_run_restores_it(finished_store, pattern, content):
    spec, out = finished_store
    path = next(out.glob(pattern))
    expected = json.loads(path.read_text())
    stages = read_done_stages(out)
    if content is None:
        truncate_file(path)
    else:
        path.write_text(content)

    with pytest.raises(InputError, match=f"{path} is truncated or corrupt"):
        write_report(out)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stagesweep.analysis.report.write_report", lambda *_, **__: None)
        run(spec, out, quiet=True)

    restored = json.loads(path.read_text())
    if pattern == "sweep.json":
        del restored["plan"]["log"], expected["plan"]["log"]
    assert restored == expected
    assert read_done_stages(out) == stages


def test_commands_name_a_corrupt_file_without_a_traceback(finished_store):
    _, out = finished_store
    path = next(out.glob("stages/binary-*/result.json"))
    truncate_file(path)
    for command in ("status", "report"):
        process = run_command(command, out)
        assert (process.returncode, process.stderr.count("\n")) == (2, 1)
        assert str(path) in process.stderr
    with pytest.raises(InputError, match=str(path)):
        load_predictor(out, "chain")


def test_run_rebuilds_scores_reports_and_records_that_have_no_backup(finished_store):
    spec, out = finished_store
    first_scores, second_scores = sorted(out.glob("scores/multiclass-*"))
    predictions_path = next(first_scores.glob("test-*.csv"))
    paths = [
        predictions_path,
        next(second_scores.glob("test-*.json")),
        out / "report/report.md",
        out / "results.csv",
        out / "spec.yaml",
        next(out.glob("stages/binary-*/stage.json")),
    ]
    history_path = next(out.glob("stages/binary-*/history.json"))
    before = read_files(out)
    truncate_file(predictions_path)
    with pytest.raises(InputError, match=str(predictions_path)):
        write_report(out)
    for path in (*paths, history_path):
        truncate_file(path)
    history_path.with_name("backup.json").unlink(missing_ok=True)

    assert run_command("run", spec, "--out", out).returncode == 0

    for path in set(paths) - {out / "spec.yaml", out / "report/report.md"}:
        assert path.read_bytes() == before[path], path
    assert "## Methods" in (out / "report/report.md").read_text()
    assert len(json.loads(history_path.read_text())) == 1
    assert not (out / "replaced").exists()

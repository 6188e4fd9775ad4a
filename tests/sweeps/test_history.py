"""A run with a changed spec archives the earlier sweep in `history/`."""

import shlex
import shutil
import subprocess

import pytest
from helpers.commands import run_command
from helpers.files import read_files, truncate_file
from helpers.specs import write_spec_file
from helpers.sweeps import finish_sweep, read_done_stages, run_until_training

from stagesweep.analysis import Results
from stagesweep.data import InputError
from stagesweep.sweeps import clean, explain, load_predictor, load_spec, plan, run

SEARCH_CHANGE = "search={trials: 2, space: {multiclass.lr: [0.1, 0.01]}}"


def list_weights(out):
    return sorted(out.glob("stages/*/best.safetensors"))


@pytest.mark.parametrize(
    ("change", "line"),
    [("train.lr=0.01", "train.lr: 0.003 -> 0.01"), (SEARCH_CHANGE, "search: not set -> {")],
)
def test_run_prints_the_spec_difference_and_archives_the_earlier_sweep(
    finished_store, capsys, change, line
):
    spec, out = finished_store
    earlier_files = {
        name: (out / name).read_text() for name in ("results.csv", "report/index.html")
    }
    weights = list_weights(out)

    run_until_training(spec, out, [change], quiet=False)
    run_until_training(spec, out, [change])
    clean(out, delete=True)

    assert line in capsys.readouterr().err
    assert [path.name for path in (out / "history").iterdir()] == ["1"]
    assert {name: (out / "history/1" / name).read_text() for name in earlier_files} == earlier_files
    assert list_weights(out) == weights
    run(out / "history/1/spec.yaml", out, quiet=True)
    assert (out / "results.csv").read_text() == earlier_files["results.csv"]


def test_run_archives_a_sweep_whose_data_changed(own_lesions, tmp_path, capsys):
    spec = write_spec_file(tmp_path, own_lesions, arms={"a": ["multiclass"]})
    out = tmp_path / "out"
    finish_sweep(spec, out)
    table = own_lesions / "labels.csv"
    table.write_text(table.read_text().replace(",nevus,", ",keratosis,"))
    run_until_training(spec, out, quiet=False)
    assert "The spec is unchanged, but its data" in capsys.readouterr().err
    assert "multiclass.recall.nevus" in (out / "history/1/results.csv").read_text()


def test_run_does_not_archive_an_unchanged_sweep(finished_store):
    spec, out = finished_store
    run(spec, out, ["resources.cpus_per_trial=2"], quiet=True)
    run(out / "spec.yaml", out, quiet=True)
    assert not (out / "history").exists()


def test_clean_lists_superseded_weights_and_deletes_them_only_on_request(finished_store):
    spec, out = finished_store
    run_until_training(spec, out, ["stages.multiclass.lr=0.01"])
    before = read_files(out)

    hint = run_command("clean", out, "--yes").stdout
    listing = run_command("clean", out, "--superseded", stdin=subprocess.DEVNULL).stdout

    assert read_files(out) == before
    assert "--superseded" in hint
    rows = [line.split()[:5] for line in listing.splitlines() if "best.safetensors" in line]
    reason = ["seed", "0", "superseded", "(history/1)"]
    assert sorted(rows) == [["chain", *reason], ["single", *reason]]
    assert len(clean(out, delete=True, superseded=True)) == 2
    assert [path.parent.name[:6] for path in list_weights(out)] == ["binary"]


def test_predict_reports_missing_weights_with_a_command_that_restores_them(finished_store, lesions):
    spec, out = finished_store
    results = (out / "results.csv").read_text()
    image = next(lesions.glob("images/*"))
    expected = next(load_predictor(out, "chain")([image])).probabilities
    for path in out.glob("stages/multiclass-*/best.safetensors"):
        path.unlink()
    with pytest.raises(InputError, match="This trains them again"):
        explain(out)
    assert "1 done, 2 to train" in run_command("plan", spec, "--out", out).stdout

    message = run_command("predict", out, image, "--arm", "chain", cwd=out.parent).stderr
    program, *arguments = shlex.split(message.splitlines()[-1])

    assert program == "stagesweep"
    assert run_command(*arguments).returncode == 0
    assert next(load_predictor(out, "chain")([image])).probabilities == expected
    assert (out / "results.csv").read_text() == results


@pytest.mark.parametrize(
    "change",
    [
        "model.backbone=resnet188",
        "model={backbone: dermvit, pretrained: true}",
        "search={space: {joint.lr: [1, 2]}}",
        "model={backbone: vit_large_patch16_224, pretrained: false, options: {depht: 1}}",
    ],
)
def test_run_writes_nothing_for_an_invalid_spec(finished_store, tmp_path, change):
    spec, out = finished_store
    before = read_files(out)
    for directory in (out, tmp_path / "new"):
        with pytest.raises(InputError):
            run(spec, directory, [change])
    assert read_files(out) == before
    assert not (tmp_path / "new").exists()


def test_plan_changes_ignore_renamed_arms_and_changes_that_gave_no_result(finished_store):
    spec, out = finished_store
    renamed = "arms={first: [multiclass], second: [binary, multiclass]}"
    run_until_training(spec, out, ["train.lr=0.01"])
    assert Results.read(out).manifest.plan_changes == ["arms"]
    run_until_training(spec, out, ["seeds=3"])

    outcome = run(spec, out, [renamed], quiet=True)

    assert "The plan was changed" not in outcome.report.read_text()


def test_plan_changes_keep_a_change_that_gave_a_result(finished_store):
    spec, out = finished_store
    run(spec, out, ["compare.metrics=[multiclass.macro_f1]"], quiet=True)
    assert run(spec, out, quiet=True).results.manifest.plan_changes == ["compare"]
    truncate_file(out / "sweep.json")
    assert run(spec, out, quiet=True).results.manifest.plan_changes == ["compare"]


def test_explain_finds_the_data_of_a_moved_store_and_accepts_moved_data(own_lesions, tmp_path):
    arms = {"a": ["multiclass"]}
    finish_sweep(write_spec_file(tmp_path, own_lesions, arms=arms), tmp_path / "out")
    (tmp_path / "a/b").mkdir(parents=True)
    moved_store = shutil.move(tmp_path / "out", tmp_path / "a/b/out")
    stages = read_done_stages(moved_store)

    assert explain(moved_store, quiet=True).exists()
    assert load_spec(moved_store / "spec.yaml").data.path == own_lesions
    assert plan(moved_store / "spec.yaml", moved_store).status.counts["done"] == 1
    data = own_lesions.rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=f"no longer at {own_lesions}. Give its path with --data"):
        explain(moved_store)
    assert explain(moved_store, data, quiet=True).exists()
    assert read_done_stages(moved_store) == stages

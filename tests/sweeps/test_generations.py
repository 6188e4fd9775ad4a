"""A stage that is trained again may get other weights, as it does on a GPU."""

import json
import shutil

import pytest
from helpers.commands import run_command
from helpers.specs import write_spec_file
from helpers.sweeps import finish_sweep, read_done_stages, run_until_training

from stagesweep.analysis import Results
from stagesweep.data import InputError
from stagesweep.sweeps import clean, explain, load_predictor, plan, run, status

# JITTER simulates nondeterministic hardware: it changes the weights, and is in no stage key.
BACKBONE_SOURCE = """
import os, torch
from layers.widths import WIDTH

class NondeterministicConv(torch.nn.Conv2d):
    def forward(self, images):
        if self.training:
            images = images + float(os.environ.get("JITTER", 0))
        return super().forward(images)

def build():
    return NondeterministicConv(3, WIDTH, 8, 8)
"""


@pytest.fixture
def sweep_paths(lesions, tmp_path):
    """The spec and the store of a finished sweep whose backbone is `BACKBONE_SOURCE`."""
    (tmp_path / "nets.py").write_text(BACKBONE_SOURCE)
    (tmp_path / "layers").mkdir()  # a namespace package
    (tmp_path / "layers/widths.py").write_text("WIDTH = 12")
    model = {"backbone": "nets.py:build", "pretrained": False}
    train = {"epochs": 2, "batch_size": 16, "lr": 0.01, "select": "loss"}
    arms = {"chain": ["binary", "multiclass", "multiclass"]}
    spec = write_spec_file(tmp_path, lesions, model=model, arms=arms, train=train)
    finish_sweep(spec, tmp_path / "out")
    return spec, tmp_path / "out"


def read_weights(directory):
    return {path.read_bytes() for path in directory.rglob("best.safetensors")}


def test_run_recomputes_the_scores_and_descendants_of_replaced_weights(sweep_paths, monkeypatch):
    spec, out = sweep_paths
    earlier_results = (out / "results.csv").read_text()
    next(out.glob("stages/binary-*/best.safetensors")).unlink()
    earlier_weights = read_weights(out)
    monkeypatch.setenv("JITTER", "0.5")
    changes = ["arms.branch=[binary, joint]"]
    finish_sweep(spec, out.with_name("fresh"), changes)

    process = run_command("run", spec, "--out", out, f"--set={changes[0]}")

    for name in ("results.csv", "transfer.csv"):
        assert (out / name).read_text() == (out.with_name("fresh") / name).read_text()
    assert read_weights(out / "stages") == read_weights(out.with_name("fresh"))
    assert "has other weights than before" in process.stderr
    assert (out / "history/1/results.csv").read_text() == earlier_results
    assert not clean(out)
    assert read_weights(out / "replaced") == earlier_weights
    assert len(clean(out, superseded=True)) == 2


def test_results_status_and_load_predictor_ignore_descendants_of_other_weights(
    sweep_paths, monkeypatch
):
    spec, out = sweep_paths
    monkeypatch.setenv("JITTER", "0.5")
    finish_sweep(spec, out.with_name("other"))
    root_stage_directory = next(out.with_name("other").glob("stages/binary-*"))
    shutil.copytree(
        root_stage_directory, out / "stages" / root_stage_directory.name, dirs_exist_ok=True
    )

    assert Results.read(out).rows == []
    assert [stage.state for stage in status(out).stages] == ["done", "waiting", "waiting"]
    with pytest.raises(InputError, match="not finished"):
        load_predictor(out)


def test_explain_labels_snapshots_from_a_run_that_gave_other_weights(sweep_paths, monkeypatch):
    spec, out = sweep_paths
    before = read_done_stages(out)
    monkeypatch.setenv("JITTER", "0.5")
    run(spec, out, ["train.snapshots=2"], quiet=True)
    assert read_done_stages(out) == before
    assert "(another run)" in explain(out, quiet=True).read_text()


def test_stage_key_changes_when_a_file_that_the_backbone_imports_is_edited(sweep_paths):
    spec, out = sweep_paths
    imported_path = spec.parent / "layers/widths.py"
    imported_path.write_text("WIDTH = 12  # edited")
    assert plan(spec, out).status.counts["done"] == 0
    with pytest.raises(InputError, match="has changed"):
        load_predictor(out)
    run_until_training(spec, out)
    imported_path.write_text("WIDTH = 12")
    assert plan(spec, out).status.counts["done"] == 3
    hash_inputs = json.loads(next(out.glob("stages/*/stage.json")).read_text())
    assert "imports" not in hash_inputs["model"]

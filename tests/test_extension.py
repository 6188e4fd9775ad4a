"""The patches of `docs/architecture.md`, applied to a copy of the source."""

import json
import os
import re
import shutil

import pandas
import pytest
from helpers.commands import run_command
from helpers.files import ROOT
from helpers.specs import write_spec_file
from safetensors import safe_open

PACKAGES = ("analysis", "data", "models", "sweeps", "trainables")


def apply_patch(patch, source_directory):
    """Create the patch's new file, and insert its one line after the given line of a table."""
    _, new_name, new_lines, table_name, table_lines = re.split(r"^\+\+\+ (.*)\n", patch, flags=re.M)
    assert not (source_directory / new_name).exists()
    (source_directory / new_name).write_text(re.sub(r"^\+", "", new_lines, flags=re.M))
    context_line, added_line = (line[1:] for line in table_lines.splitlines(keepends=True))
    table = (source_directory / table_name).read_text()
    assert table.count(context_line) == 1
    (source_directory / table_name).write_text(
        table.replace(context_line, context_line + added_line)
    )


@pytest.mark.slow
def test_documented_parts_work_through_search_report_and_predict(lesions, tmp_path):
    source_directory = tmp_path / "source/stagesweep"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source_directory / package)
    patches = re.findall(r"```diff\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)
    assert len(patches) == 4
    for patch in patches:
        apply_patch(patch, source_directory)
    environment = os.environ | {"PYTHONPATH": str(source_directory.parent)}
    spec = write_spec_file(
        tmp_path,
        lesions,
        model={"backbone": "test_resnet", "pretrained": False, "decoder": "hypercolumn"},
        train={"epochs": 2, "batch_size": 16, "loss": {"segmentation": ["bce", "jaccard"]}},
        stages={"maxpool": {"select": "soft_error"}},
        arms={"first": ["segmentation", "maxpool"], "last": ["maxpool", "segmentation"]},
        seeds=2,
        search={"trials": 2, "space": {"maxpool.lr": [1e-5, 1e-2]}, "prune": False},
        compare={"metrics": ["maxpool.soft_error"]},
    )
    out = tmp_path / "out"
    predictions_directory = tmp_path / "predictions"
    image = min(lesions.glob("images/*"))
    for arguments in (
        ("run", spec, "--out", out),
        ("predict", out, image, "--arm", "first", "--out", predictions_directory),
    ):
        process = run_command(*arguments, env=environment)
        assert process.returncode == 0, process.stderr

    stage_directory = next(out.glob("stages/segmentation-*/best.safetensors")).parent
    history = json.loads((stage_directory / "history.json").read_text())
    assert list(history[0]["train_loss"]) == ["total", "bce", "segmentation.jaccard"]
    with safe_open(stage_directory / "best.safetensors", "numpy") as weights:
        assert "heads.decoder.levels.1.weight" in weights.offset_keys()
    for path in out.glob("stages/maxpool-*/result.json"):
        history = json.loads(path.with_name("history.json").read_text())
        lowest_score = min(row["validation"]["maxpool.soft_error"] for row in history)
        assert json.loads(path.read_text())["validation"]["maxpool.soft_error"] == lowest_score
    for arm in json.loads((out / "search.json").read_text())["arms"]:
        scores = [abs(trial["value"]) for trial in arm["trials"]]
        assert scores[arm["best"]] == min(scores) < max(scores)
    assert list(pandas.read_csv(out / "report/comparisons.csv").metric) == ["maxpool.soft_error"]
    assert "lower is better" in (out / "report/index.html").read_text()
    predictions = pandas.read_csv(predictions_directory / "predictions.csv")
    assert predictions.filter(like="maxpool.").sum(axis=1).item() == pytest.approx(1, abs=1e-5)
    assert (predictions_directory / predictions.segmentation.item()).exists()

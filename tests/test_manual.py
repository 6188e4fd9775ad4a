"""The manual's commands and code as written, on generated data and with each spec scaled down."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import layouts
from helpers.files import PAGES
from ruamel.yaml import YAML

# These set up the checkout, or start a server that runs until it is stopped.
SKIPPED_COMMANDS = ("make ", "tensorboard ")
# tests/cluster covers the first, and the second needs a download and over an hour.
SKIPPED_PAGES = ("clusters.md", "study.md")
SMALL_SPEC_SECTIONS = {
    "model": {"backbone": "test_resnet", "pretrained": False},
    "train": {"epochs": 1, "batch_size": 16},
    "seeds": 1,
    "search": {"trials": 2, "space": {"multiclass.batch_size": [8, 16]}},
}


def scale_down_spec(path):
    spec = YAML(typ="safe").load(path) | SMALL_SPEC_SECTIONS
    spec["data"]["image_size"] = 32
    path.write_text(json.dumps(spec))


def iterate_commands():
    """Yield the argument list of each Python block and of each line of a shell block."""
    for page in PAGES:
        if page.name in SKIPPED_PAGES:
            continue
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S):
            if language == "python":
                yield [sys.executable, "-c", block]
            else:
                lines = (
                    line for line in block.splitlines() if not line.startswith(SKIPPED_COMMANDS)
                )
                yield from (["bash", "-c", line] for line in lines)


@pytest.mark.slow
def test_manual_code_blocks_all_run(tmp_path):
    layouts.write_ham10000(tmp_path / "ham10000")
    shutil.copy(layouts.write_image(tmp_path / "new-images/a.jpg", 1000), tmp_path / "lesion.jpg")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command in iterate_commands():
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, f"{command[-1]}\n{process.stderr}"
        if "> sweep.yaml" in command[-1]:
            scale_down_spec(tmp_path / "sweep.yaml")
    expected_outputs = (
        "runs/first/report/index.html",
        "runs/sst/explanation",
        "predictions/masks/a.png",
    )
    assert [name for name in expected_outputs if not (tmp_path / name).exists()] == []

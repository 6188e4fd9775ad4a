"""Importing stagesweep and predicting must leave the caller's process as it was."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.files import ROOT
from helpers.source_tree import NAMESPACE, PACKAGES, read_modules
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep

MODULES = read_modules(ROOT)
PREDICT_TEMPLATE = """
from stagesweep.sweeps import load_predictor
[prediction] = load_predictor({store!r})([{image!r}])
assert prediction.probabilities and prediction.soft_masks
"""
# For each part of the state, a statement that changes it.
MUTATIONS = {
    "torch_threads": "import torch; torch.set_num_threads(torch.get_num_threads() + 1)",
    "opencv_threads": "import cv2; cv2.setNumThreads(cv2.getNumThreads() + 1)",
    "torch_rng": "import torch; torch.rand(1)",
    "torch_flags": "import torch; torch.backends.cudnn.benchmark = True",
    "warning_filters": "import warnings; warnings.filterwarnings('ignore', 'example')",
    "loggers": "import logging; logging.getLogger('example').setLevel(logging.ERROR)",
    "environment": "import os; os.environ['EXAMPLE'] = '1'",
    "mallopt_lookups": "import ctypes; getattr(ctypes.CDLL(None), 'mallopt', None)",
}


def list_library_imports():
    """Return the dotted name of everything that stagesweep imports from other libraries."""
    names = {name for module in MODULES.values() for _, name in module.imports}
    return sorted(name for name in names if name.partition(".")[0] != NAMESPACE)


def format_package_imports(package):
    """Return code that imports every module of `package`, as the package itself may be lazy."""
    names = (name for name in MODULES if name.split(".")[1] == package)
    return "\n".join(f"import {name}" for name in names if not name.endswith(".__main__"))


@pytest.fixture(scope="module")
def state_changes(lesions, tmp_path_factory):
    """For each step, the parts of the state that it changed. All run in one new process."""
    store = tmp_path_factory.mktemp("side-effects") / "out"
    finish_sweep(make_spec(lesions, arms={"a": ["joint"]}), store)
    image = next(lesions.glob("images/*"))
    steps = {package: format_package_imports(package) for package in PACKAGES}
    steps["predict"] = PREDICT_TEMPLATE.format(store=str(store), image=str(image))
    # Training in this process may have set variables, which would hide a change to the same value.
    inherited_names = ("PATH", "HOME", "TMPDIR", "STAGESWEEP_CACHE", "XDG_STATE_HOME")
    process = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("helpers") / "process_state.py"],
        input=json.dumps({"libraries": list_library_imports(), "steps": steps | MUTATIONS}),
        env={name: os.environ[name] for name in inherited_names if name in os.environ},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize("package", PACKAGES)
def test_package_import_leaves_the_process_state_unchanged(state_changes, package):
    assert state_changes[package] == {}


def test_load_predictor_and_prediction_leave_the_process_state_unchanged(state_changes):
    assert state_changes["predict"] == {}


@pytest.mark.parametrize("part", MUTATIONS)
def test_read_state_detects_a_change_of_each_part(state_changes, part):
    assert list(state_changes[part]) == [part]

"""A store's location, permissions and code execution, and the privacy of its report."""

import os
import shutil
import stat
import subprocess

import pytest
from helpers.commands import COMMAND, run_command
from helpers.files import read_files
from helpers.specs import make_spec, write_spec_file
from helpers.sweeps import finish_sweep, run_until_training
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stagesweep.data import InputError
from stagesweep.sweeps import explain, load_predictor, load_spec, plan, predict, run

BACKBONE_SOURCE = """
import pathlib, torch
pathlib.Path(__file__).with_name("ran").touch()

def build():
    return torch.nn.Conv2d(3, 8, 8, 8)
"""


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_run_rejects_a_data_directory_as_its_store(lesions, tmp_path):
    data_directory = tmp_path / "flat"
    shutil.copytree(lesions / "images", data_directory)
    rows = (
        f"{path.name},{'ab'[i % 2]},{i}" for i, path in enumerate(sorted(data_directory.iterdir()))
    )
    (data_directory / "labels.csv").write_text("\n".join(["image,label,patient", *rows]))
    before = read_files(data_directory)
    model = {"backbone": "test_resnet", "pretrained": False}
    for data in (data_directory, lesions):
        spec = {"data": str(data), "arms": {"a": "multiclass"}, "model": model}
        with pytest.raises(InputError, match="holds images"):
            run_until_training(spec, data_directory)
    assert read_files(data_directory) == before


@pytest.mark.parametrize("url", ["s3://bucket/x", "gs://bucket", "https://host/x"])
def test_run_and_predict_reject_a_url_as_their_output(finished_store, tmp_path, monkeypatch, url):
    spec, out = finished_store
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is a URL"):
        run_until_training(spec, url)
    with pytest.raises(InputError, match="is a URL"):
        predict(out, tmp_path, "chain", to=url)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(("umask", "file_mode"), [(0o022, 0o644), (0o002, 0o664)])
def test_run_makes_the_store_root_private_and_its_files_follow_the_umask(
    lesions, tmp_path, umask, file_mode
):
    spec = make_spec(lesions, arms={"a": ["multiclass"]})
    out = tmp_path / "out"
    earlier_umask = os.umask(umask)
    try:
        run_until_training(spec, out)
        assert get_mode(out) == 0o700
        out.chmod(0o755)
        finish_sweep(spec, out)
    finally:
        os.umask(earlier_umask)
    assert get_mode(out) == 0o755
    paths = [path for path in out.rglob("[!.]*") if path.is_file()]
    assert {get_mode(path) for path in paths} == {file_mode}


def test_run_keeps_group_access_to_a_setgid_directory(lesions, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out").chmod(0o2775)
    run_until_training(make_spec(lesions), tmp_path / "out")
    assert get_mode(tmp_path / "out") == 0o2770


def test_commands_run_code_from_another_users_store_only_with_trust_code(
    lesions, tmp_path, monkeypatch
):
    (tmp_path / "nets.py").write_text(BACKBONE_SOURCE)
    model = {"backbone": "nets.py:build", "pretrained": False}
    out = tmp_path / "out"
    finish_sweep(write_spec_file(tmp_path, lesions, model=model, arms={"a": ["multiclass"]}), out)
    image = next(lesions.glob("images/*"))
    assert next(load_predictor(out)([image])).probabilities
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-user"))
    (tmp_path / "ran").unlink()

    commands = (load_predictor, explain, lambda out: run(out / "spec.yaml", out, ["seeds=2"]))
    for command in commands:
        with pytest.raises(InputError, match="--trust-code"):
            command(out)
    assert not (tmp_path / "ran").exists()

    assert run_command("predict", out, image, "--trust-code", cwd=tmp_path).returncode == 0
    assert (tmp_path / "ran").exists()
    assert load_predictor(out).tasks


def test_report_has_patient_images_only_on_the_images_page(finished_store):
    report = explain(finished_store[1], quiet=True).parent
    figures = list(report.glob("figures/*.svg"))
    assert figures
    assert not [path for path in figures if "<image" in path.read_text()]
    assert (report / "index.html").read_text().count("<img") == len(figures)
    assert "Grad-CAM for the true class" in (report / "images.html").read_text()


def test_report_names_no_data_file(own_lesions, tmp_path):
    Image.new("RGB", (96, 72), "gray").save(own_lesions / "images/MRN77001.jpg")
    with (own_lesions / "labels.csv").open("a") as table:
        table.write("images/MRN77001.jpg,,,MRN77001\n")
    spec = make_spec(own_lesions, arms={"a": ["multiclass"]})
    assert "MRN77001" in " ".join(plan(spec).notes)
    page = finish_sweep(spec, tmp_path / "out").report.read_text()
    assert "neither label nor mask" in page
    assert "MRN77001" not in page


@pytest.mark.parametrize(
    ("changes", "tag"),
    [
        ([], "masks/truth, prediction"),
        (["train.log_images=true"], "masks/image, truth, prediction"),
    ],
)
def test_tensorboard_has_images_only_with_log_images(lesions, tmp_path, changes, tag):
    finish_sweep(make_spec(lesions, arms={"a": ["segmentation"]}), tmp_path / "out", changes)
    events = EventAccumulator(str(next(tmp_path.glob("out/tensorboard/a/seed-0/*")))).Reload()
    assert events.Tags()["images"] == [tag]


def test_report_names_a_read_only_store(finished_store):
    namespace = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs permission to make a mount namespace")
    script = 'mount --bind -o ro "$1" "$1" && "$0" status "$1" && "$0" report "$1"'
    arguments = [*namespace, "sh", "-c", script, COMMAND, finished_store[1]]
    process = subprocess.run(arguments, capture_output=True, text=True)
    assert (process.returncode, process.stdout.splitlines()[-1][:6]) == (2, "3 done")
    assert "Read-only file system" in process.stderr
    assert "Traceback" not in process.stderr


def test_load_spec_rejects_nested_merge_keys(tmp_path):
    lines = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 12)]
    (tmp_path / "spec.yaml").write_text("\n".join(["a0: &a0 {x: 1}", *lines]))
    assert "merge keys" in run_command("plan", tmp_path / "spec.yaml", timeout=60).stderr
    (tmp_path / "spec.yaml").write_text(
        "data: x\ntrain: &t {lr: 2}\nstages: {binary: {<<: *t}}\narms: {a: binary}"
    )
    assert load_spec(tmp_path / "spec.yaml").stages["binary"].lr == 2

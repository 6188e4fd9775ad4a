"""`predict`, `explain` and `clean` on one sweep with a user-defined backbone and weights."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pytest
import timm
import torch
from helpers.commands import list_loaded_modules, run_command
from helpers.specs import make_plan, make_spec, write_spec_file
from helpers.sweeps import read_done_stages
from PIL import ExifTags, Image
from safetensors.torch import load_file

from stagesweep.analysis import Results
from stagesweep.data import InputError, iterate_evaluation_batches
from stagesweep.data.targets import MASK
from stagesweep.sweeps import clean, explain, load_predictor, plan, predict, run
from stagesweep.trainables.evaluation.predictions import read_predictions
from stagesweep.trainables.model_builder import store_pretrained_weights
from stagesweep.trainables.store import Store

BACKBONE_SOURCE = """
from torch import nn
from widths import WIDTH

def build(depth=1):
    layers = [nn.Conv2d(3, WIDTH, 5, 4, 2), nn.BatchNorm2d(WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, *(nn.Conv2d(WIDTH, WIDTH, 3, 2, 1) for _ in range(depth)))
"""
SECTIONS = {
    "model": {"backbone": "nets.py:build", "weights": "start.pt", "options": {"depth": 3}},
    "train": {"epochs": 3, "batch_size": 16, "lr": 3e-3, "snapshots": 2},
    "seeds": 2,
    "compare": {"metrics": ["multiclass.cam_in_mask", "multiclass.centroid_min_distance"]},
}


def write_model_files(directory):
    (directory / "nets.py").write_text(BACKBONE_SOURCE)
    (directory / "widths.py").write_text("WIDTH = 12")
    scope = {"WIDTH": 12}
    exec(BACKBONE_SOURCE.replace("from widths import WIDTH", ""), scope)
    torch.manual_seed(0)
    torch.save(scope["build"](3).state_dict(), directory / "start.pt")


@pytest.fixture(scope="module")
def store_directory(lesions, tmp_path_factory):
    directory = tmp_path_factory.mktemp("own-model")
    write_model_files(directory)
    process = run_command(
        "run", write_spec_file(directory, lesions, **SECTIONS), "--out", directory / "out"
    )
    assert process.returncode == 0, process.stderr
    return directory / "out"


@pytest.fixture
def store_copy(store_directory, tmp_path_factory):
    return (
        shutil.copytree(store_directory.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        / "out"
    )


@pytest.fixture(scope="module")
def held_out_split(lesions):
    return make_plan(lesions).collection.splits["data"]["test"]


def test_predict_reproduces_the_sweeps_test_scores(store_directory, held_out_split):
    results = Results.read(store_directory)
    scores = {
        metric: by_arm["seg-first"][1] for metric, by_arm in results.get_scores("test").items()
    }
    predictor = load_predictor(store_directory, "seg-first", 1)
    predictions = list(predictor([sample.path for sample in held_out_split.samples]))
    batches = iterate_evaluation_batches(held_out_split, 16)
    targets = np.concatenate([batch.targets[MASK] for batch in batches])
    masks = np.array([prediction.soft_masks["segmentation"] > 0.5 for prediction in predictions])
    iou = (masks & targets).sum((1, 2)) / (masks | targets).sum((1, 2))
    assert iou.mean() == pytest.approx(scores["segmentation.iou"], abs=1e-4)
    for task in ("binary", "multiclass"):
        files = results.store.get_score_files(*results.manifest.runs[1].find_score(task, "test"))
        saved = read_predictions(files.predictions_path).outputs[task]
        probabilities = np.array(
            [list(prediction.probabilities[task].values()) for prediction in predictions]
        )
        assert probabilities == pytest.approx(saved.probabilities, abs=1e-6)
        assert (probabilities.argmax(1) == saved.labels).mean() == scores[f"{task}.accuracy"]


def test_predict_writes_full_size_masks_and_the_mean_of_all_seeds(
    store_directory, held_out_split, tmp_path
):
    images = tmp_path / "new" / "sub directory"
    images.mkdir(parents=True)
    rotated_exif = Image.Exif()
    rotated_exif[ExifTags.Base.Orientation] = 6
    Image.open(held_out_split.samples[0].path).save(images / "=a.JPG", exif=rotated_exif)
    shutil.copy(held_out_split.samples[1].path, images / "b.png")

    process = run_command(
        "predict", store_directory, images.parent, "--arm", "cls-first", cwd=tmp_path
    )

    rows = list(csv.DictReader((tmp_path / process.stdout.strip()).read_text().splitlines()))
    sizes = [Image.open(tmp_path / "predictions" / row["segmentation"]).size for row in rows]
    by_seed = [
        next(load_predictor(store_directory, "cls-first", seed)([images / "b.png"]))
        for seed in (0, 1)
    ]
    mean = np.mean([prediction.probabilities["multiclass"]["nevus"] for prediction in by_seed])
    assert [row["image"] for row in rows] == ["sub directory/=a.JPG", "sub directory/b.png"]
    assert sizes == [(72, 96), (96, 72)]
    assert float(rows[1]["multiclass.nevus"]) == pytest.approx(mean, abs=1e-2)
    with pytest.raises(InputError, match="not empty"):
        predict(store_directory, images, "cls-first", to=tmp_path / "predictions")


@pytest.mark.parametrize(
    ("arm", "seed", "message"),
    [(None, None, "--arm"), ("seg-frist", None, "'seg-first'"), ("seg-first", 7, "no seed 7")],
)
def test_load_predictor_names_an_invalid_arm_or_seed(store_directory, arm, seed, message):
    with pytest.raises(InputError, match=message):
        load_predictor(store_directory, arm, seed)


def test_explain_adds_figures_that_a_report_without_torch_keeps(store_copy):
    page = explain(store_copy, quiet=True).read_text()
    figures = {re.sub(r"^\d+-", "", path.stem) for path in store_copy.glob("report/figures/*.svg")}
    assert {"tsne-seg-first", "tsne-epochs-seg-first"} <= figures
    images_page = (store_copy / "report/images.html").read_text()
    for caption in ("Seeded cases", "seg-first: Grad-CAM across", "seg-first: the most confident"):
        assert caption in images_page
    assert "Closest pair" in page
    assert "torch" not in list_loaded_modules("report", store_copy)
    assert (store_copy / "report/index.html").read_text() == page


def test_results_compare_diagnostic_metrics_across_seeds(store_directory):
    expected = [(metric, 2) for metric in SECTIONS["compare"]["metrics"]]
    comparisons = Results.read(store_directory).family.comparisons
    assert [(comparison.metric, comparison.n) for comparison in comparisons] == expected
    fractions = Results.read(store_directory).get_scores("test")["multiclass.cam_in_mask"]
    assert all(0 < fraction < 1 for by_seed in fractions.values() for fraction in by_seed.values())


def test_run_keeps_snapshots_of_the_first_seeds_multiclass_stages(store_directory):
    snapshots = sorted(
        (path.parent.name[:10], path.stem) for path in store_directory.glob("stages/*/epoch-*")
    )
    assert snapshots == [("multiclass", "epoch-1")] * 2 + [("multiclass", "epoch-3")] * 2


def test_run_adds_snapshots_later_without_changing_a_result(store_copy):
    before = read_done_stages(store_copy)
    run(store_copy.parent / "spec-in.yaml", store_copy, ["train.snapshots=[2]"], quiet=True)
    assert len(list(store_copy.glob("stages/*/epoch-2.safetensors"))) == 2
    assert read_done_stages(store_copy) == before


def test_plan_identifies_model_files_by_their_content(store_copy):
    def count_done_stages():
        return plan(store_copy.parent / "spec-in.yaml", store_copy).status.counts["done"]

    assert count_done_stages() == 12
    (store_copy.parent / "nets.py").write_text(BACKBONE_SOURCE.replace("ReLU", "GELU"))
    assert count_done_stages() == 0
    with pytest.raises(InputError, match="has changed"):
        load_predictor(store_copy, "seg-first")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"backbone": "nets:make"}, "has no function 'make'"),
        ({"backbone": "nets:build"}, "has no pretrained weights"),
        ({"backbone": "dermvit"}, "has no pretrained weights"),
        ({"backbone": "absent.py:build"}, "absent.py: cannot be read"),
        ({**SECTIONS["model"], "options": {"depth": 4}}, "lacks 2 weights"),
        ({"backbone": "test_resnet", "weights": "start.pt"}, "start.pt lacks"),
        ({"backbone": "test_resnet", "weights": "nets.py"}, "cannot be loaded into"),
    ],
)
def test_run_rejects_a_model_that_cannot_be_loaded(lesions, tmp_path, monkeypatch, model, message):
    write_model_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        run(make_spec(lesions, model=model), "out")


def test_store_pretrained_weights_loads_a_timm_backbone_from_a_local_file(lesions, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    torch.save(weights, tmp_path / "own.pth")
    model = {"backbone": "test_resnet", "weights": str(tmp_path / "own.pth")}
    stage = make_plan(lesions, model=model).get_stages("seg-first", 0)[0]
    store_pretrained_weights(stage, Store(tmp_path))
    stored = load_file(next(tmp_path.glob("pretrained/*")))
    assert stored
    assert all(
        torch.equal(tensor, weights[key.removeprefix("model.")]) for key, tensor in stored.items()
    )


def test_clean_deletes_only_weights_that_the_current_sweep_does_not_use(store_copy):
    assert not clean(store_copy)
    run(store_copy.parent / "spec-in.yaml", store_copy, ["seeds=[0]"], quiet=True)
    runs = Results.read(store_copy).manifest.runs
    used_names = {name for record in runs for name in record.directory_names}
    unused_directories = [
        store_copy / "stages" / name for name in read_done_stages(store_copy).keys() - used_names
    ]
    for name in ("notes.safetensors", "epoch-1-mine.safetensors", ".mine.partial"):
        (unused_directories[0] / name).write_text("the user's own")
    before = set(store_copy.rglob("*"))

    listing = run_command("clean", store_copy, "--superseded", stdin=subprocess.DEVNULL).stdout
    assert set(store_copy.rglob("*")) == before
    run_command("clean", store_copy, "--superseded", "--yes")

    assert before - set(store_copy.rglob("*")) == {
        path / "best.safetensors" for path in unused_directories
    }
    assert listing.count("best.safetensors") == len(unused_directories) == 6

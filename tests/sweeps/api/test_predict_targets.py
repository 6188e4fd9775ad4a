"""Findings and several mask classes are learned, and `predict` writes them."""

import csv

import numpy as np
import pytest
from helpers.shapes import (
    EXCLUSIVE_CLASSES,
    NESTED_CLASSES,
    SHAPE_FINDINGS,
    generate_exclusive_classes,
    generate_findings,
    generate_nested_regions,
)
from helpers.specs import write_spec_file
from helpers.sweeps import finish_sweep
from PIL import Image

from stagesweep.analysis import Results
from stagesweep.data import InputError
from stagesweep.sweeps import load_predictor, load_spec, predict
from stagesweep.trainables.evaluation.predictions import read_predictions

DECODER_SOURCE = """
from torch import nn


class PixelDecoder(nn.Module):
    def __init__(self, feature_info, channel_count):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, channel_count, 1)
        )

    def forward(self, features):
        return self.layers(features[0])
"""
TASK_SOURCE = """
from stagesweep.trainables import RegressionTask


class Area(RegressionTask):
    column = "area"
"""


def train_store(directory, data_settings, changes, **sections):
    """Return the store of a finished sweep on the data in `directory`, and its test scores."""
    spec = write_spec_file(directory, directory / "data", **sections)
    changes = {"data.positive": None, "train.augment": "none", **changes}
    changes |= {f"data.{key}": value for key, value in data_settings.items()}
    finish_sweep(spec, directory / "out", changes)
    scores = Results.read(directory / "out").get_scores("test")
    return directory / "out", {metric: by_arm["only"][0] for metric, by_arm in scores.items()}


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("generate_data", "mask_classes"),
    [(generate_exclusive_classes, EXCLUSIVE_CLASSES), (generate_nested_regions, NESTED_CLASSES)],
)
def test_predict_writes_learned_masks_in_the_coding_of_the_data(
    generate_data, mask_classes, tmp_path
):
    data = generate_data(tmp_path / "data")
    changes = {"model.decoder": "unet", "train.epochs": 6, "train.batch_size": 8, "train.lr": 0.01}
    store, scores = train_store(
        tmp_path, {"mask_classes": mask_classes}, changes, arms={"only": ["segmentation"]}
    )

    rows = read_rows(predict(store, data / "images", to=tmp_path / "masks"))

    predicted = np.array([Image.open(tmp_path / "masks" / row["segmentation"]) for row in rows])
    true = np.array([Image.open(data / "masks" / row["image"]) for row in rows])
    assert np.unique(predicted).tolist() == np.unique(true).tolist()
    assert (predicted == true).mean() > 0.9
    assert min(scores[f"segmentation.dice.{name}"] for name in mask_classes) > 0.8


def test_predict_writes_learned_findings(tmp_path):
    data = generate_findings(tmp_path / "data")
    changes = {"train.epochs": 15, "train.batch_size": 8, "train.select": "loss"}
    store, scores = train_store(tmp_path, {}, changes, arms={"only": ["multilabel"]})

    rows = read_rows(predict(store, data / "images", to=tmp_path / "findings"))

    predicted = [set(row["multilabel"].split("|")) - {""} for row in rows]
    true = [set(row["label"].split("|")) - {"No Finding"} for row in read_rows(data / "labels.csv")]
    assert list(rows[0]) == ["image", "multilabel", *(f"multilabel.{n}" for n in SHAPE_FINDINGS)]
    assert np.mean([a == b for a, b in zip(predicted, true, strict=True)]) > 0.8
    assert scores["multilabel.macro_auc"] > 0.9


def test_predict_writes_a_scalar_column_and_a_file_for_each_separate_mask_class(tmp_path):
    data = generate_nested_regions(tmp_path / "data", image_count=30)
    for path in list((data / "masks").iterdir()):
        values = np.array(Image.open(path))
        for name, members in NESTED_CLASSES.items():
            plane = np.isin(values, members) * np.uint8(255)
            Image.fromarray(plane).save(path.with_stem(f"{path.stem}_{name}"))
        path.unlink()
    (tmp_path / "area.py").write_text(TASK_SOURCE)
    mask_classes = {"disc": ["*_disc.png"], "../cup": ["*_cup.png"]}
    store, _ = train_store(
        tmp_path,
        {"masks": "masks/{id}_*.png", "mask_classes": mask_classes},
        {"model.decoder": "unet"},
        stages={"area": {"task": "area.py:Area"}},
        arms={"only": ["segmentation", "area"]},
    )
    image = data / "images" / "0000.png"

    [row] = read_rows(predict(store, image, to=tmp_path / "new", final=True))

    [prediction] = load_predictor(store, final=True)([image])
    paths = [row[f"segmentation.{name}"] for name in mask_classes]
    assert paths == ["masks/1-disc/0000.png", "masks/2-_cup/0000.png"]
    masks = np.array([Image.open(tmp_path / "new" / path) for path in paths])
    np.testing.assert_equal(masks, prediction.mask() * 255)
    assert float(row["area"]) == pytest.approx(prediction.values["area"])


@pytest.mark.parametrize("final", [False, True])
def test_load_predictor_reproduces_the_own_or_the_final_checkpoints_outputs(shared_store, final):
    _, store = shared_store
    results = Results.read(store)
    run = next(run for run in results.manifest.runs if run.arm == "chain")
    score_id = run.find_score("binary.accuracy" + ("@final" if final else ""), "test")
    expected = read_predictions(results.store.get_score_files(*score_id).predictions_path)
    data = load_spec(shared_store[0]).data.path

    predictions = load_predictor(store, "chain", final=final)([data / n for n in expected.images])

    actual = np.array([list(each.probabilities["binary"].values()) for each in predictions])
    assert actual == pytest.approx(expected.outputs["binary"].probabilities, abs=1e-6)


def test_load_predictor_needs_trust_and_the_unchanged_file_for_a_plugin_decoder(
    tmp_path, monkeypatch
):
    image = generate_nested_regions(tmp_path / "data") / "images" / "0000.png"
    decoder_path = tmp_path / "decoders.py"
    decoder_path.write_text(DECODER_SOURCE)
    store, _ = train_store(
        tmp_path,
        {"mask_classes": NESTED_CLASSES},
        {"model.decoder": "decoders.py:PixelDecoder"},
        arms={"only": {"order": ["segmentation"], "data": {"image_size": 64}}},
    )
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-user"))

    with pytest.raises(InputError, match="--trust-code"):
        load_predictor(store)
    [prediction] = load_predictor(store, trust_code=True)([image])
    assert prediction.soft_masks["segmentation"].shape == (2, 64, 64)
    assert prediction.mask().shape == (2, 48, 48)

    decoder_path.write_text(DECODER_SOURCE.replace("ReLU", "GELU"))
    with pytest.raises(InputError, match="changed since these models were trained"):
        load_predictor(store, trust_code=True)

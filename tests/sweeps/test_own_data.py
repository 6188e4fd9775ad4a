"""The commands on a user's own data."""

import csv
import json

import numpy as np
import pytest
from helpers.builders import DatasetBuilder
from helpers.commands import run_command
from helpers.specs import make_spec
from PIL import Image

from stagesweep.analysis import Results
from stagesweep.data import InputError
from stagesweep.sweeps import explain, init, load_predictor, load_spec, plan, predict, run
from stagesweep.trainables.evaluation.predictions import read_predictions


def write_labelled_pairs(builder, encode=None):
    for index in range(12):
        name = f"{'ab'[index % 2]}/{index}"
        builder.write_pair(f"{name}.png", f"{name}_mask.png", encode=encode)


def make_builder_spec(builder, order, **settings):
    data = {"path": str(builder.root), "image_size": 32, "group": "image", **settings}
    return make_spec(builder.root, arms={"a": order}) | {"data": data}


def test_init_writes_the_inferred_templates_and_the_given_settings(builder, tmp_path):
    write_labelled_pairs(builder)
    builder.write_image("thumbnails/1.png")
    result = run_command(
        "init", builder.root, "--recipe", "quick", "--set", "data.ignore=thumbnails/*"
    )
    (tmp_path / "sweep.yaml").write_text(result.stdout)
    spec = load_spec(tmp_path / "sweep.yaml")
    assert spec.data.images == ("{label}/{id}.png",)
    assert spec.data.masks == ("{label}/{id}_mask.png",)
    assert (spec.data.ignore, list(spec.arms)) == (("thumbnails/*",), ["seg-first", "cls-first"])
    inspection = json.loads(run_command("inspect", tmp_path / "sweep.yaml", "--json").stdout)
    assert (inspection["masks"], inspection["ignored_files"]) == (12, {"thumbnails/1.png": 1})


def test_init_does_not_write_templates_that_would_hide_a_problem(builder, tmp_path):
    write_labelled_pairs(builder)
    builder.write_mask("a/stray.png")
    (tmp_path / "sweep.yaml").write_text(init(builder.root, "quick"))
    with pytest.raises(InputError, match=r"a/stray\.png"):
        plan(tmp_path / "sweep.yaml")


def test_inspect_rejects_an_unknown_sheet_format_and_writes_a_known_one(builder, tmp_path):
    write_labelled_pairs(builder)
    result = run_command("inspect", builder.root, "--sheet", tmp_path / "x.foo")
    assert result.returncode == 2
    assert "must end in one of .png" in result.stderr
    result = run_command("inspect", builder.root, "--sheet", tmp_path / "x.png")
    assert "Masks: {label}/{id}_mask.png" in result.stdout
    assert (np.asarray(Image.open(tmp_path / "x.png")) == (0, 220, 255)).all(axis=2).any()


def test_plan_rejects_segmentation_of_mask_values_that_never_share_a_file(builder):
    values = iter([1, 2] * 6)
    write_labelled_pairs(builder, lambda mask: mask * np.uint8(next(values)))
    with pytest.raises(InputError, match=r"values 1, 2 are one class or several.*data\.mask_cl"):
        plan(make_builder_spec(builder, ["segmentation"]))
    assert plan(make_builder_spec(builder, ["multiclass"])).status.counts["waiting"] == 1
    spec = make_builder_spec(builder, ["segmentation"], mask_classes={"foreground": "any"})
    assert plan(spec).status.counts["waiting"] == 1
    spec = make_builder_spec(builder, ["segmentation"], mask_classes={"1": ["1"], "2": ["2"]})
    assert plan(spec).sweep.get_stages("a", 0)[0].data.mask_coding.is_exclusive


def test_plan_rejects_segmentation_of_masks_that_are_all_empty(builder):
    write_labelled_pairs(builder, lambda mask: np.zeros_like(mask))
    with pytest.raises(InputError, match="every mask is empty"):
        plan(make_builder_spec(builder, ["segmentation"]))


def test_load_spec_requires_quotes_around_a_template_in_a_file_but_not_in_a_change(
    builder, tmp_path
):
    spec = load_spec(make_builder_spec(builder, ["multiclass"]), ["data.images={label}/{id}.png"])
    assert spec.data.images == ("{label}/{id}.png",)
    (tmp_path / "sweep.yaml").write_text("data:\n  path: x\n  images: {label}/{id}.png\n")
    with pytest.raises(InputError, match="Put quotes around path templates"):
        load_spec(tmp_path / "sweep.yaml")


def test_plan_rejects_multiclass_on_findings_and_init_proposes_multilabel(builder):
    for index in range(8):
        builder.write_image(f"{index}.png")
    builder.write_table("t.csv", "image,label", ([i, ("a", "a|b")[i % 2]] for i in range(8)))
    with pytest.raises(InputError, match="several findings"):
        plan(make_builder_spec(builder, ["multiclass"]))
    assert "pretrained: [multilabel]" in init(builder.root, "quick")


def test_plan_validates_augmentations_on_the_smallest_images(builder):
    for index in range(12):
        pixels = builder.make_image()
        builder.write_image(f"{'ab'[index % 2]}/{index}.png", pixels if index > 9 else pixels[:32])
    spec = make_builder_spec(builder, ["multiclass"])
    assert (
        plan(spec, changes={"train.augment": [{"OneOf": ["Blur", "D4"]}]}).unshared_stage_count == 1
    )
    with pytest.raises(InputError, match="has no 'Blurr'"):
        plan(spec, changes={"train.augment": ["Blurr"]})
    with pytest.raises(InputError, match="cached at 40x40"):
        plan(spec, changes={"train.augment": [{"RandomCrop": {"height": 32, "width": 60}}]})


def test_predict_uses_the_training_intensity_range_on_16_bit_volumes(tmp_path):
    builder = DatasetBuilder(tmp_path / "data")
    for index in range(12):
        mask = np.stack([builder.make_mask() for _ in range(3)], -1)
        voxels = np.stack([builder.make_image(mask[..., z]) for z in range(3)], -1)
        name = f"{'ab'[index % 2]}/{index}"
        builder.write_nifti(f"{name}.nii.gz", voxels.astype(np.int16) * (2 + index % 2) - 700)
        builder.write_nifti(f"{name}_seg.nii.gz", mask.astype(np.uint8))
    store = tmp_path / "store"

    outcome = run(make_builder_spec(builder, ["segmentation", "multiclass"]), store, quiet=True)

    assert outcome.failures == []
    results = Results.read(store)
    score_id = results.manifest.runs[0].find_score("multiclass", "test")
    saved = read_predictions(results.store.get_score_files(*score_id).predictions_path)
    path = builder.root / saved.images[0].partition("#")[0]
    predictions = list(load_predictor(store)([path]))
    probabilities = [
        list(prediction.probabilities["multiclass"].values()) for prediction in predictions
    ]
    assert [prediction.frame for prediction in predictions] == [0, 1, 2]
    saved_probabilities = saved.outputs["multiclass"].probabilities
    assert probabilities == pytest.approx(saved_probabilities[:3], abs=1e-3)
    table_path = predict(store, builder.root, to=tmp_path / "predictions")
    rows = list(csv.DictReader(table_path.read_text().splitlines()))
    assert (len(rows), rows[1]["image"]) == (36, "a/0.nii.gz#0001")
    assert Image.open(table_path.parent / rows[1]["segmentation"]).size == (64, 64)
    assert "Grad-CAM" in explain(store, quiet=True).read_text()

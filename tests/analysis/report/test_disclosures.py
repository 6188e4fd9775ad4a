"""What the report must disclose, and what it must not pair."""

import json
import shutil

from helpers.specs import make_spec
from helpers.sweeps import finish_sweep
from PIL import Image

from stagesweep.analysis import Results, write_report
from stagesweep.analysis.answer import build_sweep_answer


def test_write_report_states_that_the_data_were_subsampled(lesions, tmp_path):
    spec = make_spec(lesions, arms={"a": ["multiclass"]})
    report = finish_sweep(spec, tmp_path, ["data.limit=40"]).report
    methods = report.with_name("report.md").read_text().partition("## Methods")[2]
    assert "subsample of 40 of the 60 groups" in methods


def test_build_sweep_answer_says_images_for_data_that_is_split_by_image(finished_store):
    results = Results.read(finished_store[1])
    results.manifest.data["sources"][0]["grouping"] = "image"
    answer = build_sweep_answer(results)
    assert "not on new images" in answer.details
    assert "patients" not in answer.sentence + answer.details
    assert any("split by image, not by patient" in limit for limit in answer.limits)


def test_build_sweep_answer_states_the_folds_and_scores_a_single_arm(lesions, tmp_path):
    spec = make_spec(lesions, arms={"a": ["multiclass"]}, seeds=2)
    answer = build_sweep_answer(finish_sweep(spec, tmp_path, ["data.split.folds=3"]).results)
    assert answer.sentence.startswith("On new patients, the multiclass accuracy of a is ")
    assert "like those in these 2 of 3 folds" in answer.details
    assert "a training set of this size" in answer.details


def test_write_report_warns_of_pairs_that_differ_in_hardware(finished_store):
    _, out = finished_store
    assert "device or precision" not in (out / "report/index.html").read_text()
    path = next(out.glob("stages/binary-*/result.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "NVIDIA H100"}))
    page = write_report(out).read_text()
    assert "At seed 0, chain and single differ in device or precision" in page


def test_write_report_gives_no_interval_across_one_seed(shared_store):
    _, out = shared_store
    page = (out / "report/index.html").read_text()
    assert "at one seed" in page
    assert " 0% interval" not in page
    assert "(0%)" not in page


def test_build_exploratory_table_excludes_arms_on_other_data(lesions, own_lesions, tmp_path):
    for path in own_lesions.glob("images/*"):
        Image.open(path).rotate(180).save(path)
    shutil.rmtree(own_lesions / "masks")
    table = own_lesions / "labels.csv"
    rows = (line.split(",") for line in table.read_text().splitlines())
    table.write_text("\n".join(",".join([image, *rest]) for image, _, *rest in rows))
    arms = {
        "first": ["multiclass"],
        "second": {"order": ["multiclass"], "train": {"lr": 0.01}},
        "other-data": {
            "order": ["multiclass"],
            "stages": {"multiclass": {"data": str(own_lesions)}},
        },
    }
    report = finish_sweep(make_spec(lesions, arms=arms), tmp_path / "out").report
    markdown = report.with_name("report.md").read_text()
    section = markdown.partition("Exploratory:")[2].partition("##")[0]
    assert "| first | second |" in section
    assert "other-data" not in section

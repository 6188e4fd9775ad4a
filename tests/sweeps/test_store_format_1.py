"""A store that the first release wrote must open, report, predict and resume."""

import csv
import json
import tarfile

import numpy as np
import pytest
from helpers.files import ROOT
from helpers.local_executor import run_in_process
from helpers.sweeps import read_done_stages, run_until_training

from stagesweep.analysis import write_report
from stagesweep.sweeps import explain, load_predictor, plan, status


@pytest.fixture
def sweep_directory(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/store_v1/sweep.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_status_lists_every_stage_as_done(sweep_directory):
    counts = status(sweep_directory / "store").counts
    assert counts["done"] == sum(counts.values()) == 15


def test_write_report_keeps_the_comparisons_the_search_and_the_explanation(sweep_directory):
    report_directory = write_report(sweep_directory / "store").parent
    [expected] = read_rows(sweep_directory / "comparisons.csv")
    [actual] = read_rows(report_directory / "comparisons.csv")
    assert {column: actual[column] for column in expected} == expected
    for figure in ("search-history", "tsne-multiclass-only"):
        assert list(report_directory.rglob(f"*{figure}.svg")), figure
    assert "Grad-CAM for the true class" in (report_directory / "images.html").read_text()


def test_load_predictor_reproduces_the_released_predictions(sweep_directory):
    expected = json.loads((sweep_directory / "predictions.json").read_text())
    predictor = load_predictor(sweep_directory / "store", "cls-first")
    predictions = predictor([sweep_directory / name for name in expected])
    for prediction, released in zip(predictions, expected.values(), strict=True):
        for task, probabilities in released["probabilities"].items():
            assert prediction.probabilities[task] == pytest.approx(probabilities, abs=1e-4)
        soft_mask = np.array(released["soft_mask"])
        assert prediction.soft_masks["segmentation"] == pytest.approx(soft_mask, abs=1e-3)


def test_run_archives_a_finished_search_whose_data_changed(sweep_directory):
    store = sweep_directory / "store"
    table = sweep_directory / "data/labels.csv"
    results = read_rows(store / "results.csv")
    table.write_text(table.read_text().replace(",nevus,", ",keratosis,"))
    run_until_training(sweep_directory / "sweep.yaml", store)
    archived = read_rows(store / "history/1/results.csv")
    assert [row for row in archived if not row["metric"].endswith("@final")] == results
    assert len(archived) == 2 * len(results)
    assert (store / "history/1/best.yaml").exists()


def test_run_resumes_without_training(sweep_directory):
    spec = sweep_directory / "sweep.yaml"
    store = sweep_directory / "store"
    stages = read_done_stages(store)
    splits = read_rows(store / "splits.csv")
    results = read_rows(store / "results.csv")

    assert plan(store / "best.yaml", store).status.counts["done"] == 8
    outcome = run_in_process(spec, store)

    assert outcome.failures == []
    assert not (store / "history").exists()
    assert not outcome.results.manifest.plan_changes
    assert read_done_stages(store) == stages
    assert read_rows(store / "splits.csv") == splits
    assert [row for row in results if row not in read_rows(store / "results.csv")] == []
    scores = outcome.results.get_scores("test")
    for metric in ("segmentation.hd95", "multiclass.mcc", "multiclass.ece@final"):
        assert {len(by_seed) for by_seed in scores[metric].values()} == {2}
    assert explain(store, quiet=True).exists()

"""`explain`, `predict` and `compare` on a cross-validated sweep whose data was moved."""

import csv
import shutil
from dataclasses import asdict
from unittest import mock

import numpy as np
import pytest
from helpers.local_executor import run_in_process
from helpers.specs import make_spec

from stagesweep.analysis import CompareSettings, Results, compare_file, write_report
from stagesweep.analysis.explainability.worst_cases import WorstCases, list_worst_case_sources
from stagesweep.data import InputError, generate_lesions
from stagesweep.sweeps import explain, predict

SEEDS = [7, 3, 5, 1]
ARMS = {
    "a": {"order": ["segmentation"], "train": {"lr": 1e-2}},
    "b": ["segmentation"],
    "b-copy": ["segmentation"],
}


@pytest.fixture(scope="module")
def directory(lesions, tmp_path_factory):
    """Has the store `out`, and its data in `moved`. Fold 0 has the seeds 7 and 1."""
    directory = tmp_path_factory.mktemp("folds")
    data = shutil.copytree(lesions, directory / "data")
    spec = make_spec(data, arms=ARMS, seeds=SEEDS, compare={"baseline": "a"})
    spec["data"]["split"] = {"folds": 3}
    external = generate_lesions(directory / "external", lesion_count=12, seed=1)
    spec["data"]["external"] = {"other": {"path": str(external), "shared_ids": False}}
    run_in_process(spec, directory / "out").results.write_tables()
    data.rename(directory / "moved")
    return directory


@pytest.fixture(scope="module")
def results(directory):
    with mock.patch("stagesweep.sweeps.api.explain.write_report"):
        explain(directory / "out", directory / "moved", quiet=True)
    return Results.read(directory / "out")


def test_explain_shows_the_lowest_dice_of_all_folds_with_the_model_that_tested_it(results):
    sources = list_worst_case_sources(results)
    assert [source.arms for source in sources] == [["a"], ["b", "b-copy"]]
    for source in sources:
        tested = {}
        for run in results.manifest.runs:
            if run.arm == source.arms[0] and run.seed != 1:
                predictions = results.read_predictions(run, "segmentation")
                scores = predictions.outputs["segmentation"].arrays["dice"]
                tested |= {
                    n: (s, run.fold) for n, s in zip(predictions.images, scores, strict=True)
                }
        cases = WorstCases.read(source.path)
        assert list(cases.scores) == sorted(score for score, _ in tested.values())[:6]
        assert [tested[name] for name in cases.names] == [
            *zip(cases.scores, cases.folds, strict=True)
        ]
        intersections = (cases.true_masks & cases.predicted_masks).sum((1, 2, 3))
        areas = cases.true_masks.sum((1, 2, 3)) + cases.predicted_masks.sum((1, 2, 3))
        assert 2 * intersections / areas == pytest.approx(cases.scores, abs=1e-3)


def test_write_report_names_the_worst_cases_only_on_the_images_page(results):
    report_directory = write_report(results.store.root).parent
    page = (report_directory / "images.html").read_text()
    assert "the lowest Dice" in page
    assert "images.html" in (report_directory / "index.html").read_text()
    for path in report_directory.rglob("*.*"):
        assert path.name == "images.html" or b"lesion000" not in path.read_bytes()


def test_explain_asks_for_moved_data(directory):
    with pytest.raises(InputError, match="--data"):
        explain(directory / "out", quiet=True)


@pytest.mark.parametrize(
    ("seed", "expected"), [(5, "seed 5: the model of fold 2"), (None, "4 seeds of a, from 3 of 3")]
)
def test_predict_names_the_fold_and_needs_no_data(directory, tmp_path, capsys, seed, expected):
    image = next(directory.glob("external/images/*"))
    table_path = predict(directory / "out", image, "a", seed, tmp_path / "predictions")
    [row] = csv.DictReader(table_path.read_text().splitlines())
    assert (table_path.parent / row["segmentation"]).exists()
    assert expected in capsys.readouterr().err


def test_compare_file_reproduces_the_sweeps_comparisons(directory):
    results = Results.read(directory / "out")
    settings = CompareSettings(metrics=results.settings.metrics, baseline="a")
    family = compare_file(directory / "out/results.csv", settings)
    assert len(family.comparisons) == 2
    for actual, expected in zip(family.comparisons, results.family.comparisons, strict=True):
        assert (actual.n, actual.population_method) == (3, "folds")
        # Only the saved predictions tell whether seeds or groups limit the test.
        ignored = {"population_limit": None}
        assert asdict(actual) | ignored == pytest.approx(asdict(expected) | ignored)


@pytest.mark.parametrize("split", ["other", "validation"])
def test_compare_file_gives_no_population_verdict_unless_the_folds_are_test_sets(directory, split):
    settings = CompareSettings(metrics=["segmentation.iou"], split=split)
    comparison, *_ = compare_file(directory / "out/results.csv", settings).comparisons
    assert (comparison.n, comparison.population_p) == (3, None)
    assert np.isfinite(comparison.p)

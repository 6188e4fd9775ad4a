"""`compare` on tables of cross-validation scores."""

import json

import numpy as np
import pytest
from helpers.commands import run_command
from scipy import stats

from stagesweep.analysis import compare_file
from stagesweep.data import InputError

SCORES = np.random.default_rng(0).normal([[[0.83]], [[0.8]]], 0.02, (2, 8, 3)).round(4)
"""[arm, fold, seed]"""
CELLS = [("ab"[arm], fold, seed, value) for (arm, fold, seed), value in np.ndenumerate(SCORES)]
LAYOUTS = {
    "long": ("arm,fold,seed,metric,value", [(a, f, s, "dice", v) for a, f, s, v in CELLS]),
    "by metric": ("method,Fold,seed,dice", CELLS),
    "own seeds": ("arm,fold_id,seed,dice", [(a, f, f"{a}{f}{s}", v) for a, f, s, v in CELLS]),
    "wide": ("fold,seed,a,b", [(f, s, *SCORES[:, f, s]) for f, s in np.ndindex(8, 3)]),
    "no seeds": ("fold,a,b", [(f"Fold {f}", *SCORES[:, f].mean(1)) for f in range(8)]),
    "summary": ("arm,fold,seed,dice", [*CELLS, ("a", "mean", 0, 0.8), ("b", "all", 0, 0.8)]),
}


def write_table(directory, header, rows):
    path = directory / "scores.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def compute_expected_p_value(fold_count):
    differences = (SCORES[0] - SCORES[1]).mean(1)
    variance = differences.var(ddof=1) * (1 / 8 + 1 / (fold_count - 1))
    return 2 * stats.t.sf(abs(differences.mean()) / variance**0.5, 7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_compare_file_tests_the_folds_means(tmp_path, layout):
    [comparison] = compare_file(write_table(tmp_path, *LAYOUTS[layout])).comparisons
    assert (comparison.n, comparison.population_method) == (8, "folds")
    assert comparison.population_p == pytest.approx(compute_expected_p_value(8))


def test_compare_command_takes_the_number_of_folds_that_exist(tmp_path):
    path = write_table(tmp_path, *LAYOUTS["wide"])
    assert "--folds" in " ".join(compare_file(path).notes)
    output = json.loads(run_command("compare", path, "--folds", 10, "--json").stdout)
    assert output["comparisons"][0]["population_p"] == pytest.approx(compute_expected_p_value(10))
    assert output["fold_count"] == 10


def test_compare_file_names_a_fold_that_an_arm_lacks(tmp_path):
    rows = [cell for cell in CELLS if cell[:2] != ("b", 3)]
    [comparison] = compare_file(write_table(tmp_path, "arm,fold,seed,dice", rows)).comparisons
    assert (comparison.n, comparison.population_verdict) == (7, None)
    assert "missing in 1 of 8 folds" in comparison.population_note


@pytest.mark.parametrize(
    ("rows", "fold_count", "message"),
    [
        ([*CELLS, ("a", "", 9, 0.8)], None, "line 50: the fold is empty"),
        (CELLS, 5, "has 8 folds"),
        ([(arm, "", seed, value) for arm, f, seed, value in CELLS if f == 0], 5, "have no fold"),
        ([*CELLS, CELLS[5]], None, "seed 2 in fold 1 twice"),
    ],
)
def test_compare_file_refuses_inconsistent_folds(tmp_path, rows, fold_count, message):
    with pytest.raises(InputError, match=message):
        compare_file(write_table(tmp_path, "arm,fold,seed,dice", rows), folds=fold_count)


def test_compare_command_limits_a_table_without_folds_to_its_test_set(tmp_path):
    path = write_table(tmp_path, "seed,a,b", [(f, *SCORES[:, f, 0]) for f in range(8)])
    assert "this test set" in run_command("compare", path).stdout
    assert compare_file(path).comparisons[0].population_verdict is None


@pytest.mark.parametrize(
    ("metric", "lower_is_better", "unit"),
    [
        ("segmentation.hd95", True, "pixels"),
        ("segmentation.nsd.cup", False, "fraction"),
        ("multiclass.mcc", False, "coefficient"),
        ("multiclass.brier", True, "coefficient"),
        ("binary.sensitivity_at_95_specificity", False, "fraction"),
    ],
)
def test_compare_file_knows_a_sweeps_metrics(tmp_path, metric, lower_is_better, unit):
    info = compare_file(write_table(tmp_path, f"arm,fold,seed,{metric}", CELLS)).metrics[metric]
    assert (info.lower_is_better, info.unit, info.is_assumed) == (lower_is_better, unit, False)

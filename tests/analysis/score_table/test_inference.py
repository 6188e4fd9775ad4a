"""What `compare` infers from a table: directions, units, and which columns hold scores."""

import json

import pytest
from helpers.commands import run_command

from stagesweep.analysis import CompareSettings, compare_file
from stagesweep.data import InputError

NOISE = [0.003, 0.001, 0.007, 0.002, 0.005, 0.004, 0.008, 0.006]


@pytest.fixture
def write_scores(tmp_path):
    def write_table(header, rows):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "scores.csv").write_text("\n".join(lines) + "\n")
        return tmp_path / "scores.csv"

    return write_table


def list_long_rows(**values_by_metric):
    return [
        [arm, seed, metric, round(values[index] + noise * (1 + index), 4)]
        for metric, values in values_by_metric.items()
        for index, arm in enumerate(("ours", "theirs"))
        for seed, noise in enumerate(NOISE)
    ]


def list_verdicts(family):
    return [(c.metric, c.verdict) for c in family.comparisons]


@pytest.mark.parametrize(
    "name",
    [
        "HD95",
        "hd95 (mm)",
        "95HD",
        "loss",
        "valLoss",
        "dice_loss",
        "ASSD",
        "error rate",
        "ECE",
        "FPR@95TPR",
        "1-Dice",
        "Val (loss)",
        "x ↓",
    ],
)
def test_compare_file_infers_that_lower_is_better(write_scores, name):
    path = write_scores(
        "arm,seed,metric,value", list_long_rows(dice=(0.9, 0.8), **{name: (0.2, 0.6)})
    )
    assert list_verdicts(compare_file(path)) == [("dice", "better"), (name, "better")]


@pytest.mark.parametrize(
    "name",
    [
        "mIoU",
        "surface_dice",
        "AUC",
        "F1",
        "multiclass.recall.error",
        "loss.accuracy",
        "test_neg_log_loss",
        "neg_recall",
        "Normalized Surface Distance",
        "1-error",
        "sensitivity_at_1_false_positive",
    ],
)
def test_compare_file_infers_that_higher_is_better(write_scores, name):
    family = compare_file(
        write_scores("arm,seed,metric,value", list_long_rows(**{name: (0.9, 0.8)}))
    )
    assert (list_verdicts(family), family.notes) == ([(name, "better")], [])


def test_compare_command_prints_and_overrides_each_metrics_direction(write_scores):
    path = write_scores("arm,seed,metric,value", list_long_rows(hd95=(3, 6), custom=(0.2, 0.6)))
    stdout = run_command("compare", path).stdout
    assert "hd95: lower is better" in stdout
    assert "custom: higher is better (assumed)" in stdout
    options = ["--lower-is-better-for=Custom", "--higher-is-better-for=hd95", "--json"]
    output = json.loads(run_command("compare", path, *options).stdout)
    assert [c["verdict"] for c in output["comparisons"]] == ["worse", "better"]
    assert output["metrics"]["custom"]["lower_is_better"]


@pytest.mark.parametrize("suffix", ["%", ""])
@pytest.mark.parametrize(("margin", "verdict"), [(1, "better"), (10, "equivalent")])
def test_compare_file_takes_the_margin_in_the_tables_unit(write_scores, suffix, margin, verdict):
    rows = [
        [seed, f"{95 + 100 * noise:g}{suffix}", f"90{suffix}"] for seed, noise in enumerate(NOISE)
    ]
    family = compare_file(write_scores("seed,a,b", rows), CompareSettings(margin=margin))
    assert list_verdicts(family) == [("value", verdict)]


def test_compare_file_infers_a_dotted_names_unit_from_its_values(write_scores):
    path = write_scores("arm,seed,metric,value", list_long_rows(**{"val.accuracy": (95, 90)}))
    assert list_verdicts(compare_file(path, CompareSettings(margin=1))) == [
        ("val.accuracy", "better")
    ]


def test_compare_file_ignores_parenthesized_text_that_is_not_a_unit(write_scores):
    rows = list_long_rows(**{"Dice (ET)": (0.9, 0.6), "Dice (WT)": (0.9, 0.6)})
    path = write_scores("arm,seed,metric,value", rows)
    assert len(compare_file(path, CompareSettings(margin=0.01)).comparisons) == 2
    with pytest.raises(InputError, match=r"write 0\.01"):
        compare_file(path, CompareSettings(margin=1))


def test_compare_file_needs_a_margin_for_each_unit(write_scores):
    path = write_scores("arm,seed,metric,value", list_long_rows(dice=(0.9, 0.8), hd95=(3, 3.2)))
    with pytest.raises(InputError, match="One margin cannot serve"):
        compare_file(path, CompareSettings(margin=0.5))
    stdout = run_command(
        "compare", path, "--margin=dice=0.01", "--margin=HD95=0.5", "--json"
    ).stdout
    assert [c["verdict"] for c in json.loads(stdout)["comparisons"]] == ["better", "equivalent"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("epochs", 30),
        ("Time (s)", 81.5),
        ("notes", "fine"),
        ("size", 224),
        ("diff", 0.1),
        ("wd", 0.0001),
        ("started", "2026-01-05"),
        ("epochs_trained", 1),
    ],
)
def test_compare_file_excludes_and_reports_a_wide_tables_other_columns(write_scores, name, cell):
    rows = [[seed, 0.9 + noise, cell, 0.8] for seed, noise in enumerate(NOISE)]
    family = compare_file(write_scores(f"seed,model,{name},baseline", rows))
    assert [(c.a, c.b) for c in family.comparisons] == [("model", "baseline")]
    assert f"not taken as arms: {name}." in family.notes[0]


@pytest.mark.parametrize(
    "header", ["method,seed,accuracy", "Model,Fold,accuracy", "arm,fold,accuracy"]
)
def test_compare_file_reads_a_column_for_each_metric(write_scores, header):
    rows = [
        [arm, seed, value, 1 - value, 30] for arm, seed, _, value in list_long_rows(m=(0.9, 0.8))
    ]
    family = compare_file(write_scores(f"{header},loss,epochs", rows))
    assert list_verdicts(family) == [("accuracy", "better"), ("loss", "better")]


@pytest.mark.parametrize("header", ["LR,SVM,RF", "max,avg,gem", "step,cosine,constant"])
def test_compare_file_accepts_arms_named_like_hyperparameters(write_scores, header):
    rows = [[seed, 0.7 + noise, 0.9 - noise, 0.8 + 2 * noise] for seed, noise in enumerate(NOISE)]
    assert len(compare_file(write_scores(f"seed,{header}", rows)).comparisons) == 3


def test_compare_file_excludes_standard_deviations_and_hyperparameters(write_scores):
    rows = [
        [arm, seed, value, value / 9, len(arm)]
        for arm, seed, _, value in list_long_rows(m=(0.9, 0.8))
    ]
    family = compare_file(write_scores("method,seed,dice,dice_std,depth", rows))
    assert list_verdicts(family) == [("dice", "better")]
    assert family.notes == ["Columns that are not taken as metrics: dice_std, depth."]


def test_compare_file_averages_the_seeds_of_a_fold(write_scores):
    rows = [[fold, seed, 0.9 + NOISE[seed], 0.8] for fold in range(3) for seed in range(4)]
    [comparison] = compare_file(write_scores("fold,seed,a,b", rows)).comparisons
    assert (comparison.n, comparison.verdict) == (3, "inconclusive")


def test_compare_command_states_that_the_confidence_level_is_a_lower_bound(write_scores):
    path = write_scores("seed,a,b", [[0, 2, 1], [1, 2, 1]])
    assert "at least the level" in run_command("compare", path).stdout


def test_compare_file_gives_no_interval_for_one_seed(write_scores):
    path = write_scores("seed,a,b", [[0, 0.9, 0.8]])
    [comparison] = compare_file(path).comparisons
    assert (comparison.ci_low, comparison.ci_high, comparison.ci_level) == (None, None, None)
    assert "0%" not in run_command("compare", path).stdout

"""The file formats that `compare` reads, and its errors for those that it cannot."""

import json
import random

import pytest
from helpers.commands import list_loaded_modules, run_command

from stagesweep.analysis import compare_file
from stagesweep.data import InputError

OLD_SCORES = [0.80, 0.82, 0.79, 0.85, 0.81, 0.83, 0.78, 0.84]
NEW_SCORES = [0.83, 0.84, 0.83, 0.86, 0.86, 0.89, 0.85, 0.92]
ROWS = [
    f"{arm},{seed},{value}"
    for arm, values in (("new", NEW_SCORES), ("old", OLD_SCORES))
    for seed, value in enumerate(values)
]
LONG_CSV = "\n".join(["arm,seed,value", *ROWS]) + "\n"
WIDE_CSV = "seed,new,old\n" + "".join(
    f"{seed},{new},{old}\n"
    for seed, (new, old) in enumerate(zip(NEW_SCORES, OLD_SCORES, strict=True))
)


def compare_content(directory, content):
    path = directory / "scores.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return compare_file(path)


@pytest.mark.parametrize(
    "content",
    [
        WIDE_CSV,
        WIDE_CSV.replace(",", ";").replace(".", ","),
        LONG_CSV.replace(",", "\t"),
        "\ufeff" + LONG_CSV.replace("\n", "\r\n"),
        LONG_CSV.replace("arm,seed,value", "Arm,SEED,Value").replace("old,3", "Old,3"),
        LONG_CSV.replace(",", " , "),
        LONG_CSV.replace("\n", "\n,,\n\n"),
        "Scores by seed, week 3\n\n" + LONG_CSV,
        "\n".join(["arm,seed,value", ROWS[0], *random.Random(0).sample(ROWS[1:], 15)]),
        LONG_CSV.replace("old,3", "old,3.0").replace("old,4", "old,04"),
        LONG_CSV.replace(",0.", ",")
        .replace("\n", "%\n")
        .replace("value%", "value")
        .replace(",8%", ",80%"),
        "".join(f"{index or ''},{line}\n" for index, line in enumerate(WIDE_CSV.splitlines())),
        WIDE_CSV + "Mean,0.86,0.815\n",
    ],
)
def test_compare_file_reads_each_spreadsheet_dialect(tmp_path, content):
    expected = compare_content(tmp_path, LONG_CSV).comparisons
    assert compare_content(tmp_path, content).comparisons == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG_CSV + "old,3,0.5\n", "lines 13 and 18: old has seed 3 twice"),
        (LONG_CSV.replace("0.92", "high"), "line 9: 'high' is not a plain number"),
        (LONG_CSV.replace("0.92", "inf"), "'inf' is not a plain number"),
        (LONG_CSV.replace("0.92", "92%"), "lacks the %"),
        (LONG_CSV.replace("0.92", "0,92"), "line 9: 4 cells under 3"),
        ("seed;a;b\n1;1,234;987\n", "decimals or thousands"),
        (LONG_CSV.replace("seed", "run"), "a seed column"),
        (LONG_CSV.encode("utf-16"), "CSV UTF-8"),
        ("arm,seed,value\na,1,1\nb,2,1\n", "no two arms share a seed"),
        ("arm,seed,split,value\na,1,x,1\nb,1,y,1\n", "--split"),
        ("seed,a\n1,1\n", "2 to 50 arms"),
    ],
)
def test_compare_file_rejects_an_invalid_table(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        compare_content(tmp_path, content)


def test_compare_file_reports_empty_cells_and_unmatched_seeds(tmp_path):
    family = compare_content(tmp_path, LONG_CSV.replace("old,2,0.79", "old,2,") + "old,9,0.8\n")
    assert family.comparisons[0].n == 7
    for expected in (
        "line 12 (old, seed 2)",
        "old has no score for seed 2",
        "new has no score for seed 9",
    ):
        assert expected in " ".join(family.notes)


def test_compare_command_prints_verdicts_without_slow_imports(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text(WIDE_CSV.replace("new", "[red]new"))
    [comparison] = json.loads(run_command("compare", path, "--json").stdout)["comparisons"]
    expected = {
        "a": "[red]new",
        "b": "old",
        "n": 8,
        "w_plus": 36,
        "p": 2 / 256,
        "verdict": "better",
    }
    assert expected.items() <= comparison.items()
    assert "old is better than [red]new" in run_command("compare", path, "--lower-is-better").stdout
    assert run_command("compare", path, "--side", "up").returncode == 2
    assert not {"torch", "ray", "pandas", "matplotlib"} & list_loaded_modules("compare", path)


def test_compare_file_keeps_the_arm_order_if_the_first_cell_is_empty(tmp_path):
    family = compare_content(tmp_path, "seed,ours,theirs\n0,,1\n1,3,1\n2,4,1\n")
    [comparison] = family.comparisons
    assert (comparison.a, comparison.n, comparison.effect) == ("ours", 2, 2.5)


def test_compare_file_skips_a_total_row_and_normalizes_unicode(tmp_path):
    content = "arm,seed,value\n\u00e9,1,2\ne\u0301,2,3\nmax,1,1\nmax,2,1\nTotal,6,7\n"
    family = compare_content(tmp_path, content)
    assert [(c.a, c.b, c.n) for c in family.comparisons] == [("\u00e9", "max", 2)]
    assert "line 6 (Total)" in family.notes[0]

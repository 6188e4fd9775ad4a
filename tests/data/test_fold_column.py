import json

import pytest
from helpers import layouts
from helpers.builders import DatasetBuilder
from helpers.commands import run_command
from PIL import Image

from stagesweep.data import DataConfig, InputError, load_datasets

ROW_COUNT = 24
FOLDS = [index // 2 % 3 for index in range(ROW_COUNT)]


@pytest.fixture
def builder(tmp_path):
    """Images of 12 patients, with two each."""
    builder = DatasetBuilder(tmp_path / "data")
    for index in range(ROW_COUNT):
        builder.write_image(f"{index:02}.png")
    return builder


def write_folds(builder, cells, column="fold", extra_rows=()):
    rows = [(f"{i:02}.png", "ab"[i // 12], f"p{i // 2}", cell) for i, cell in enumerate(cells)]
    builder.write_table("labels.csv", f"image,label,patient,{column}", [*rows, *extra_rows])


def load_collection(builder, **settings):
    return load_datasets(builder.make_config(**settings))


def list_folds(collection):
    return [sample.fold for sample in collection.datasets["data"].samples]


@pytest.mark.parametrize(
    ("column", "cells", "names"),
    [
        ("fold", ["0", "1", "2"], "0 1 2"),
        ("kfold", ["1.0", "2.000", "3e+00"], "1 2 3"),
        ("CV Fold", ["fold_8", "Fold 09", "fold10"], "8 9 10"),
        ("fold_id", ["a", "B", "c"], "A B C"),
    ],
)
def test_load_datasets_reads_a_fold_column(builder, column, cells, names):
    write_folds(builder, [cells[fold] for fold in FOLDS], column)
    collection = load_collection(builder, split={"folds": 3})
    assert list_folds(collection) == FOLDS
    assert collection.summarize_sources()[0]["fold_names"] == tuple(names.split())
    assert {sample.fold for sample in collection.splits["data"]["test"].samples} == {0}


def test_load_datasets_takes_the_fold_count_from_a_named_column(builder):
    write_folds(builder, FOLDS, "round")
    collection = load_collection(builder, columns={"fold": "Round"}, split={"validation": 0.2})
    assert (collection.fold_count, list_folds(collection)) == (3, FOLDS)


def test_load_datasets_reads_a_named_fold_column_of_a_published_data_set(tmp_path):
    table = layouts.write_ham10000(tmp_path, range(28)) / "HAM10000_metadata.csv"
    header, *rows = table.read_text().splitlines()
    table.write_text("\n".join([f"{header},k", *(f"{r},{i // 14}" for i, r in enumerate(rows))]))
    collection = load_datasets(DataConfig(path=tmp_path, columns={"fold": "k"}))
    assert collection.datasets["data"].layout == "HAM10000"
    assert list_folds(collection) == [0] * 14 + [1] * 14


def test_load_datasets_uses_a_fold_column_only_on_request(builder):
    write_folds(builder, FOLDS, "visit")
    expected_ids = [split.id for split in load_collection(builder).splits["data"].values()]
    write_folds(builder, FOLDS)
    assert [split.id for split in load_collection(builder).splits["data"].values()] == expected_ids
    for notes in (builder.inspect_data().notes, load_collection(builder).notes):
        assert any("'fold' is not used" in note and "data.columns.fold" in note for note in notes)
    assert load_collection(builder, columns={"fold": []}, split={"folds": 4}).fold_count == 4


def test_load_datasets_reads_a_fold_column_of_split_names_as_the_split(builder):
    write_folds(builder, [("train", "val", "test")[fold] for fold in FOLDS])
    assert builder.inspect_data().splits == {"train": 8, "validation": 8, "test": 8}
    assert not load_collection(builder, split={"folds": 2}).tests_on_folds


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("fold", ["0", "1", "-1"]),
        ("fold", ["0", "1", "Test"]),
        ("split,fold", ["train,0", "val,1", "test,"]),
    ],
)
def test_load_datasets_takes_rows_marked_test_as_a_given_test_split(builder, column, cells):
    write_folds(builder, [cells[fold] for fold in FOLDS], column)
    collection = load_collection(builder, columns={"fold": "fold"})
    assert (collection.fold_count, collection.tests_on_folds) == (2, False)
    splits = [sample.split for sample in collection.datasets["data"].samples]
    assert splits == [("validation", "train", "test")[fold] for fold in FOLDS]
    assert builder.inspect_data(columns={"fold": "fold"}).has_test_split


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("fold", [1, *FOLDS[1:]], r"p0 \(00.png in fold 1, 01.png in fold 0\)"),
        ("fold", [-1, *FOLDS[1:]], r"p0 \(00.png in test, 01.png in train\)"),
        ("fold", ["", *FOLDS[1:]], r"no fold for 1 of 24 images: 00.png \(empty\)"),
        ("fold", [0.5, *FOLDS[1:]], r"00.png \('0.5'\)"),
        ("fold", [0] * ROW_COUNT, "must give 2 to 50 folds, but gives 1"),
        ("fold", [3, 3, *FOLDS[2:]], "folds gives 3, and the column 'fold' of data gives 4"),
        ("fold,kfold", [f"{fold},{fold}" for fold in FOLDS], "several fold columns: fold, kfold"),
        ("split,fold", [f"train,{fold - 1}" for fold in FOLDS], "but its split is train"),
    ],
)
def test_load_datasets_refuses_an_invalid_fold_column(builder, column, cells, message):
    write_folds(builder, cells, column)
    with pytest.raises(InputError, match=message) as error:
        load_collection(builder, split={"folds": 3})
    assert builder.inspect_data(split={"folds": 3}).problems == [str(error.value)]


def test_load_datasets_refuses_near_duplicates_in_two_folds(builder):
    write_folds(builder, FOLDS)
    Image.open(builder.root / "00.png").resize((80, 80)).save(builder.root / "02.png")
    with pytest.raises(InputError, match=r"00\.png in fold 0, 02\.png in fold 1"):
        load_collection(builder, split={"folds": 3})


def test_load_datasets_refuses_two_folds_for_one_image(builder):
    write_folds(builder, FOLDS, extra_rows=[("00.png", "a", "p0", 2)])
    with pytest.raises(InputError, match=r"00\.png \('0' and '2'\)"):
        load_collection(builder, split={"folds": 3})
    assert builder.inspect_data().problems == []


def test_load_datasets_suggests_a_column_for_a_misspelled_fold_column(builder):
    write_folds(builder, FOLDS, "round")
    with pytest.raises(InputError, match=r"data\.columns\.fold: .*'ruond'.*round"):
        load_collection(builder, columns={"fold": "ruond"})


def test_inspect_lists_each_fold_by_its_name(builder):
    write_folds(builder, [fold + 1 for fold in FOLDS])
    rows = list(builder.read_samples(split={"folds": 3}).values())
    assert list(rows[0])[-2:] == ["table.fold", "fold"]
    assert [row["fold"] for row in rows] == [str(fold + 1) for fold in FOLDS]
    arguments = ("inspect", builder.root, "--set", "data.columns.fold=fold")
    inspection = json.loads(run_command(*arguments, "--json").stdout)
    test_counts = {name: splits["test"]["images"] for name, splits in inspection["folds"].items()}
    assert (inspection["fold_column"], test_counts) == ("fold", {"1": 8, "2": 8, "3": 8})
    assert run_command(*arguments).stdout.count(" 8 (4)") == 3

"""Which subgroups the columns in `compare.subgroups` give."""

import pytest
from helpers.builders import DatasetBuilder

from stagesweep.data import InputError, load_datasets
from stagesweep.sweeps.subgroup_columns import define_levels

ROW_COUNT = 60
COLUMNS = {
    "Sex": lambda index: ("Male", "male ", "Male", "female", "FEMALE", "female")[index % 6],
    "Age (years)": lambda index: ("", "unknown")[index] if index < 2 else 20 + index,
    "grade": lambda index: ("10", "2", "2.0", "1")[index % 4],
    "pack_years": lambda index: max(index - 48, 0),
    "site": lambda index: f"rare{index}" if index < 6 else "north",
    "hospital_id": lambda index: 100 + index % 10,
    "accession_number": lambda index: 7_000_000 + index,
    "surname": lambda index: f"name{index // 2}",
    "weight": lambda index: '"1,200"' if index == 0 else 900 + index,
    "remarks": lambda index: "NA",
}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    builder = DatasetBuilder(tmp_path_factory.mktemp("columns"))
    rows = []
    for index in range(ROW_COUNT):
        builder.write_image(f"{index}.png")
        cells = [get_cell(index) for get_cell in COLUMNS.values()]
        rows.append([f"{index}.png", "b" if index > 1 else "a", f"p{index}", *cells])
    builder.write_table("labels.csv", ",".join(["image,dx,patient", *COLUMNS]), rows)
    return load_datasets(builder.make_config())


@pytest.mark.parametrize(
    ("name", "expected_levels", "expected_by_cell"),
    [
        ("sex", ["female", "Male"], {"MALE": "Male", "n/a": "(missing)", "x": "(other)"}),
        (
            "age_years",
            ["<37", "37 to <51", "51 to <65", "≥65"],
            {
                "36.9": "<37",
                "37": "37 to <51",
                "099Y": "≥65",
                "unknown": "(other)",
                "": "(missing)",
            },
        ),
        ("grade", ["1", "2", "10"], {"2.0": "2"}),
        ("pack_years", ["<1", "≥1"], {"0": "<1"}),
        ("site", ["north"], {"rare3": "(other)"}),
        ("hospital_id", [str(100 + index) for index in range(10)], {"103": "103"}),
        ("label", ["a", "b"], {"a": "a"}),
        ("DX", ["a", "b"], {"b": "b"}),
    ],
)
def test_define_levels_maps_each_cell_to_a_level(
    collection, name, expected_levels, expected_by_cell
):
    [levels] = define_levels([name], collection)
    labels = levels.column.levels
    assert labels == [*expected_levels, "(other)", "(missing)"]
    assert {cell: labels[levels.find_level(cell)] for cell in expected_by_cell} == expected_by_cell


def test_define_levels_lists_a_repeated_column_once_in_the_tables_spelling(collection):
    assert [each.column.name for each in define_levels(["sex", "SEX"], collection)] == ["Sex"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sx", "no column 'sx'.*Did you mean 'Sex'"),
        ("patient", "groups and splits cannot"),
        ("surname", "30 distinct values, and may identify patients"),
        ("accession_number", "60 distinct values, and may identify patients"),
        ("weight", "is ambiguous"),
        ("remarks", "every cell of the column 'remarks' is empty"),
    ],
)
def test_define_levels_rejects_an_unusable_column(collection, name, message):
    with pytest.raises(InputError, match=message):
        define_levels([name], collection)


def test_define_levels_takes_a_finding_as_a_column(builder):
    rows = []
    for index in range(20):
        builder.write_image(f"{index}.png")
        rows.append([f"{index}.png", f"p{index}", ("Mass|Edema", "Mass", "No Finding")[index % 3]])
    builder.write_table("labels.csv", "image,patient,findings", rows)
    finding, label = define_levels(["edema", "label"], load_datasets(builder.make_config()))
    assert finding.column.levels[:-2] == ["absent", "present"]
    assert label.column.levels[:-2] == ["Edema + Mass", "Mass", "no finding"]

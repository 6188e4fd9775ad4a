import openpyxl
import pytest
from helpers.builders import read_layout

from stagesweep.data import InputError, load_datasets

HEADER = ["image", "label", "patient_id"]
ROWS = [["images/007.png", "1", "01"], ["images/008.png", "0", "01"], ["images/x.1.png", "1", "b"]]
CSV_TEXT = "\n".join(",".join(row) for row in (HEADER, *ROWS))


@pytest.fixture
def table_builder(builder):
    """A builder whose directory has the images of `ROWS`, one mask and the table."""
    for name, *_ in ROWS:
        builder.write_image(name)
    builder.write_mask("masks/007_mask.png")
    builder.get_path("labels.csv").write_text(CSV_TEXT)
    return builder


@pytest.fixture
def write_rows(builder):
    """Write twelve images, and a table whose cells after the image are `format_row(index)`."""
    for index in range(12):
        builder.write_image(f"{index}.png")

    def write_table(header, format_row, name="table.csv", indices=range(12)):
        builder.write_table(name, header, ([f"{i}.png", *format_row(i)] for i in indices))

    return write_table


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT.replace(",", ";"),
        CSV_TEXT.replace(",", "\t"),
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace(",", " , ").replace("patient_id", "Patient ID").upper(),
        "My labels,,\n\n" + CSV_TEXT.replace("\n", "\n,,\n"),
        CSV_TEXT.replace(",1,", ",1.0,").replace(",0,", ",0.0,"),
        CSV_TEXT.replace("images/", "").replace(".png", ""),
        CSV_TEXT.replace("images/00", "").replace(".png", "").replace(",01", ",1"),
        CSV_TEXT.replace("images/", "C:\\study\\images\\"),
        "\n".join(",".join(reversed(row)) for row in (HEADER, *reversed(ROWS))),
        CSV_TEXT.replace("patient_id", "patient_id,").replace(",b", ",b,again"),
        CSV_TEXT.replace("image,", "Scan ID,"),
    ],
)
def test_read_dataset_gives_the_same_samples_for_every_csv_variant(table_builder, text):
    expected = read_layout(table_builder.root).samples
    table_builder.get_path("labels.csv").write_bytes(text.encode())
    assert read_layout(table_builder.root).samples == expected
    assert [bool(sample.masks) for sample in expected] == [True, False, False]


def test_read_dataset_gives_the_same_samples_for_a_workbook(table_builder):
    expected = read_layout(table_builder.root).samples
    table_builder.get_path("labels.csv").unlink()
    rows = [["Study labels"], [], HEADER, [7, 1, 1], [8, 0.0, 1], ["x.1", 1, "b"]]
    write_workbook(table_builder.get_path("labels.xlsx"), {"Legend": [["1 is ill"]], "Data": rows})
    assert read_layout(table_builder.root).samples == expected


def test_inspect_applies_a_merged_workbook_cell_to_each_of_its_rows(table_builder):
    workbook = openpyxl.Workbook()
    for row in (HEADER, [7, "a", "p1"], [8], ["x.1", "b", "p2"]):
        workbook.active.append(row)
    for cells in ("B2:B3", "C2:C3"):
        workbook.active.merge_cells(cells)
    workbook.save(table_builder.get_path("labels.xlsx"))
    inspection = table_builder.inspect_data(table="labels.xlsx")
    assert (inspection.classes, inspection.groups) == ({"a": 2, "b": 1}, 2)


def test_inspect_maps_columns_and_keeps_the_others_as_metadata(table_builder):
    rows = [[*row, index, 50 + index] for index, row in enumerate(ROWS)]
    table_builder.write_table("labels.csv", "scan,outcome,patient,lesion_id,age", rows)
    samples = table_builder.read_samples(columns={"image": "scan", "label": "outcome"}).values()
    assert [(row["label"], row["group"], row["age"]) for row in samples] == [
        ("1", "1", "50"),
        ("0", "1", "51"),
        ("1", "b", "52"),
    ]


def test_inspect_rejects_a_table_without_rows(table_builder):
    table_builder.write_table("labels.csv", ",".join(HEADER), [])
    with pytest.raises(InputError, match="lists no image"):
        table_builder.inspect_data()


def test_load_datasets_reports_all_problems_in_one_error(table_builder):
    rows = [*ROWS, ["images/gone.png", "1", "c"], ["images/008.png", "1", "01"]]
    table_builder.write_table("labels.csv", ",".join(HEADER), rows)
    table_builder.get_path("images/x.1.png").write_bytes(b"\x89PNG cut short")
    with pytest.raises(InputError) as error:
        load_datasets(table_builder.make_config())
    for text in ("Missing images (1): images/gone", "Conflicting rows", "x.1.png: not a readable"):
        assert text in str(error.value)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("01", "1.000", "1", "2"), {"1": 9, "2": 3}),
        (("01", "02"), {"01": 6, "02": 6}),
        (("-", "+", "++"), {"-": 4, "+": 4, "++": 4}),
        (("-", "a", "b"), {"a": 4, "b": 4}),
        (('"melanoma, NOS"', "melanoma", "nevus"), {"melanoma, NOS": 4, "melanoma": 4, "nevus": 4}),
    ],
)
def test_inspect_reads_classes_from_label_cells(builder, write_rows, cells, expected):
    write_rows("image,label", lambda i: [cells[i % len(cells)]])
    assert builder.inspect_data().classes == expected


@pytest.mark.parametrize(
    "cells",
    [
        ("No Finding", "Mass", "Edema", "Mass|Edema"),
        ("", "Mass", "Edema", "Edema; mass"),
        ("[]", "['Mass']", "['Edema']", "\"['Mass', 'Edema']\""),
    ],
)
def test_inspect_reads_findings_from_multilabel_cells(builder, write_rows, cells):
    write_rows("image,label", lambda i: [cells[i % 4]])
    inspection = builder.inspect_data()
    assert (inspection.classes, inspection.findings) == ({}, {"Edema": 6, "Mass": 6})
    assert inspection.images_without_findings == 3


def test_inspect_reads_classes_or_findings_from_flag_columns(builder, write_rows):
    write_rows("image_id,tumour,cyst,sex", lambda i: [float(i % 2), float(1 - i % 2), i // 6])
    assert builder.inspect_data().classes == {"tumour": 6, "cyst": 6}
    write_rows("image_id,tumour,cyst,No Finding", lambda i: [i % 2, i // 6, int(i in (0, 2, 4))])
    assert builder.inspect_data().findings == {"tumour": 6, "cyst": 6}
    assert builder.inspect_data(columns={"label": "cyst"}).classes == {"0": 6, "1": 6}


def test_inspect_reports_the_line_of_an_invalid_cell_in_a_one_hot_table(builder, write_rows):
    write_rows("image,a,b,c", lambda i: ["l" if i == 3 else int(i % 3 == 0), i % 3 % 2, i % 3 // 2])
    with pytest.raises(InputError, match="line 5: each of a, b, c must be 0 or 1"):
        builder.inspect_data()


def test_inspect_proposes_a_label_column_of_an_unknown_name(builder, write_rows):
    write_rows("image,histology,site", lambda i: ["ab"[i % 2], i % 3])
    for index in range(12):
        builder.write_mask(f"{index}_mask.png")
    [problem] = builder.inspect_data().problems
    assert '`data.columns.label: "histology"`' in problem
    assert builder.inspect_data(columns={"label": []}).problems == []


@pytest.mark.parametrize("column", ["split", "set", "Subset", "partition"])
def test_inspect_reads_the_split_column(builder, write_rows, column):
    write_rows(f"image,label,{column}", lambda i: ["ab"[i % 2], "Test" if i < 4 else "train"])
    assert builder.inspect_data().splits == {"train": 8, "test": 4}


def test_inspect_reads_one_table_or_sheet_per_split(builder, write_rows):
    write_rows("image,label", lambda i: ["ab"[i % 2]], "train.csv", range(8))
    write_rows("image,label", lambda i: ["ab"[i % 2]], "test_labels.csv", range(8, 12))
    write_rows("image,label", lambda _: ["a"], "sample_submission.csv")
    assert builder.inspect_data().splits == {"train": 8, "test": 4}
    rows = [[f"{i}.png", "ab"[i % 2]] for i in range(12)]
    sheets = {"Train": [HEADER[:2], *rows[:9]], "Test": [HEADER[:2], *rows[9:]]}
    write_workbook(builder.get_path("all.xlsx"), sheets)
    assert builder.inspect_data(table="all.xlsx").splits == {"train": 9, "test": 3}
    assert builder.inspect_data(table="all.xlsx#Test").images == 3


def test_inspect_requires_data_table_for_several_tables_and_can_join_them(builder, write_rows):
    write_rows("image,label", lambda i: ["ab"[i % 2]], "labels.csv")
    write_rows("image,patient", lambda i: [i // 2], "patients.csv")
    with pytest.raises(InputError, match=r'`data.table: "labels.csv"`'):
        builder.inspect_data()
    assert builder.inspect_data(table="labels.csv").ignored_files == {"patients.csv": 1}
    inspection = builder.inspect_data(table=["labels.csv", "patients.csv"])
    assert (inspection.classes, inspection.groups) == ({"a": 6, "b": 6}, 6)


def test_inspect_combines_a_table_with_splits_and_masks_from_directories(builder):
    names = [f"{'test' if index < 4 else 'train'}/scan_{index:04}" for index in range(12)]
    for name in names:
        builder.write_pair(f"{name}.png", f"Masks/{name.replace('scan', 'label')}.png")
    rows = ([name.partition("/")[2], "ab"[i % 2]] for i, name in enumerate(names))
    builder.write_table("t.csv", "image,label", rows)
    inspection = builder.inspect_data()
    assert (inspection.masks, inspection.splits) == (12, {"train": 8, "test": 4})


def test_inspect_labels_patient_directories_from_a_table_of_patients(builder):
    for index in range(12):
        builder.write_image(f"P{index // 3}/{index % 3}.png")
    builder.write_table("t.csv", "patient_id,dx", ([f"P{i}", "ab"[i % 2]] for i in range(4)))
    inspection = builder.inspect_data()
    assert (inspection.classes, inspection.groups) == ({"a": 6, "b": 6}, 4)


def test_group_pattern_matches_directory_names(builder):
    names = [f"patient{p:05}/study{s}/view1.jpg" for p in range(5) for s in (1, 2)]
    for name in names:
        builder.write_image(name)
    builder.write_table("t.csv", "path,label", ([n, i // 2 % 2] for i, n in enumerate(names)))
    assert builder.inspect_data(group_pattern=r"patient(\d+)").groups == 5


@pytest.mark.parametrize(
    ("header", "format_row"),
    [
        ("group,patient_id", lambda i: [f"scan{i}", f"p{i // 2}"]),
        ("patient_id,lesion_id", lambda i: [f"p{i}", f"L{i // 2}"]),
        ("patient_id,lesion_id", lambda i: [f"p{i // 2}", 1 + i % 2]),
    ],
    ids=["patient beside group", "shared lesion", "lesions numbered within patients"],
)
def test_inspect_joins_groups_by_every_patient_and_lesion_column(
    builder, write_rows, header, format_row
):
    write_rows(f"image,label,{header}", lambda i: ["ab"[i // 2 % 2], *format_row(i)])
    assert builder.inspect_data().joined_groups == 6


@pytest.mark.parametrize("quoted_rows", [(3,), (3, 7), (11,)])
def test_inspect_rejects_an_unclosed_quote(builder, write_rows, quoted_rows):
    write_rows("image,label,note", lambda i: ['"a' if i in quoted_rows else "b", "x"])
    with pytest.raises(InputError, match=rf"line {quoted_rows[0] + 2}: a quote"):
        builder.inspect_data()


def test_inspect_reports_a_missing_image_despite_other_files_of_its_name(builder):
    for index in range(4):
        builder.write_pair(f"img/{index}.png", f"gt/{index}.png")
    builder.write_table("t.csv", "image,mask", ([f"img/{i}.png", f"gt/{i}.png"] for i in range(4)))
    builder.get_path("img/3.png").rename(builder.get_path("old/3.png"))
    assert builder.inspect_data().problems == ["Missing images (1): img/3.png"]


def test_inspect_rejects_a_table_that_lists_masks_as_images(builder):
    for index in range(4):
        builder.write_pair(f"{index}.png", f"{index}_mask.png")
    builder.write_table("t.csv", "image,label", ([p.name, "a"] for p in builder.root.iterdir()))
    assert "lists masks as images (4)" in builder.inspect_data().problems[0]


def test_inspect_rejects_a_label_that_contradicts_its_directory(builder):
    names = [f"{'ab'[index % 2]}/{index}.png" for index in range(6)]
    for name in names:
        builder.write_image(name)
    rows = ([name, "a" if name == "b/1.png" else name[0]] for name in names)
    builder.write_table("t.csv", "image,label", rows)
    assert "different labels (1): b/1.png (a)" in builder.inspect_data().problems[0]


def test_inspect_prefers_a_column_of_file_names_to_a_column_of_numbers(builder, write_rows):
    rows = ([11 - i, f"{i}.png", i] for i in range(12))
    builder.write_table("t.csv", "Patient-Nr,Datei,dx", rows)
    assert builder.read_samples()["3.png"]["label"] == "3"
    rows = ([i, f"{i}.png", f"{i + 6}.png", "ab"[i % 2]] for i in range(6))
    builder.write_table("t.csv", "case_num,clinic,derm,dx", rows)
    with pytest.raises(InputError, match=r'several image columns.*columns.image: "derm"'):
        builder.inspect_data()


def test_inspect_rejects_a_table_without_a_header(builder, write_rows):
    write_rows("0.png,a", lambda i: ["ab"[i % 2]], indices=range(1, 12))
    with pytest.raises(InputError, match="Add a header row"):
        builder.inspect_data()


def test_inspect_notes_a_second_label_column(builder, write_rows):
    write_rows("image,diagnosis,target", lambda i: ["abc"[i % 3], i % 2])
    assert '`data.columns.label: "target"`' in builder.inspect_data().notes[0]


def test_inspect_reads_splits_from_text_lists(builder, write_rows):
    write_rows("image,label", lambda i: ["ab"[i % 2]])
    builder.write_table("lists/train_val_list.txt", "0.png", ([f"{i}.png"] for i in range(1, 9)))
    builder.write_table("lists/test.txt", "9", [[10], [11]])
    builder.get_path("test_protocol.txt").write_text("Scanned in 2020.")
    inspection = builder.inspect_data()
    assert inspection.splits == {"train": 9, "test": 3}
    assert inspection.ignored_files == {"test_protocol.txt": 1}
    builder.write_table("lists/val.txt", "8", [[9]])
    with pytest.raises(InputError, match=r"test\.txt and lists/val\.txt list 9\.png"):
        builder.inspect_data()

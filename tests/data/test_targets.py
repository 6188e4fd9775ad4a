import pytest
from helpers.builders import DatasetBuilder
from helpers.layouts import format_isic_id, write_ham10000, write_table
from helpers.shapes import SHAPE_FINDINGS, generate_findings, generate_numeric_column

from stagesweep.data import DataConfig, InputError, iterate_evaluation_batches, load_datasets
from stagesweep.data.targets import FINDINGS, LABEL, MASK, get_column_target

AGE = get_column_target("age")


def write_rows(builder, header, rows, split="train"):
    """Write an image for each row, and a table that puts them all into `split`."""
    for index in range(len(rows)):
        builder.write_image(f"{index:02}.png")
    rows = [(f"{index:02}.png", split, row) for index, row in enumerate(rows)]
    builder.write_table("labels.csv", f"image,split,{header}", rows)


def load_collection(builder, **settings):
    return load_datasets(builder.make_config(group="image", **settings))


def read_target(builder, header, rows, target, **settings):
    """Return each row's value, or `None` where it is not valid, and the notes."""
    write_rows(builder, header, rows, split="test")
    collection = load_collection(builder, **settings)
    [batch] = iterate_evaluation_batches(
        collection.splits["data"]["test"].include_targets([target]), 99
    )
    pairs = zip(batch.targets[target].tolist(), batch.valid[target], strict=True)
    return [value if is_valid else None for value, is_valid in pairs], " ".join(collection.notes)


@pytest.mark.parametrize(
    ("finding_cells", "uncertain_row", "empty_row"),
    [
        (None, None, None),
        ({"empty": "negative"}, None, [0, 1]),
        ({"uncertain": "positive"}, [1, 1], None),
        ({"uncertain": "negative", "empty": "negative"}, [1, 0], [0, 1]),
    ],
)
def test_include_targets_reads_uncertain_and_empty_flags_only_as_set(
    builder, finding_cells, uncertain_row, empty_row
):
    rows = ["1,1,0", "0,0,1", ",,1", "1,\N{MINUS SIGN}1,0", ",1,0"]
    values, notes = read_target(
        builder, "cyst,mass,No Finding", rows, FINDINGS, finding_cells=finding_cells
    )
    assert values == [[1, 1], [0, 0], [0, 0], uncertain_row, empty_row]
    assert ("neither trained on nor scored" in notes) == (None in values)


@pytest.mark.parametrize(
    ("header", "rows", "expected", "note"),
    [
        ("cyst,mass", ["1,1", "1,", ","], [[1, 1], [1, 0], [0, 0]], "negative in 2 rows"),
        ("label", ["cyst|mass", "cyst", ""], [[1, 1], [1, 0], [0, 0]], "negative in 1 rows"),
        ("label", ["cyst|mass", "No Finding", ""], [[1, 1], [0, 0], None], "1 of 3 images"),
    ],
)
def test_include_targets_reads_empty_cells_as_negative_only_without_another_way_to_say_so(
    builder, header, rows, expected, note
):
    values, notes = read_target(builder, header, rows, FINDINGS)
    assert values == expected
    assert note in notes


def test_select_annotated_requires_finding_cells_to_train_without_many_unknown_rows(builder):
    write_rows(builder, "cyst,mass", ["1,1", "0,0", "-1,1", "1,"] * 3)
    with pytest.raises(InputError, match=r"training images have an uncertain.*data\.finding_cells"):
        load_collection(builder).splits["data"]["train"].select_annotated([FINDINGS])
    collection = load_collection(
        builder, finding_cells={"uncertain": "exclude", "empty": "exclude"}
    )
    assert sum(len(s.select_annotated([FINDINGS])) for s in collection.splits["data"].values()) == 6


def test_load_datasets_rejects_finding_cells_without_findings(builder):
    write_rows(builder, "label", ["a", "b"])
    with pytest.raises(InputError, match="finding_cells has no effect"):
        load_collection(builder, finding_cells={"empty": "negative"})


def test_load_datasets_joins_findings_with_a_table_that_has_none(builder):
    write_rows(builder, "label", ["cyst|mass", "No Finding"], split="test")
    builder.write_table("ages.csv", "image,age", [("00.png", 50), ("01.png", 60)])
    split = load_collection(builder, table=["labels.csv", "ages.csv"]).splits["data"]["test"]
    split = split.include_targets([FINDINGS, AGE])
    assert split.get_valid(FINDINGS).all()
    assert split.get_labels(FINDINGS).tolist() == [[True, True], [False, False]]
    assert split.get_labels(AGE).tolist() == [50, 60]


def test_load_datasets_gives_a_rare_finding_to_every_split(builder):
    labels = ["mass|rare"] * 3 + ["mass", "No Finding"] * 15
    for index in range(len(labels)):
        builder.write_image(f"{index}.png")
    builder.write_table(
        "labels.csv", "image,label", [(f"{i}.png", x) for i, x in enumerate(labels)]
    )
    for seed in range(3):
        for split in load_collection(builder, split={"seed": seed}).splits["data"].values():
            assert split.select_annotated([FINDINGS]).list_present_classes(FINDINGS) == [
                "mass",
                "rare",
            ]


def test_load_datasets_splits_data_with_masks_regardless_of_its_findings(tmp_path):
    path = generate_findings(tmp_path / "shapes", 24, has_masks=True)
    splits = [
        load_datasets(DataConfig(path=path, columns=columns)).splits["data"]["train"]
        for columns in ({}, {"label": []})
    ]
    assert splits[0].findings == SHAPE_FINDINGS
    assert splits[0].id == splits[1].id
    assert splits[0].select_annotated([MASK]).id == splits[1].select_annotated([MASK]).id


def test_load_datasets_maps_external_findings_by_name(builder, tmp_path):
    write_rows(builder, "label", ["cyst|mass", "edema"] * 3)
    other = DatasetBuilder(tmp_path / "other", seed=1)
    write_rows(other, "label", ["Tumour|EDEMA", "EDEMA"], split="test")
    external = {"renamed": {"path": other.root, "rename": {"tumour": "mass"}}, "own": other.root}
    collection = load_collection(builder, external=external)
    split = collection.splits["data"]["renamed"].include_targets([FINDINGS])
    assert split.get_labels(FINDINGS).tolist() == [[0, 1, 1], [0, 1, 0]]
    assert len(collection.splits["data"]["own"].select_annotated([FINDINGS])) == 0
    assert "are not scored" in collection.external["own"].notes[-1]


def test_load_datasets_reads_external_classes_as_the_training_datas_findings(builder, tmp_path):
    write_rows(builder, "label", ["cyst|mass", "edema"] * 3)
    other = DatasetBuilder(tmp_path / "other", seed=1)
    write_rows(other, "label", ["Tumour", "No Finding", "EDEMA"], split="test")
    with pytest.raises(InputError, match=r"learns: Tumour\. Map them to cyst, edema, mass"):
        load_collection(builder, external={"other": other.root})

    external = {"other": {"path": other.root, "rename": {"tumour": "mass"}}}
    splits = load_collection(builder, external=external).splits["data"]
    labels = splits["other"].select_annotated([FINDINGS]).get_labels(FINDINGS)
    assert labels.tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_compute_balanced_weights_equalises_findings_and_keeps_the_share_of_other_samples(builder):
    write_rows(builder, "cyst,mass", ["1,0"] * 4 + ["0,1", "0,0", "0,0", "-1,0"], split="test")
    split = load_collection(builder).splits["data"]["test"].include_targets([FINDINGS])
    expected = [7 / 12] * 4 + [7 / 3, 7 / 6, 7 / 6, 1]
    assert split.compute_balanced_weights(FINDINGS) == pytest.approx(expected)


def test_include_targets_reads_the_numbers_of_a_table_without_labels(builder):
    cells = ["54", "", "NA", '"2,5"', "-1.5e1", "060Y", "006M", "0"]
    values, _ = read_target(builder, "Age", cells, AGE)
    assert values == [54, None, None, 2.5, -15, 60, 0.5, 0]


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("label,ages", "5", "no further column 'age'. Did you mean 'ages'"),
        ("label,age", "5 years", "not numeric: 01.png has '5 years'"),
        ("label,age", "inf", "not numeric"),
        ("label,age", '"1,234"', "ambiguous"),
    ],
)
def test_select_annotated_rejects_an_unusable_column(builder, header, cell, message):
    write_rows(builder, header, ["a,1", f"b,{cell}"])
    with pytest.raises(InputError, match=message):
        load_collection(builder).splits["data"]["train"].select_annotated([AGE])


def test_select_annotated_keeps_a_column_in_the_digest_and_the_training_moments(builder, tmp_path):
    other = DatasetBuilder(tmp_path / "other", seed=1)
    write_rows(other, "label", ["a", "a"], split="test")

    def load_splits(first_age):
        builder.write_table("ages.csv", "image,age", zip(images, [first_age, *ages], strict=True))
        settings = {"table": ["labels.csv", "ages.csv"], "external": {"other": other.root}}
        return load_collection(builder, **settings).splits["data"]

    write_rows(builder, "label", ["a"] * 12)
    images, ages = [f"{index:02}.png" for index in range(12)], ["", "", *range(20, 29)]
    splits, edited_splits = load_splits(10), load_splits(11)
    train = splits["train"].select_annotated([AGE])
    values = train.get_labels(AGE)

    assert train.get_valid(AGE).all()
    assert sum(len(split.select_annotated([AGE])) for split in splits.values()) == 10
    for split in splits.values():
        [moments] = split.include_targets([AGE]).target_schema.scalar_moments
        assert (moments.mean, moments.std) == pytest.approx((values.mean(), values.std()))
    assert not splits["other"].include_targets([AGE]).get_valid(AGE).any()
    assert not splits["train"].get_valid(AGE).any()
    [name] = [
        n for n, split in splits.items() if n != "other" and split.samples[0].image == "00.png"
    ]
    assert splits[name].id == edited_splits[name].id
    assert splits[name].include_targets([AGE]).id != edited_splits[name].include_targets([AGE]).id
    assert splits[name].include_targets([LABEL, MASK]) is splits[name]


def test_load_datasets_keeps_the_columns_of_each_isic_table(tmp_path):
    path = write_ham10000(tmp_path / "ham", range(14))
    rows = [(format_isic_id(number), 5 * number) for number in range(14)]
    write_table(path / "ISIC2018_Task3_Training_LesionGroupings.csv", ["image", "age"], rows)
    dataset = load_datasets(DataConfig(path=path)).datasets["data"]
    assert dataset.metadata_columns == ("dx_type", "age")
    assert dataset.samples[3].metadata == ("histo", "15")


def test_derive_variant_equals_loading_with_its_settings(tmp_path):
    path = generate_numeric_column(tmp_path / "shapes", 30)
    settings = {"path": path, "cache": tmp_path / "cache"}
    collection = load_datasets(DataConfig(**settings, image_size=32, train_fraction=0.5))
    collection.build_caches()
    for image_size, fraction in ((16, 0.25), (32, None)):
        expected = load_datasets(
            DataConfig(**settings, image_size=image_size, train_fraction=fraction)
        )
        variant = collection.derive_variant(image_size, fraction)
        variant.build_caches()
        assert variant.datasets == expected.datasets
        for name, split in variant.splits["data"].items():
            assert split.id == expected.splits["data"][name].id
        assert variant.splits["data"]["test"].samples == collection.splits["data"]["test"].samples
    assert len(list(tmp_path.glob("cache/*/*.pixels"))) == 2

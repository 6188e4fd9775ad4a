import shutil

import pytest
from helpers import layouts
from helpers.builders import read_layout
from helpers.layouts import format_isic_id, write_image, write_mask, write_table

from stagesweep.data import DataConfig, InputError, inspect, load_datasets


def summarize_samples(dataset):
    return [
        (sample.image, sample.label, sample.group, bool(sample.masks)) for sample in dataset.samples
    ]


def test_read_dataset_gives_the_same_samples_for_every_distribution_of_ham10000(tmp_path):
    plain = read_layout(layouts.write_ham10000(tmp_path / "plain", range(14)))
    kaggle, dataverse, tab_separated = (
        shutil.copytree(tmp_path / "plain", tmp_path / name)
        for name in ("kaggle", "dataverse", "tab_separated")
    )
    shutil.copytree(kaggle / "HAM10000_images_part_1", kaggle / "ham10000_images_part_1")
    write_table(kaggle / "hmnist_8_8_L.csv", ["pixel0000", "label"], [[1, 2]])
    (dataverse / "HAM10000_metadata.csv").rename(dataverse / "HAM10000_metadata")
    write_image(dataverse / f"__MACOSX/._{format_isic_id(0)}.jpg", 99)
    layouts.write_ham_metadata(dataverse / "ISIC2018_Task3_Test_GroundTruth.csv", [100, 35068])
    write_image(dataverse / f"ISIC2018_Task3_Test_Images/{format_isic_id(100)}.jpg", 100)
    (tab_separated / "HAM10000_metadata.csv").unlink()
    layouts.write_ham_metadata(tab_separated / "HAM10000_metadata.tab", range(14), "\t")

    assert (plain.classes, plain.positive) == (layouts.HAM_CLASSES, ("mel", "bcc", "akiec"))
    assert summarize_samples(plain)[7] == (format_isic_id(7), "mel", "HAM_00", True)
    for directory in (kaggle, dataverse, tab_separated):
        assert summarize_samples(read_layout(directory)) == summarize_samples(plain)
    external = read_layout(dataverse, is_external=True)
    assert [sample.image for sample in external.samples] == [format_isic_id(100)]


def test_load_datasets_requires_group_image_for_ham10000_without_lesion_ids(tmp_path):
    layouts.write_one_hot_table(tmp_path / "GroundTruth.csv", range(21))
    for number in range(21):
        write_image(tmp_path / f"images/{format_isic_id(number)}.jpg", number)
        write_mask(tmp_path / f"masks/{format_isic_id(number)}_segmentation.png")
    with pytest.raises(InputError, match=r"Put HAM10000_metadata\.csv"):
        load_datasets(DataConfig(path=tmp_path))
    splits = load_datasets(DataConfig(path=tmp_path, group="image")).splits["data"]
    assert splits["test"].has_mask.all()


def test_load_datasets_keeps_the_official_splits_of_isic_2018(tmp_path):
    layouts.write_isic_task3(
        tmp_path, {"Training": range(14), "Validation": [20, 21], "Test": [30, 31]}
    )
    layouts.write_isic_task1(tmp_path, {"Training": [40, 41], "Validation": [42], "Test": [43]})
    rows = [[format_isic_id(number), f"HAM_{number % 7}"] for number in range(14)]
    write_table(
        tmp_path / "ISIC2018_Task3_Training_LesionGroupings.csv", ["image", "lesion_id"], rows
    )
    splits = load_datasets(DataConfig(path=tmp_path)).splits["data"]
    test_samples = splits["test"].samples
    assert [(sample.image, sample.label, bool(sample.masks)) for sample in test_samples] == [
        (format_isic_id(30), "bcc", False),
        (format_isic_id(31), "akiec", False),
        (format_isic_id(43), "", True),
    ]
    assert [len(splits[name]) for name in ("train", "validation")] == [16, 3]


def test_inspect_reads_eight_classes_from_isic_2019(tmp_path):
    classes = ("mel", "nv", "bcc", "ak", "bkl", "df", "vasc", "scc")
    layouts.write_one_hot_table(
        tmp_path / "ISIC_2019_Training_GroundTruth.csv", range(8), classes, ["unk"]
    )
    rows = [[format_isic_id(number), "BCN_1" if number < 2 else ""] for number in range(8)]
    write_table(tmp_path / "ISIC_2019_Training_Metadata.csv", ["image", "lesion_id"], rows)
    for number in range(8):
        write_image(
            tmp_path
            / f"ISIC_2019_Training_Input/ISIC_2019_Training_Input/{format_isic_id(number)}.jpg",
            number,
        )
    inspection = inspect(tmp_path)
    assert (inspection.classes, inspection.groups) == (dict.fromkeys(classes, 1), 7)
    assert inspection.positive == ["mel", "bcc", "ak", "scc"]


def test_read_dataset_sets_the_positive_classes_of_kvasir(tmp_path):
    dataset = read_layout(layouts.write_kvasir(tmp_path, images_per_class=1))
    assert (dataset.layout, dataset.classes) == ("Kvasir", layouts.KVASIR_CLASSES)
    assert dataset.positive == (*layouts.KVASIR_CLASSES[:2], *layouts.KVASIR_CLASSES[-2:])


def test_read_dataset_pairs_isic_masks_that_have_the_names_of_their_images(tmp_path):
    layouts.write_ham_metadata(tmp_path / "HAM10000_metadata.csv", range(7))
    for number in range(7):
        write_image(tmp_path / f"photos/{format_isic_id(number)}.jpg", number)
        write_mask(tmp_path / f"Annotations/{format_isic_id(number)}.png")
    dataset = read_layout(tmp_path)
    assert all(
        sample.path.endswith(".jpg") and len(sample.masks) == 1 for sample in dataset.samples
    )
    assert (dataset.metadata_columns, dataset.samples[0].metadata) == (("dx_type",), ("histo",))

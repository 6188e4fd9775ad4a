"""Directory layouts without a table. `test_layout_property.py` generates many more."""

import json
import re

import numpy as np
import pytest
from helpers.builders import encode_binary

from stagesweep.data import DataConfig, InputError, load_datasets

LABELS = ("benign", "malignant")

# Name: image path, mask path, and the expected label, group and split. See `make_fields`.
LAYOUTS = {
    "masks beside images": ("{l}/{l} ({i}).png", "{l}/{l} ({i})_mask.png", "label"),
    "sibling directories": ("img/{i}.png", "gt/{i}.png", ""),
    "siblings of any name": ("a/{i}.png", "b/{i}.png", ""),
    "class directories in siblings": ("raw/{l}/{j}.jpg", "outlines/{l}/{j}.png", "label"),
    "siblings in class directories": ("{l}/images/{j}.png", "{l}/masks/{j}.png", "label"),
    "differing prefixes": ("Images/scan_{i:04}.png", "Masks/label_{i}.png", ""),
    "prefixes in one directory": ("volume-{i}.png", "segmentation-{i}.png", ""),
    "infixes": ("p{p}_image_{k}.png", "p{p}_mask_{k}.png", ""),
    "nnU-Net": ("imagesTr/case_{i}_0000.png", "labelsTr/case_{i}.png", ""),
    "patient directories": ("patient_{p:03}/s{k}.png", "patient_{p:03}/s{k}_seg.png", "group"),
    "case directories": ("case{i}/image.png", "case{i}/truth.png", ""),
    "patients in siblings": ("x/P{p}/{k}.png", "y/P{p}/{k}.png", "group"),
    "patients in classes": ("{l}/sub-{p}/{k}.png", "{l}/sub-{p}/{k}_gt.png", "label group"),
    "studies": ("TCGA_{p}904/study{k}/a.png", "TCGA_{p}904/study{k}/a_mask.png", "group"),
    "split directories": ("{s}/images/{j}.png", "{s}/masks/{j}.png", "split"),
    "split affixes": ("{s}_images/{j}.png", "{s}_masks/{j}.png", "split"),
    "split in the name": ("{s}/images/{i}_{s}.tif", "{s}/1st_manual/{i}_manual1.gif", "split"),
    "split and class": ("{s}_{l}/{i}.png", "{s}_{l}/{i}_anno.bmp", "label split"),
    "shards": ("images_{k:03}/{i}.png", "masks/{i}.png", ""),
    "mask word in the root": ("Data_with_GT/{l}/{i}.png", "Data_with_GT/{l}/{i}_m.png", "label"),
    "braces and brackets": ("x{{1}}[a]/im/{i}.png", "x{{1}}[a]/ma/{i}.png", ""),
}


def make_fields(index):
    """Return the fields of a sample: three counters, and its patient, label and split."""
    return {
        "i": index,
        "j": index // 2,
        "k": index // 6,
        "p": index % 6,
        "l": LABELS[index % 2],
        "s": ("train", "test")[index % 2 if index < 6 else 1 - index % 2],
    }


def parse_proposal(message, key, index=0):
    """Return the value of `data.<key>` in the `index`-th setting that `message` proposes for it."""
    return json.loads(re.findall(rf"`data\.{key}: (.*?)`", message)[index])


@pytest.mark.parametrize("name", LAYOUTS)
def test_inspect_pairs_every_mask_and_reads_the_directories(builder, name):
    image_format, mask_format, expected_fields = LAYOUTS[name]
    expected = {}
    for fields in map(make_fields, range(18)):
        image = image_format.format(**fields)
        mask = mask_format.format(**fields)
        builder.write_pair(image, mask, is_empty=fields["i"] == 3)
        expected[image] = (mask, fields)

    inspection = builder.inspect_data()
    rows = builder.read_samples()

    assert {image: row["mask"] for image, row in rows.items()} == {
        image: mask for image, (mask, _) in expected.items()
    }
    assert (inspection.empty_masks, inspection.ignored_files) == (1, {})
    assert inspection.joined_groups == (6 if "group" in expected_fields else 18)
    for image, (_, fields) in expected.items():
        assert rows[image]["label"] == (fields["l"] if "label" in expected_fields else "")
        if "split" in expected_fields:
            assert (rows[image]["split"] == "test") == (fields["s"] == "test")
    templates = {"images": inspection.image_templates, "masks": inspection.mask_templates}
    assert builder.read_samples(**templates) == rows


@pytest.mark.parametrize(
    "mask_format", ["a/{i}_mask{n}.png", "masks/{i}_{n}.png", "a/{i}/masks/f{n}e{i}c{h}.png"]
)
def test_inspect_merges_several_masks_of_one_image(builder, mask_format):
    for index in range(100, 106):
        is_nested = "/masks/" in mask_format
        builder.write_image(f"a/{index}/images/{index}.png" if is_nested else f"a/{index}.png")
        for number in range(1, 3):
            mask = np.zeros((64, 64), bool)
            mask[20 * number : 20 * number + 16, 8:24] = True
            name = mask_format.format(i=index, n=number, h=f"{index * 7919 + number:x}z")
            builder.write_image(name, encode_binary(mask))
    assert builder.read_column("foreground_fraction") == pytest.approx([1 / 8] * 6, abs=0.002)


def test_inspect_reads_classes_in_split_directories_with_a_suffix(builder):
    for split in ("train_set", "test_set"):
        for index in range(6):
            builder.write_image(f"{split}/{LABELS[index % 2]}/{split}{index}.png")
    inspection = builder.inspect_data()
    assert inspection.classes == {"benign": 6, "malignant": 6}
    assert inspection.splits == {"train": 6, "test": 6}


def test_inspect_reads_class_directories_with_equal_file_names_as_images(builder):
    for name in ("mask", "no_mask"):
        for index in range(4):
            builder.write_image(f"{name}/{index}.png")
    assert builder.inspect_data().classes == {"mask": 4, "no_mask": 4}


def test_inspect_ignores_and_lists_the_unlabelled_test_directory_of_nnunet(builder):
    for index in range(8):
        builder.write_pair(f"imagesTr/c_{index}_0000.png", f"labelsTr/c_{index}.png")
    builder.write_image("imagesTs/c_9_0000.png")
    builder.get_path("dataset.json").write_text("{}")
    inspection = builder.inspect_data()
    assert (inspection.images, inspection.masks, inspection.problems) == (8, 8, [])
    assert inspection.ignored_files == {"dataset.json": 1, "imagesTs/c_9_0000.png": 1}
    assert len(load_datasets(builder.make_config(group="image")).splits["data"]["test"]) == 1


def test_inspect_rejects_an_orphan_mask_despite_an_equal_id_in_another_class(builder):
    for label in LABELS:
        for index in range(5):
            builder.write_pair(f"{label}/{index}.png", f"{label}/{index}_mask.png")
    builder.write_mask("benign/7_mask.png")
    builder.write_image("malignant/7.png")
    [problem] = builder.inspect_data().problems
    assert "Masks that match no image (1): benign/7_mask.png" in problem
    rows = builder.read_samples(ignore=parse_proposal(problem, "ignore"))
    assert (len(rows), rows["malignant/7.png"]["mask"]) == (11, "")


def test_inspect_rejects_unmatched_masks_and_proposes_templates(builder):
    for index in range(6):
        builder.write_pair(f"a/x{index}.png", f"b/y{index + 100}.png")
    inspection = builder.inspect_data()
    assert inspection.images == 6
    assert parse_proposal(inspection.problems[0], "masks") == "b/y{id}.png"


def test_inspect_rejects_two_kinds_of_masks_and_proposes_settings_for_each(builder):
    for index in range(6):
        builder.write_pair(f"images/{index}.png", f"rater1/{index}.png")
        builder.write_mask(f"rater2/{index}.png")
    with pytest.raises(InputError, match="several kinds of masks") as error:
        builder.inspect_data()
    settings = {key: parse_proposal(str(error.value), key, 1) for key in ("masks", "ignore")}
    assert builder.read_samples(**settings)["images/0.png"]["mask"] == "rater2/0.png"


def test_inspect_rejects_a_mask_that_matches_several_modalities(builder):
    for case in range(4):
        builder.write_pair(f"case{case}/case{case}_t1.png", f"case{case}/case{case}_seg.png")
        builder.write_image(f"case{case}/case{case}_flair.png")
    [problem] = builder.inspect_data().problems
    rows = builder.read_samples(
        **{key: parse_proposal(problem, key) for key in ("images", "masks")}
    )
    assert [image[-9:] for image, row in rows.items() if row["mask"]] == ["flair.png"] * 4


def test_inspect_proposes_classes_or_groups_for_numbered_directories_with_masks(builder):
    for index in range(9):
        builder.write_pair(f"{index % 3 + 1}/{index}.png", f"{index % 3 + 1}/{index}_mask.png")
    with pytest.raises(InputError, match="classes or patients") as error:
        builder.inspect_data()
    classes, patients = (parse_proposal(str(error.value), "images", n) for n in (0, 1))
    assert builder.inspect_data(images=classes).classes == {"1": 3, "2": 3, "3": 3}
    assert builder.inspect_data(images=patients).groups == 3


def test_inspect_does_not_read_a_thumbnail_directory_as_a_class(builder):
    for index in range(6):
        builder.write_image(f"{LABELS[index % 2]}/{index}.png")
        builder.write_image(f"thumbnails/{index}.png")
    ignore = parse_proposal(builder.inspect_data().problems[0], "ignore")
    inspection = builder.inspect_data(ignore=ignore)
    assert (list(inspection.classes), inspection.problems) == (list(LABELS), [])
    assert inspection.ignored_files == {"thumbnails/*.png": 6}


def test_image_template_reads_labels_and_groups_from_file_names(builder):
    for index in range(8):
        builder.write_image(f"{LABELS[index % 2]}_p{index // 2}_{index}.png")
    assert "No image has a label" in builder.inspect_data().problems[0]
    inspection = builder.inspect_data(images="{label}_{group}_{id}.png")
    assert (inspection.classes, inspection.groups) == (dict.fromkeys(LABELS, 4), 4)


def test_inspect_rejects_a_mask_template_that_misses_files(builder):
    for index in range(4):
        builder.write_pair(f"{index}.png", f"{index}_mask.png")
    builder.write_mask("0_mask_1.png")
    assert "0_mask_1.png" in builder.inspect_data(masks="{id}_mask.png").problems[0]
    assert "matches no file" in builder.inspect_data(masks="{id}_gt.png").problems[0]


@pytest.mark.parametrize(("template", "message"), [("{lable}/{id}", "'label'"), ("{id", "brace")])
def test_data_config_rejects_an_invalid_template(tmp_path, template, message):
    with pytest.raises(ValueError, match=message):
        DataConfig(path=tmp_path, images=template)


def test_load_datasets_requires_groups_for_class_directories_and_accepts_group_pattern(builder):
    for name in ("sick/P01_a.PNG", "sick/p02_a.png", "well/P01_b.JPEG"):
        builder.write_image(name)
    with pytest.raises(InputError, match=r"data\.group: image"):
        load_datasets(builder.make_config())
    rows = builder.read_samples(group_pattern=r"(?i)(p\d+)_").values()
    assert [(row["label"], row["group"]) for row in rows] == [
        ("sick", "p01"),
        ("sick", "p02"),
        ("well", "p01"),
    ]


def test_inspect_rejects_masks_in_an_unsupported_format(builder):
    for index in range(4):
        builder.write_image(f"{LABELS[index % 2]}/{index}.png")
        np.save(builder.get_path(f"masks/{index}.npy"), builder.make_mask())
    assert "masks/*.npy look like masks" in builder.inspect_data().problems[0]
    assert builder.inspect_data(masks=[]).problems == []


def test_inspect_does_not_read_overlays_as_images(builder):
    for index in range(4):
        builder.write_pair(f"scan{index}.png", f"scan{index}_roi.png")
        builder.write_image(f"scan{index}_overlay.png")
    ignore = parse_proposal(builder.inspect_data().problems[0], "ignore")
    assert builder.inspect_data(ignore=ignore).ignored_files == {"*.png": 4}


@pytest.mark.parametrize(
    "formats",
    [
        ("im/{i}_training.tif", "mask/{i}_training_mask.gif", "manual/{i}_manual1.gif"),
        ("im/g_{i}.png", "GT/g_{i}/g_{i}_cup.png", "GT/g_{i}/g_{i}_disc.png"),
    ],
)
def test_inspect_rejects_masks_of_two_structures_without_a_setting(builder, formats):
    for index in range(20, 28):
        image, first_mask, second_mask = (text.format(i=index) for text in formats)
        builder.write_pair(image, first_mask)
        builder.write_mask(second_mask)
    with pytest.raises(InputError, match="several kinds of masks"):
        builder.inspect_data()


@pytest.mark.parametrize("name_format", ["person{p}_virus_{i}.png", "x{p}_jpg.rf.{i}f.png"])
def test_inspect_reads_groups_from_patient_and_source_ids_in_file_names(builder, name_format):
    for index in range(8):
        builder.write_image(f"{LABELS[index // 4]}/{name_format.format(p=index // 2, i=index)}")
    assert builder.inspect_data().joined_groups == 4


def test_image_template_does_not_turn_masks_into_images(builder):
    for index in range(6):
        builder.write_pair(f"{LABELS[index % 2]}/{index}.png", f"{LABELS[index % 2]}/{index}_a.png")
    inspection = builder.inspect_data(images="{label}/{id}.png")
    assert (inspection.images, inspection.masks) == (6, 6)
    assert builder.inspect_data(images="{label}/{id}.png", masks=[]).images == 12


def test_inspect_reads_a_nearly_empty_slice_with_a_mask_as_an_image(builder):
    for index in range(8):
        builder.write_pair(f"a/{index}.png", f"b/{index}.png")
    builder.write_mask("a/3.png")
    assert builder.read_samples()["a/3.png"]["mask"] == "b/3.png"

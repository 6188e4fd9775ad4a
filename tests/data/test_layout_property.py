"""A generated layout is read exactly or rejected, and never misread."""

import csv
import random
from collections import Counter
from typing import NamedTuple

from helpers.builders import DatasetBuilder

from stagesweep.data import InputError, inspect

LAYOUT_COUNT = 150


class ExpectedSample(NamedTuple):
    masks: frozenset
    label: str
    group: str
    split: str


def join_directories(*names):
    return "".join(f"{name}/" for name in names if name)


def write_layout(builder, rng):
    """Write a random data set, and return the expected sample of each image."""
    choose = rng.choice
    labels = choose([(), ("benign", "malignant"), ("0", "1"), ("grade_1", "grade_2", "grade_3")])
    labels = choose([labels, ("no tumor", "Glioma", "méningiome")])
    splits = choose([(), (), ("train", "test"), ("Training", "Validation", "Testing")])
    patient_format = choose(["", "patient{}", "sub-{:02}", "P{:03}", "TCGA_{}4941", "case {}"])
    has_masks = not labels or rng.random() < 0.7
    table_fields = [field for field in ("label", "group", "split") if rng.random() < 0.25]
    levels = rng.sample(["label", "group", "split"], 3)
    split_format = choose(["{}", "{}", "{}_set", "{}_data"])
    id_format = choose(["{}", "{:04}", "{}a", "1.2.840.{}", "im ({})", "x{}_y"])
    image_prefix, mask_prefix = choose(
        [("", ""), ("img_", "img_"), ("scan_", "label_"), ("", "m_")]
    )
    image_suffix = choose(["", "", "_0000", "_img"])
    mask_suffix = choose(["", "_mask", "-seg", "_GT", "_lesion", " outline"])
    directories = choose([("", ""), ("images", "masks"), ("a", "b"), ("raw", "gt/png"), ("", "gt")])
    if not has_masks:
        directories = (choose(["", "images"]), "")
    if (
        directories[0] == directories[1]
        and image_prefix + image_suffix == mask_prefix + mask_suffix
    ):
        mask_suffix += "_mask"
    kind_level = rng.randrange(4)
    root = choose(["", "", "dataset_v2", "Data_with_GT/all"])
    extension = choose([".png", ".jpg", ".TIF"])
    mask_extension = choose([".png", ".bmp", ".jpg"])
    restarts_ids = not table_fields and rng.random() < 0.4
    cell_format = choose(["path", "name", "stem"])
    counters = Counter()
    expected = {}
    rows = []
    for index in range(rng.randrange(12, 25)):
        patient = index // 2
        values = {
            "label": labels[patient % len(labels)] if labels else "",
            "group": patient_format.format(patient + 1),
            "split": splits[patient // 2 % len(splits)] if splits else "",
        }
        path_values = values | {"split": split_format.format(values["split"]) if splits else ""}
        parts = [path_values[level] for level in levels if level not in table_fields]
        counter_key = tuple(parts) if restarts_ids else ()
        counters[counter_key] += 1
        image_id = id_format.format(counters[counter_key])
        image_directory, mask_directory = (
            join_directories(root, *parts[:kind_level], kind, *parts[kind_level:])
            for kind in directories
        )
        stem = f"{image_prefix}{image_id}{image_suffix}"
        image = f"{image_directory}{stem}{extension}"
        mask_stem = f"{mask_directory}{mask_prefix}{image_id}{mask_suffix}"
        masks = []
        if has_masks and (index < 6 or rng.random() < 0.9):
            masks.append(mask_stem + mask_extension)
            builder.write_pair(image, masks[0], is_empty=index > 6 and rng.random() < 0.15)
            if mask_suffix and rng.random() < 0.1:
                masks.append(f"{mask_stem}_1{mask_extension}")
                builder.write_mask(masks[1])
        else:
            builder.write_image(image)
        if masks or values["label"]:
            split = values["split"][:3].lower()
            expected[image] = ExpectedSample(
                frozenset(masks), values["label"], values["group"], split
            )
        cell = {"path": image, "name": stem + extension, "stem": stem}[cell_format]
        rows.append([cell, *(values[field] for field in table_fields if values[field])])
    if table_fields:
        names = {"label": choose(["label", "Diagnosis"]), "group": "Patient ID", "split": "subset"}
        header = [choose(["image", "filename"])]
        header += [names[field] for field in table_fields if values[field]]
        builder.write_table(choose(["labels.csv", "meta/data.csv"]), ",".join(header), rows)
    return expected


def list_groups(groups_by_image):
    members = {}
    for image, group in groups_by_image.items():
        members.setdefault(group or image, set()).add(image)
    return sorted(map(sorted, members.values()))


def check_layout(seed, tmp_path):
    """Return whether the layout was accepted. An accepted one must be read exactly."""
    builder = DatasetBuilder(tmp_path / str(seed), seed)
    expected = write_layout(builder, random.Random(seed))
    try:
        inspection = inspect(builder.root, samples=tmp_path / "samples.csv")
    except InputError:
        return False
    if inspection.problems:
        return False
    lines = (tmp_path / "samples.csv").read_text("utf-8").splitlines()
    rows = {row["image"]: row for row in csv.DictReader(lines)}
    assert rows.keys() == expected.keys(), seed
    for image, row in rows.items():
        assert set(row["mask"].split("|")) - {""} == expected[image].masks, seed
        assert row["label"] == expected[image].label, seed
    actual_groups = list_groups({image: row["group"] for image, row in rows.items()})
    expected_groups = list_groups({image: sample.group for image, sample in expected.items()})
    assert actual_groups == expected_groups, seed
    given_splits = Counter(sample.split for sample in expected.values() if sample.split)
    assert {name[:3]: count for name, count in inspection.splits.items()} == given_splits, seed
    return True


def test_inspect_reads_generated_layouts_exactly_or_rejects_them(tmp_path):
    accepted_count = sum(check_layout(seed, tmp_path) for seed in range(LAYOUT_COUNT))
    # Rejecting everything would satisfy the property.
    assert accepted_count >= 0.9 * LAYOUT_COUNT

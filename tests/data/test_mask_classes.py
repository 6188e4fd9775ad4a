import json

import cv2
import numpy as np
import pytest
from helpers.builders import IMAGE_SIZE, DatasetBuilder, encode_binary, encode_palette
from helpers.shapes import NESTED_CLASSES, generate_nested_regions
from PIL import Image

from stagesweep.data import (
    DataConfig,
    InputError,
    inspect,
    iterate_evaluation_batches,
    iterate_training_batches,
    load_datasets,
    make_augmentation,
)
from stagesweep.data.mask_encoding import encode_mask
from stagesweep.data.schema import MaskCoding
from stagesweep.data.targets import LABEL, MASK

AUGMENTATIONS = [
    "none",
    "sst",
    "dermvit",
    [{"ElasticTransform": {"p": 1}}, {"Rotate": {"p": 1, "border_mode": cv2.BORDER_REFLECT}}],
    [{"Sequential": {"transforms": [{"RandomResizedCrop": {"size": [40, 40]}}], "p": 1}}],
    [{"Resize": {"height": 50, "width": 50, "area_for_downscale": "image_mask"}}],
]


@pytest.fixture(scope="module")
def nested_regions(tmp_path_factory):
    return generate_nested_regions(tmp_path_factory.mktemp("nested"), 20)


def load_splits(path, **settings):
    config = DataConfig(**{"path": path, "image_size": IMAGE_SIZE, "group": "image", **settings})
    return load_datasets(config).splits["data"]


def read_masks(split):
    [batch] = iterate_evaluation_batches(split, len(split))
    return batch.targets[MASK]


def draw_nested_values():
    values = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    values[12:52, 8:48] = 1
    values[20:36, 16:32] = 2
    return values


def write_samples(builder, mask, count=4):
    for index in range(count):
        builder.write_image(f"images/{index}.png")
        builder.write_image(f"masks/{index}.png", mask)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("present_values", [(1, 255), (1, 40, 90, 140, 200, 255)])
def test_iterate_training_batches_never_blends_mask_classes(builder, present_values, overlap):
    """The image's red channel shows each stripe's value, and 255 classes exist in all."""
    stripes = np.repeat([0, *present_values, 0], 64 // (len(present_values) + 2))
    values = np.tile(stripes, (64, 1)).astype(np.uint8)
    all_values = np.kron(np.arange(256, dtype=np.uint8).reshape(16, 16), np.ones((4, 4), np.uint8))
    rows = [("0.png", "train"), ("1.png", "validation")]
    for (name, _), pixels in zip(rows, (values, all_values), strict=True):
        builder.write_image(f"masks/{name}", pixels)
        builder.write_image(f"images/{name}", np.dstack([pixels, *[builder.make_image()] * 2]))
    builder.write_table("labels.csv", "image,split", [(f"images/{n}", s) for n, s in rows])
    classes = {f"c{value}": [value, 255] if overlap else [value] for value in range(1, 256)}
    splits = load_splits(builder.root, mask_classes=classes, masks="masks/{id}.png")

    for transforms in AUGMENTATIONS:
        augment = make_augmentation(transforms, IMAGE_SIZE)
        for batch in iterate_training_batches(splits["train"], 1, augment, 0, batch_count=4):
            masks = batch.targets[MASK][0]
            if overlap:
                assert (masks.shape, masks.dtype) == ((255, 64, 64), bool)
                masks = np.where(masks[-1], 255, (masks.argmax(0) + 1) * masks.any(0))
            assert set(np.unique(masks)) <= {0, *present_values}
            assert (np.abs(masks - batch.images[0, ..., 0]) < 20).mean() > 0.8

    expected = all_values
    if overlap:
        expected = (all_values == np.arange(1, 256)[:, None, None]) | (all_values == 255)
    assert np.array_equal(read_masks(splits["validation"])[0], expected)
    assert splits["train"].cache.byte_count <= 2 * 80 * 80 * (36 if overlap else 6)


def test_iterate_evaluation_batches_gives_each_region_as_if_it_were_alone(nested_regions):
    masks = read_masks(load_splits(nested_regions, mask_classes=NESTED_CLASSES)["train"])
    for index, (name, values) in enumerate(NESTED_CLASSES.items()):
        split = load_splits(nested_regions, mask_classes={name: values})["train"]
        assert np.array_equal(masks[:, index], read_masks(split))


def test_load_datasets_reads_unnamed_values_as_exclusive_classes(builder):
    write_samples(builder, draw_nested_values())
    split = load_splits(builder.root)["train"]
    masks = read_masks(split)
    assert (split.list_present_classes(MASK), masks.dtype) == (["1", "2"], np.int64)
    assert (masks == draw_nested_values()).all()
    assert "exclude each other" in builder.inspect_data().notes[-1]


def test_dataset_split_id_depends_on_mask_classes_only_where_masks_are_used(nested_regions):
    codings = [None, NESTED_CLASSES, {"cup": [2], "disc": [1, 2]}, {"a": [1], "b": [2]}]
    splits = [load_splits(nested_regions, mask_classes=c)["validation"] for c in codings]
    assert len({split.id for split in splits}) == len(codings)
    assert len({split.select_annotated([MASK]).id for split in splits}) == len(codings)
    assert len({split.select_annotated([LABEL]).id for split in splits}) == 1
    assert splits[0].select_annotated([LABEL]).target_schema.mask_coding == MaskCoding()
    union = load_splits(nested_regions, mask_classes={"foreground": "any"})["validation"]
    assert union.include_targets([MASK]) is union
    assert splits[0].id == union.id != splits[0].include_targets([MASK]).id


def test_load_datasets_reads_a_mask_class_from_each_file_pattern(builder):
    values = draw_nested_values()
    for index in range(4):
        builder.write_image(f"images/{index}.png")
        builder.write_image(f"disc_masks/{index}.png", encode_binary(values > 0))
        builder.write_image(f"cup_masks/{index}.png", (values == 2).astype(np.uint8))
    with pytest.raises(InputError, match="To make each a class"):
        load_splits(builder.root)
    with pytest.raises(InputError, match=r"no mask file matches rim/\*"):
        load_splits(builder.root, mask_classes={"rim": "rim/*"})

    split = load_splits(builder.root, mask_classes={"a": "disc_masks/*", "b": "cup_masks/*"})
    swapped = load_splits(builder.root, mask_classes={"a": "cup_masks/*", "b": "disc_masks/*"})

    assert (read_masks(split["train"]) == [values > 0, values == 2]).all()
    assert (read_masks(swapped["train"]) == [values == 2, values > 0]).all()
    assert split["train"].id != swapped["train"].id
    assert split["train"].mask_coding.has_separate_masks


def write_coco(builder, boxes, count=4):
    """Write a rectangle for each category, from its (left, top, right, bottom)."""
    document = {
        "categories": [{"id": n, "name": name} for n, name in enumerate(boxes, start=1)],
        "images": [
            {"id": i, "file_name": f"{i}.png", "width": 64, "height": 64} for i in range(count)
        ],
        "annotations": [
            {"image_id": i, "category_id": n, "segmentation": [[x, y, x2, y, x2, y2, x, y2]]}
            for i in range(count)
            for n, (x, y, x2, y2) in enumerate(boxes.values(), start=1)
        ],
    }
    for index in range(count):
        builder.write_image(f"{index}.png")
    builder.get_path("coco.json").write_text(json.dumps(document))


def test_load_datasets_keeps_the_overlap_of_coco_categories(builder):
    write_coco(builder, {"disc": (8, 12, 48, 52), "cup": (16, 20, 32, 36)})
    split = load_splits(builder.root)["train"]
    values = draw_nested_values()
    assert (read_masks(split) == [values > 0, values == 2]).all()
    with pytest.raises(ValueError, match="No single image"):
        encode_mask(read_masks(split)[0], split.mask_coding)


def test_load_datasets_maps_external_mask_classes_by_name(builder, tmp_path):
    values = draw_nested_values()
    write_samples(builder, values)
    other = DatasetBuilder(tmp_path / "other", seed=1)
    write_samples(other, values)
    external = {
        "swapped": {"path": other.root, "mask_classes": {"CUP": [1], "rim": [2]}},
        "subset": {"path": other.root, "mask_classes": {"cup": "any"}},
        "unknown": {"path": other.root},
        "nested": {"path": other.root, "mask_classes": {"rim": [1, 2], "cup": [2]}},
    }
    config = builder.make_config(
        group="image", mask_classes={"rim": [1], "cup": [2]}, external=external
    )
    collection = load_datasets(config)
    splits = collection.splits["data"]

    assert (read_masks(splits["swapped"]) == np.array([0, 2, 1])[values]).all()
    assert (read_masks(splits["subset"]) == 2 * (values > 0)).all()
    assert "subset: It lacks these mask classes, which count as absent: rim." in collection.notes
    for name in ("unknown", "nested"):
        assert len(splits[name].select_annotated([MASK])) == 0
        assert "are not scored" in collection.external[name].notes[-1]


def test_load_datasets_rejects_external_overlap_of_exclusive_classes(builder, tmp_path):
    write_samples(builder, draw_nested_values())
    other = DatasetBuilder(tmp_path / "other", seed=1)
    write_coco(other, {"1": (8, 12, 48, 52), "2": (16, 20, 32, 36)})
    collection = load_datasets(builder.make_config(group="image", external={"other": other.root}))
    with pytest.raises(InputError, match="its mask classes overlap"):
        collection.build_caches()


def test_load_datasets_gives_stage_data_the_first_order_of_mask_classes(builder, nested_regions):
    values = draw_nested_values()
    write_samples(builder, values)
    own_config = builder.make_config(group="image", mask_classes={"Cup": [2], "disc": [1, 2]})
    config = DataConfig(path=nested_regions, image_size=IMAGE_SIZE, mask_classes=NESTED_CLASSES)
    split = load_datasets(config, {"own": own_config}).splits["own"]["train"]
    assert split.get_classes(MASK) == ("disc", "cup")
    assert (read_masks(split) == [values > 0, values == 2]).all()


COLORS = np.array([(255, 255, 255), (200, 0, 0), (0, 0, 200)], np.uint8)


@pytest.mark.parametrize(
    ("encode", "mask_classes"),
    [
        (lambda values: values, NESTED_CLASSES),
        (lambda values: values, None),
        (lambda values: values, {"disc": "any", "cup": [2]}),
        (lambda values: values.astype(np.uint16) * 300, {"a": [600], "b": [300]}),
        (lambda values: np.array([255, 128, 0], np.uint8)[values], {"disc": [128, 0], "cup": [0]}),
        (lambda values: COLORS[values], {"disc": ["#c80000", "#0000c8"], "cup": ["#0000c8"]}),
        (lambda values: encode_palette(values, COLORS.tobytes()), NESTED_CLASSES),
        (lambda values: encode_binary(values == 0), {"foreground": [0]}),
    ],
)
def test_encode_mask_restores_the_stored_mask(builder, tmp_path, encode, mask_classes):
    write_samples(builder, encode(draw_nested_values()))
    split = load_splits(builder.root, mask_classes=mask_classes)["train"]
    _, planes = split.cache.render_sample(split.samples[0], IMAGE_SIZE)
    encode_mask(planes, split.mask_coding).save(tmp_path / "mask.png")
    with Image.open(tmp_path / "mask.png") as mask, Image.open(builder.root / "masks/0.png") as own:
        assert mask.mode == own.mode
        assert np.array_equal(mask, own)
        assert np.array_equal(mask.convert("RGB"), own.convert("RGB"))


def test_encode_mask_writes_a_cup_outside_its_disc_as_cup(nested_regions):
    coding = load_splits(nested_regions, mask_classes=NESTED_CLASSES)["train"].mask_coding
    planes = np.array([[[0, 1, 1, 0]], [[0, 0, 1, 1]]], bool)
    assert np.array_equal(encode_mask(planes, coding), [[0, 1, 2, 2]])


def test_encode_mask_writes_0_and_255_without_mask_classes(builder):
    write_samples(builder, (draw_nested_values() > 0).astype(np.uint8))
    coding = load_splits(builder.root)["train"].mask_coding
    assert np.array_equal(encode_mask(np.array([[[False, True]]]), coding), [[0, 255]])


def test_inspect_outlines_each_mask_class_in_every_row_of_the_sheet(nested_regions, tmp_path):
    config = DataConfig(path=nested_regions, image_size=32, mask_classes=NESTED_CLASSES)
    inspect(config, sheet=tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        rows = np.array_split(np.asarray(sheet), 5)
    for color in ((0, 220, 255), (255, 220, 0)):
        assert all((row == color).all(axis=-1).sum() > 500 for row in rows)


def test_load_datasets_refuses_a_class_value_beyond_those_that_a_mask_lists(builder):
    values = np.arange(20 * 20, dtype=np.uint16).reshape(20, 20).repeat(3, 0).repeat(3, 1)
    for index in range(12):
        builder.write_image(f"images/{index}.png", cv2.resize(builder.make_image(), (60, 60)))
        builder.write_image(f"masks/{index}.png", values)
    assert load_splits(builder.root, mask_classes={"low": [250]})["train"].has_mask.all()
    with pytest.raises(InputError, match="the value 280 is not among the 256 lowest"):
        load_splits(builder.root, mask_classes={"high": [280]})

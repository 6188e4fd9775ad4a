import json

import cv2
import numpy as np
import pytest
from helpers.builders import MASK_FRACTION, encode_binary, encode_palette
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask

from stagesweep.data import iterate_evaluation_batches, load_datasets
from stagesweep.data.common.hashing import hash_file
from stagesweep.data.targets import MASK


def write_pairs(builder, encode, extension="png", empty_count=0, pair_count=8, **options):
    for index in range(pair_count):
        is_empty = index < empty_count
        mask_name = f"masks/{index}.{extension}"
        builder.write_pair(f"images/{index}.png", mask_name, is_empty, encode, **options)


def paint_mask(mask, foreground, background):
    return np.where(mask[..., None], foreground, background).astype(np.uint8)


def blur_mask(pixels):
    return cv2.GaussianBlur(pixels, (0, 0), 0.8)


REVERSED_GREYS = (np.arange(768)[::-1] // 3).tolist()
ENCODINGS = {
    "0 and 1": lambda mask: mask.astype(np.uint8),
    "16-bit": lambda mask: mask * np.uint16(65535),
    "opaque RGBA": lambda mask: Image.fromarray(mask).convert("RGBA"),
    "alpha only": lambda mask: paint_mask(mask, (0, 0, 0, 255), (0, 0, 0, 0)),
    "black on transparent white": lambda mask: paint_mask(mask, (0, 0, 0, 255), (255, 255, 255, 0)),
    "red on transparent white": lambda mask: paint_mask(mask, (255, 0, 0, 128), (255, 255, 255, 0)),
    "palette on white": lambda mask: encode_palette(mask, [255, 255, 255, 128, 0, 0]),
    "palette red on blue": lambda mask: encode_palette(mask, [0, 0, 255, 255, 0, 0]),
    "palette without colours": lambda mask: encode_palette(mask, [0] * 6),
    "reversed grey palette": lambda mask: encode_palette(~mask * 255, REVERSED_GREYS),
    "green on white": lambda mask: paint_mask(mask, (0, 128, 0), (255, 255, 255)),
    "soft edges": lambda mask: blur_mask(encode_binary(mask)),
    "soft red edges": lambda mask: blur_mask(paint_mask(mask, (255, 0, 0), 0)),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_inspect_reads_the_foreground_of_a_binary_mask_in_any_encoding(builder, name):
    write_pairs(builder, ENCODINGS[name], empty_count=2)
    expected = [0] * 2 + [MASK_FRACTION] * 6
    assert builder.read_column("foreground_fraction") == pytest.approx(expected, abs=0.003)
    inspection = builder.inspect_data()
    assert (inspection.empty_masks, inspection.mask_classes) == (2, {})


@pytest.mark.parametrize("name", ENCODINGS)
def test_mask_digest_is_that_of_format_1_unless_the_mask_was_misread(builder, name):
    was_read_correctly = name.startswith(("0 and 1", "16-bit", "alpha", "reversed", "soft"))
    write_pairs(builder, ENCODINGS[name], empty_count=2)
    samples = load_datasets(builder.make_config(group="image")).datasets["data"].samples
    is_file_digest = [sample.mask_digest == hash_file(sample.masks[0].path) for sample in samples]
    assert all(is_file_digest) == was_read_correctly


def test_inspect_reads_a_jpeg_mask_with_noise_of_1_and_2_as_empty(builder):
    noise = builder.rng.integers(0, 3, (64, 64), np.uint8)
    write_pairs(builder, lambda mask: np.maximum(encode_binary(mask), noise), "jpg", 3, quality=100)
    inspection = builder.inspect_data()
    assert (inspection.masks, inspection.empty_masks, inspection.problems) == (8, 3, [])


def test_inspect_reads_masks_of_0_1_and_of_0_255_as_one_class(builder):
    values = iter([1, 255] * 4)
    write_pairs(builder, lambda mask: mask * np.uint8(next(values)))
    assert builder.inspect_data().mask_classes == {}


def test_inspect_determines_mask_classes_across_files(builder):
    values = iter([1, 2] * 4)
    write_pairs(builder, lambda mask: mask * np.uint8(next(values)))
    assert builder.inspect_data().mask_classes == {"1": 4, "2": 4}
    inspection = builder.inspect_data(mask_classes={"cup": 2})
    assert (inspection.mask_classes, inspection.empty_masks) == ({"cup": 4}, 4)
    assert "no mask has the value 3" in builder.inspect_data(mask_classes={"x": 3}).problems[0]


@pytest.mark.parametrize("extension", ["png", "jpg"])
def test_inspect_reads_red_and_green_with_soft_edges_as_two_classes(builder, extension):
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[8:24, 8:24, 0] = pixels[24:56, 16:48, 1] = 255
    write_pairs(builder, lambda _: blur_mask(pixels), extension, quality=90)
    assert builder.inspect_data().mask_classes == {"#00ff00": 8, "#ff0000": 8}
    for color in ("red", "#ff0000", [[255, 0, 0]]):
        fractions = builder.read_column("foreground_fraction", mask_classes={"a": color})
        assert fractions == pytest.approx([MASK_FRACTION] * 8, abs=0.008)


def test_mask_classes_name_palette_indices_and_may_overlap(builder):
    indices = np.zeros((64, 64))
    indices[16:48, 16:48] = 1
    indices[24:40, 24:40] = 2
    write_pairs(builder, lambda _: encode_palette(indices, [0, 0, 0, 128, 0, 0, 0, 128, 0]))
    assert builder.inspect_data().mask_classes == {"1": 8, "2": 8}
    regions = {"disc": [1, 2], "cup": [2]}
    assert builder.inspect_data(mask_classes=regions).mask_classes == {"disc": 8, "cup": 8}
    splits = []
    for name, fraction in (("disc", 1 / 4), ("cup", 1 / 16)):
        settings = {"mask_classes": {name: regions[name]}, "group": "image"}
        fractions = builder.read_column("foreground_fraction", **settings)
        assert fractions[0] == pytest.approx(fraction, rel=0.02)
        splits.append(load_datasets(builder.make_config(**settings)).splits["data"]["train"])
    assert splits[0].id != splits[1].id


def test_inspect_reads_instance_masks_as_one_class(builder):
    for index in range(6):
        labels = np.zeros((64, 64), np.uint16)
        for instance in range(index + 3):
            labels[8 * instance : 8 * instance + 4, 10:26] = instance + 1
        builder.write_pair(f"a/{index}.png", f"b/{index}.png", encode=lambda _, x=labels: x)
    assert builder.inspect_data().mask_classes == {}
    expected = [(index + 3) / 64 for index in range(6)]
    assert builder.read_column("foreground_fraction") == pytest.approx(expected, abs=0.002)


def test_inspect_notes_inverted_masks(builder):
    write_pairs(builder, encode_binary, pair_count=20)
    for index in (4, 11):
        builder.write_image(f"masks/{index}.png", encode_binary(~builder.make_mask()))
    [note] = [note for note in builder.inspect_data().notes if "inverted" in note]
    assert [f"masks/{i}.png" in note for i in (4, 11, 5)] == [True, True, False]


def test_inspect_requires_mask_classes_for_black_on_white_masks(builder):
    write_pairs(builder, lambda mask: encode_binary(~mask))
    assert '`data.mask_classes: {"foreground": [0]}`' in builder.inspect_data().problems[0]
    fractions = builder.read_column("foreground_fraction", mask_classes={"foreground": [0]})
    assert fractions == pytest.approx([MASK_FRACTION] * 8, abs=0.003)


@pytest.mark.parametrize(("height", "field"), [(64, "notes"), (40, "problems")])
def test_inspect_reports_a_mask_that_ignores_the_exif_orientation_of_its_image(
    builder, height, field
):
    write_pairs(builder, encode_binary)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    builder.write_image("images/x.jpg", builder.make_image()[:height], exif=exif)
    builder.write_image("masks/x.png", builder.make_mask()[:height])
    messages = getattr(builder.inspect_data(), field)
    assert [text for text in messages if "EXIF" in text and "masks/x.png" in text]


def test_inspect_rejects_a_photograph_among_masks(builder):
    write_pairs(builder, encode_binary)
    builder.write_image("masks/3.png", builder.rng.integers(0, 256, (64, 64), np.uint8))
    assert "masks/3.png: not a mask" in builder.inspect_data().problems[0]


def read_masks(builder, **settings):
    splits = load_datasets(builder.make_config(group="image", **settings)).splits["data"]
    masks = {}
    for split in splits.values():
        batch = next(iterate_evaluation_batches(split, 99))
        for sample, mask in zip(split.samples, batch.targets[MASK], strict=True):
            masks[sample.image] = mask
    return masks


def test_load_datasets_decodes_coco_polygons_and_run_lengths(builder):
    expected = np.zeros((64, 64), bool)
    expected[8:24, 30:62] = True
    encoded = coco_mask.encode(np.asfortranarray(expected, np.uint8))
    segmentations = [
        [[30, 8, 62, 8, 62, 24, 30, 24]],
        {"size": [64, 64], "counts": encoded["counts"].decode()},
        {"size": [64, 64], "counts": [30 * 64 + 8, *[16, 48] * 31, 16, 40 + 2 * 64]},
    ]
    images = [{"id": i, "file_name": f"{i}.png", "width": 64, "height": 64} for i in range(4)]
    annotations = [
        {"id": i, "image_id": i, "category_id": 1 + i // 2, "segmentation": segmentation}
        for i, segmentation in enumerate(segmentations)
    ]
    categories = [{"id": 1, "name": "polyp"}, {"id": 2, "name": "tool"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    builder.get_path("annotations/all.json").write_text(json.dumps(document))
    for index in range(4):
        builder.write_image(f"images/{index}.png")

    inspection = builder.inspect_data()
    masks = read_masks(builder)

    assert (inspection.mask_classes, inspection.empty_masks) == ({"polyp": 2, "tool": 1}, 1)
    polyp, tool = [expected, np.zeros_like(expected)], [np.zeros_like(expected), expected]
    assert np.array_equal([masks[f"images/{i}.png"] for i in range(3)], [polyp, polyp, tool])
    assert not read_masks(builder, mask_classes={"a": "polyp"})["images/2.png"].any()
    for index in range(4):
        builder.write_mask(f"masks/{index}.png")
    assert builder.inspect_data().ignored_files == {"annotations/all.json": 1}


def encode_run_lengths(mask, order, is_relative):
    edges = np.flatnonzero(np.diff(mask.ravel(order), prepend=0, append=0))
    numbers = np.diff(edges, prepend=0)
    if not is_relative:
        numbers[::2] = edges[::2] + 1
    return " ".join(map(str, numbers)) or "-1"


@pytest.mark.parametrize(("order", "is_relative"), [("F", False), ("F", True), ("C", False)])
def test_load_datasets_detects_the_convention_of_a_run_length_column(builder, order, is_relative):
    expected = {f"{index}.png": builder.make_mask(is_empty=index == 0) for index in range(8)}
    for name, mask in expected.items():
        builder.write_image(name, builder.make_image(mask))
    rows = ([name, encode_run_lengths(mask, order, is_relative)] for name, mask in expected.items())
    builder.write_table("train-rle.csv", "ImageId, EncodedPixels", rows)
    masks = read_masks(builder)
    assert all(np.array_equal(masks[name], mask) for name, mask in expected.items())
    other_order = read_masks(builder, rle_order="row" if order == "F" else "column")
    assert np.array_equal(other_order["3.png"], expected["3.png"].T)


def test_inspect_reports_a_run_length_past_the_end_of_the_image(builder):
    builder.write_image("1.png")
    builder.write_table("t.csv", "image,rle", [["1.png", "4000 200"]])
    assert "1.png: invalid mask" in builder.inspect_data().problems[0]

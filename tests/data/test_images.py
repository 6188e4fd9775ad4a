import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers.builders import read_cached_pixels
from helpers.layouts import write_table
from PIL import ExifTags, Image

from stagesweep.data import DataConfig, InputError, inspect, load_datasets

GREY = np.repeat(np.linspace(0, 255, 60).astype(np.uint8)[None], 40, 0)
FOREGROUND = np.zeros((40, 60), bool)
FOREGROUND[8:24, 15:45] = True


def load_pixels(directory, image, mask, image_name="a.png", mask_name="a.png", **options):
    for part in ("images", "masks"):
        (directory / part).mkdir(parents=True)
    image.save(directory / "images" / image_name, **options)
    mask.save(directory / "masks" / mask_name)
    collection = load_datasets(DataConfig(path=directory, group="image", image_size=32))
    return read_cached_pixels(collection.splits["data"]["train"])[0].astype(int)


def make_grey_image(pixels, dtype=np.uint8):
    return Image.fromarray(pixels.astype(dtype))


def make_rotated_variant():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return {
        "image": make_grey_image(np.rot90(GREY)),
        "image_name": "a.JPG",
        "exif": exif,
        "quality": 98,
    }


def make_palette_mask():
    image = Image.fromarray(FOREGROUND.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    "variant",
    [
        {"image": make_grey_image(GREY)},
        {"image": make_grey_image(GREY).convert("P")},
        {"image": make_grey_image(GREY).convert("RGBA")},
        {"image": make_grey_image(GREY * 257.0, np.uint16)},
        {"image": make_grey_image(GREY * 16.05, np.uint16), "image_name": "a.TIFF"},
        make_rotated_variant(),
        {"mask": make_grey_image(FOREGROUND)},
        {"mask": Image.fromarray(FOREGROUND)},
        {"mask": make_palette_mask()},
        {"mask": make_grey_image(FOREGROUND * 255).convert("RGB"), "mask_name": "a.jpg"},
    ],
)
def test_image_cache_decodes_any_mode_like_rgb_with_a_0_255_mask(tmp_path, variant):
    baseline = {
        "image": make_grey_image(GREY).convert("RGB"),
        "mask": make_grey_image(FOREGROUND * 255),
    }
    expected = load_pixels(tmp_path / "a", **baseline)
    actual = load_pixels(tmp_path / "b", **baseline | variant)
    assert np.abs(actual - expected)[..., :3].max() <= 2
    assert np.array_equal(actual[..., 3], expected[..., 3])
    assert expected[..., 3].mean() / 255 == pytest.approx(FOREGROUND.mean(), abs=0.005)


def test_load_datasets_reports_a_mask_with_another_aspect_ratio(tmp_path):
    with pytest.raises(InputError, match=r"a.png: the mask has another aspect ratio.*40x40"):
        load_pixels(tmp_path, make_grey_image(GREY), make_grey_image(FOREGROUND[:, :40] * 255))


def test_inspect_rejects_an_image_over_the_pixel_limit_from_its_header(tmp_path):
    make_grey_image(GREY).save(tmp_path / "huge.png")
    png = bytearray((tmp_path / "huge.png").read_bytes())
    # Overwrite the size in the IHDR chunk, and then the chunk's checksum.
    png[16:24] = struct.pack(">II", 13_000, 13_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    write_table(tmp_path / "labels.csv", ["image", "label"], [["huge.png", "a"]])
    assert "150 megapixels" in inspect(tmp_path).problems[0]


def test_intensity_range_of_16_bit_images_ignores_one_outlier_pixel(builder):
    for index in range(8):
        pixels = 1500 + 8 * builder.make_image().astype(np.uint16)
        pixels[0, 0] = 4090 + 10 * (index % 2)
        builder.write_image(f"{'ab'[index % 2]}/{index}.png", pixels)
    means = builder.read_column("mean_intensity")
    assert 100 < min(means) < max(means) < 155


def test_intensity_range_is_shared_by_float_images_with_negative_values_and_nan(builder):
    for index, offset in enumerate((-1000, -700, -400, -100) * 2):
        pixels = builder.make_image().astype(np.float32) / 2 + offset
        pixels[3, 3] = np.nan
        builder.write_image(f"{'ab'[index // 4]}/{index}.tif", pixels)
    means = builder.read_column("mean_intensity", window=[-1000, 20])
    assert means == pytest.approx([10, 85, 160, 235] * 2, abs=2)
    means = builder.read_column("mean_intensity")
    assert means[:4] == pytest.approx(means[4:], abs=2)
    assert max(means) - min(means) > 150


def test_intensity_range_fits_12_bit_values_in_16_bit_color_images(builder):
    for index in range(6):
        pixels = np.dstack([builder.make_image()] * 3).astype(np.uint16) * 16
        cv2.imwrite(str(builder.get_path(f"{'ab'[index % 2]}/{index}.png")), pixels)
    assert builder.read_column("mean_intensity") == pytest.approx([128] * 6, abs=15)


def test_intensity_range_is_fitted_without_test_images(builder):
    for index in range(20):
        builder.write_image(f"{'ab'[index % 2]}/{index}.png", builder.make_image() * np.uint16(9))
    before = load_datasets(builder.make_config(group="image")).splits["data"]
    builder.write_image(before["test"].samples[0].image, builder.make_image() * np.uint16(300))
    after = load_datasets(builder.make_config(group="image")).splits["data"]
    assert after["train"].id == before["train"].id
    assert after["test"].id != before["test"].id
    windowed = load_datasets(builder.make_config(group="image", window=[0, 900])).splits["data"]
    assert windowed["train"].id != before["train"].id


def test_inspect_rejects_a_window_for_8_bit_images(builder):
    builder.write_pair("images/1.png", "masks/1.png")
    assert "data.window has no effect" in builder.inspect_data(window=[0, 9]).problems[0]


def test_image_cache_aligns_a_rotated_tiff_with_its_mask(builder):
    for index in range(4):
        mask = np.tile(builder.make_mask(), (1, 2))
        stored = Image.fromarray(np.where(mask, 250, np.tile(builder.make_image(), 2)))
        builder.write_image(
            f"images/{index}.tif",
            stored.rotate(90, expand=True),
            tiffinfo={ExifTags.Base.Orientation: 6},
        )
        builder.write_image(f"masks/{index}.png", mask)
    train = load_datasets(builder.make_config(group="image")).splits["data"]["train"]
    pixels = read_cached_pixels(train)
    assert builder.inspect_data().sizes == {"128x64": 4}
    assert pixels[pixels[..., 3] == 255][:, 0].min() > 240


def test_inspect_reports_a_file_name_that_is_not_utf8(builder):
    builder.write_pair("images/1.png", "masks/1.png")
    builder.write_image(os.fsdecode(b"images/caf\xe9.png"))
    with pytest.raises(InputError, match=r"not valid UTF-8.*caf\\xe9.png"):
        builder.inspect_data()
    assert builder.inspect_data(ignore="images/caf*").ignored_files == {"images/caf\\xe9.png": 1}


def test_inspect_reports_files_with_the_same_problem_in_one_message(builder):
    for index in range(30):
        builder.write_image(f"images/{index}.png")
        builder.write_image(f"masks/{index}.png", builder.make_mask()[:40])
    [problem] = builder.inspect_data().problems
    assert problem.startswith("30 files: the mask has another aspect ratio")
    assert problem.endswith("and 25 more")

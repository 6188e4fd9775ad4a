"""True masks at each image's own resolution."""

import numpy as np
import pytest
from helpers.builders import IMAGE_SIZE, encode_binary
from PIL import Image

from stagesweep.data import InputError, load_datasets
from stagesweep.data.mask_encoding import encode_mask, snap_to_stored_values
from stagesweep.data.native_masks import CroppedMask, load_native_masks
from stagesweep.data.schema import MaskCoding

EXIF_ORIENTATION = 274


def load_train_split(builder, **settings):
    config = builder.make_config(group="image", image_size=32, **settings)
    return next(iter(load_datasets(config).splits.values()))["train"]


def read_masks(split):
    """Return each sample's [classes, H, W] bool masks, by its name."""
    masks = {}
    for sample, packed_masks in zip(split.samples, load_native_masks(split), strict=True):
        masks[sample.image] = np.zeros((len(packed_masks), *sample.size[::-1]), bool)
        for plane, packed in zip(masks[sample.image], packed_masks, strict=True):
            top, left, pixels = CroppedMask.from_packed(packed)
            plane[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
    return masks


def write_merged_files(builder, index, mask):
    builder.write_image(f"images/{index}.png")
    is_left = np.arange(IMAGE_SIZE) < 30
    builder.write_image(f"masks/{index}_mask.png", encode_binary(mask & is_left))
    builder.write_image(f"masks/{index}_mask_1.png", encode_binary(mask & ~is_left))
    return mask


def write_smaller_mask(builder, index, mask):
    builder.write_image(f"images/{index}.png")
    builder.write_image(f"masks/{index}.png", encode_binary(mask[::2, ::2]))
    return mask[::2, ::2].repeat(2, axis=0).repeat(2, axis=1)


def write_rotated_files(builder, index, mask):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    builder.write_image(f"images/{index}.jpg", builder.make_image()[:48], exif=exif)
    builder.write_image(f"masks/{index}.png", encode_binary(mask[:48]), exif=exif)
    return np.rot90(mask[:48], -1)


def write_dicom_files(builder, index, mask):
    builder.write_dicom(f"images/{index}.dcm", builder.make_image().astype(np.uint16))
    builder.write_dicom(f"masks/{index}.dcm", mask.astype(np.uint8))
    return mask


@pytest.mark.parametrize(
    "write_sample", [write_merged_files, write_smaller_mask, write_rotated_files, write_dicom_files]
)
def test_load_native_masks_gives_each_mask_at_the_upright_images_size(builder, write_sample):
    expected = [write_sample(builder, i, builder.make_mask(is_empty=i < 3)) for i in range(10)]
    masks = read_masks(load_train_split(builder))
    assert len(masks) > 5
    for name, planes in masks.items():
        index = int(name.removeprefix("images/").partition(".")[0])
        np.testing.assert_equal(planes, expected[index][None])


def test_load_native_masks_gives_each_slice_of_a_volume_its_own_mask(builder):
    for index in range(8):
        masks = np.stack([builder.make_mask() for _ in range(3)], axis=2)
        voxels = (masks * 1000 + builder.rng.integers(0, 400, masks.shape)).astype(np.int16)
        builder.write_nifti(f"images/{index}.nii.gz", voxels)
        builder.write_nifti(f"masks/{index}.nii.gz", masks.astype(np.uint8))
    split = load_train_split(builder)
    masks = read_masks(split)
    for sample in split.samples:
        image, _ = split.cache.render_sample(sample, IMAGE_SIZE)
        assert masks[sample.image].sum() == 16**2
        assert image[masks[sample.image][0]].mean() > 2 * image.mean()


def test_load_native_masks_reads_the_files_only_once_and_refuses_changed_ones(builder):
    for index in range(10):
        builder.write_pair(f"images/{index}.png", f"masks/{index}.png")
    split = load_train_split(builder, cache=builder.root.with_name("cache"))
    expected = read_masks(split)
    builder.write_mask(f"masks/{split.samples[0].image.removeprefix('images/')}")
    np.testing.assert_equal(read_masks(split), expected)
    for path in builder.root.with_name("cache").rglob("masks-*.json"):
        path.write_text("[")
    with pytest.raises(InputError, match="differs from the file that the sweep started with"):
        load_native_masks(split)


def test_snap_to_stored_values_gives_the_classes_of_the_encoded_image():
    coding = MaskCoding(0, (("disc", (1, 2)), ("cup", (2,))), stored_values=(0, 1, 2))
    planes = np.random.default_rng(0).random((2, 6, 5)) > 0.5
    values = np.array(encode_mask(planes, coding))
    np.testing.assert_equal(snap_to_stored_values(planes, coding), [values > 0, values == 2])
    assert (planes[1] & ~planes[0]).any()

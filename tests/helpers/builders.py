"""Writers of small data sets, and readers of stagesweep's interpretation of them."""

import csv

import numpy as np
from PIL import Image

from stagesweep.data import DataConfig, inspect
from stagesweep.data.cache_directory import CacheDirectory
from stagesweep.data.decoding.images import resize_image
from stagesweep.data.probing import FileProber
from stagesweep.data.readers import read_dataset

IMAGE_SIZE = 64
MASK_FRACTION = 1 / 16


class DatasetBuilder:
    """Writes files below `root`. Every image has its own texture."""

    def __init__(self, root, seed=0):
        self.root = root
        self.rng = np.random.default_rng(seed)
        root.mkdir(parents=True, exist_ok=True)

    def make_mask(self, is_empty=False):
        top, left = self.rng.integers(4, 44, 2)
        mask = np.zeros((IMAGE_SIZE, IMAGE_SIZE), bool)
        if not is_empty:
            mask[top : top + 16, left : left + 16] = True
        return mask

    def make_image(self, mask=None):
        texture = Image.fromarray(self.rng.integers(30, 130, (16, 16), np.uint8))
        pixels = np.asarray(texture.resize((IMAGE_SIZE, IMAGE_SIZE), Image.BICUBIC))
        if mask is not None:
            pixels = pixels + 90 * mask
        return pixels.astype(np.uint8)

    def get_path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write_image(self, name, pixels=None, **options):
        pixels = self.make_image() if pixels is None else pixels
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
        image.save(self.get_path(name), **options)

    def write_mask(self, name):
        self.write_image(name, encode_binary(self.make_mask()))

    def write_pair(self, image_name, mask_name, is_empty=False, encode=None, **options):
        mask = self.make_mask(is_empty)
        self.write_image(image_name, self.make_image(mask))
        self.write_image(mask_name, (encode or encode_binary)(mask), **options)

    def write_table(self, name, header, rows):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        self.get_path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")

    def write_dicom(self, name, pixels, photometric="MONOCHROME2", **attributes):
        import pydicom  # imported here so that the GPU tests run without it

        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        bits_stored = attributes.pop("BitsStored", 8 * pixels.itemsize)
        dataset.set_pixel_data(pixels, photometric, bits_stored)
        dataset.update(attributes)
        dataset.save_as(self.get_path(name), enforce_file_format=True)

    def write_nifti(self, name, voxels, affine=None):
        import nibabel

        affine = np.diag([2.0, 2, 2, 1]) if affine is None else affine
        nibabel.save(nibabel.Nifti1Image(voxels, affine), self.get_path(name))

    def make_config(self, **settings):
        return DataConfig(**{"path": self.root, "image_size": IMAGE_SIZE, **settings})

    def inspect_data(self, **settings):
        return inspect(self.make_config(**settings))

    def read_samples(self, **settings):
        """Return the rows of `inspect --samples` by image. The data must have no problem."""
        path = self.root.with_name(f"{self.root.name}-samples.csv")
        assert inspect(self.make_config(**settings), samples=path).problems == []
        return {row["image"]: row for row in csv.DictReader(path.read_text("utf-8").splitlines())}

    def read_column(self, column, **settings):
        return [float(row[column]) for row in self.read_samples(**settings).values()]


def read_layout(path, is_external=False, **settings):
    prober = FileProber(path, CacheDirectory())
    return read_dataset(DataConfig(path=path, **settings), prober, is_external)


def read_cached_pixels(split):
    """Return [N, S, S, 4] uint8: each sample's RGB and mask coverage, resized as for evaluation.

    A batch has only the thresholded mask, which hides differences along its boundary.
    """
    cache = split.cache
    images = cache.load_images()
    rows = [cache.rows[sample.image] for sample in split.samples]
    return np.stack([resize_image(images[row], cache.image_size, cache.image_size) for row in rows])


def encode_binary(mask):
    return mask.astype(np.uint8) * 255


def encode_palette(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image

import errno
import stat

import numpy as np
import pytest
from helpers.builders import read_cached_pixels
from helpers.commands import run_command

from stagesweep.data import DataConfig, DiskFullError, InputError, load_datasets
from stagesweep.data.cache import ImageCache


@pytest.fixture
def cache(builder, tmp_path):
    """The path of a cache that does not exist yet, for eight images that `builder` holds."""
    for index in range(8):
        builder.write_pair(f"images/{index}.png", f"masks/{index}.png")
    return tmp_path / "cache"


def read_pixels(builder, cache, **settings):
    collection = load_datasets(builder.make_config(cache=cache, group="image", **settings))
    return read_cached_pixels(collection.splits["data"]["train"])


def inspect_in_subprocess(builder, cache, *settings):
    options = (f"--set=data.{setting}" for setting in (f"cache={cache}", *settings))
    result = run_command("inspect", builder.root, *options)
    assert result.returncode == 0, result.stderr


def test_build_caches_leaves_the_data_unmodified_and_makes_a_private_directory(lesions, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in (lesions, *lesions.rglob("*"))}
    load_datasets(DataConfig(path=lesions, image_size=24, cache=tmp_path)).build_caches()
    [pixels_path] = tmp_path.glob("*/*.pixels")
    assert stat.S_IMODE(pixels_path.parent.stat().st_mode) == 0o700
    assert {path: path.stat().st_mtime_ns for path in (lesions, *lesions.rglob("*"))} == before


def test_build_caches_detects_a_file_modified_after_load_datasets(builder, cache):
    collection = load_datasets(builder.make_config(cache=cache, group="image"))
    builder.write_image("images/0.png")
    with pytest.raises(InputError, match="differs from the file"):
        collection.build_caches()


def test_image_cache_rebuilds_truncated_entries(builder, cache):
    expected = read_pixels(builder, cache)
    for path in cache.glob("*/*"):
        content = path.read_bytes()
        path.unlink()  # truncating a file in place would invalidate this process's memory map
        path.write_bytes(content[: len(content) // 2])
    assert np.array_equal(read_pixels(builder, cache), expected)


def test_image_cache_reports_a_full_disk_and_leaves_no_partial_file(builder, cache, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ImageCache, "_decode_file", raise_disk_full)
    with pytest.raises(DiskFullError, match=r"No space left.*data\.cache"):
        builder.inspect_data(cache=cache)
    assert not list(cache.glob("*/.*partial"))


def test_image_cache_is_replaced_when_an_image_is_modified(builder, cache):
    before = read_pixels(builder, cache)
    for index in range(8):
        builder.write_image(f"images/{index}.png")
    assert not np.array_equal(read_pixels(builder, cache), before)
    assert len(list(cache.glob("*/*.pixels"))) == 1


def test_cache_limit_evicts_the_least_recently_used_cache_that_is_not_mapped(builder, cache):
    def list_cached_image_sizes():
        # A file holds 8 images of 4 channels, whose side is 1.25 times image_size.
        byte_counts = (path.stat().st_size for path in cache.glob("*/*.pixels"))
        return sorted(round((byte_count / 32) ** 0.5 / 1.25) for byte_count in byte_counts)

    read_pixels(builder, cache, image_size=32)  # this process keeps it mapped
    for image_size in (36, 40, 36):
        inspect_in_subprocess(builder, cache, f"image_size={image_size}")
    assert list_cached_image_sizes() == [32, 36, 40]
    inspect_in_subprocess(builder, cache, "image_size=44", "cache_limit_gb=0.00025")
    assert list_cached_image_sizes() == [32, 36, 44]

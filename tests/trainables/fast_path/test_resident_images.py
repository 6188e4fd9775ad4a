import gc
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from helpers.builders import DatasetBuilder
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves, tree_map

from stagesweep.data import (
    iterate_evaluation_batches,
    iterate_training_batches,
    load_datasets,
    make_augmentation,
)
from stagesweep.data.decoding.sample_pixels import PlaneFormat
from stagesweep.data.targets import LABEL, MASK, get_column_target
from stagesweep.trainables.fast_path import resident_batches, resident_images
from stagesweep.trainables.fast_path.resident_batches import load_resident_batches
from stagesweep.trainables.fast_path.resident_images import (
    load_resident_images,
    release_resident_data,
)

SIZE = 33  # odd, so that the cache's samples are not aligned to words
CPU = torch.device("cpu")
CUDA = torch.device("cuda")
SHAPES = [(40, 40), (36, 90), (120, 24), (50, 67), (20, 130)]
CLASS_COUNT = 300
# For each format, the number of classes in each sample. `None` is a sample without a mask.
PRESENT_COUNTS = {
    "one class": [1, 0, None, 1, 1],
    "exclusive": [1, 0, None, 2, 3, 4, 5, 40],
    "exclusive above 255": [1, 2, 5, 256],
    "exclusive coverage": [1, 0, None, 2, 3],
    "exclusive without planes": [1, 0, None, 1],
    "overlapping": [1, 0, None, 2, 3, 4, 5, 9, 40],
}
FORMATS = [*PRESENT_COUNTS, "no masks"]


def write_split(root, name):
    builder = DatasetBuilder(root)
    rng = builder.rng
    rows = []
    stored_values = set()
    members = [(count, "train") for count in PRESENT_COUNTS[name]]
    for index, (count, split_name) in enumerate([*members, (1, "validation"), (1, "test")]):
        height, width = SHAPES[index % len(SHAPES)]
        builder.write_image(f"{index}.png", rng.integers(0, 256, (height, width, 3), np.uint8))
        if count is not None:
            # A mask file holds at most 256 distinct values, so the largest has no background.
            values = rng.choice(np.arange(1, CLASS_COUNT), count, replace=False).tolist()
            stored_values.update(values)
            values = [*values, 0][:256]
            side = 5 if count < 20 else 18
            cells = rng.permutation(np.resize(values, side * side)).reshape(side, side)
            mask = cv2.resize(
                cells.astype(np.uint16), (width, height), interpolation=cv2.INTER_NEAREST
            )
            builder.write_image(f"masks/{index}.png", mask)
        mask_name = "" if count is None else f"masks/{index}.png"
        rows.append([f"{index}.png", mask_name, "ab"[index % 3 == 1], index / 2, split_name])
    builder.write_table("labels.csv", "image,mask,label,age,split", rows)
    classes = {f"c{value}": [value] for value in sorted(stored_values)}
    if name == "overlapping":
        classes["duplicate"] = [min(stored_values)]
    if name == "one class":
        classes = {"all": sorted(stored_values)}
    config = builder.make_config(image_size=SIZE, group="image", mask_classes=classes)
    split = load_datasets(config).splits["data"]["train"]
    return split.include_targets([get_column_target("age")])


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    splits = {name: write_split(tmp_path_factory.mktemp("data"), name) for name in PRESENT_COUNTS}
    yield splits | {"no masks": splits["exclusive"].select_annotated([LABEL])}
    release_resident_data()


def create_other_fold(split):
    """Return other samples of the same cache file, through another `ImageCache`."""
    return replace(split, samples=split.samples[:0:-1], cache=replace(split.cache))


def convert_inputs(inputs, device=CPU):
    return tree_map(lambda array: torch.from_numpy(array).to(device), inputs)


def build_batches(split, augment, batch_size, seed, device=CPU, **options):
    images = load_resident_images(split, augment, device)
    build_batch = images.create_batch_builder(split)
    all_inputs = images.iterate_inputs(split, augment, batch_size, seed, **options)
    return [build_batch(convert_inputs(inputs, device)) for inputs in all_inputs]


def assert_batches_match(batches, expected_batches, pixel_tolerance=0, mask_tolerance=0.0):
    """`mask_tolerance` is the share of a batch's pixels at which any class may differ."""
    for batch, expected in zip(batches, expected_batches, strict=True):
        assert all(tensor.is_contiguous() for tensor in tree_leaves(batch))
        batch = batch.map_arrays(torch.Tensor.cpu)
        expected = expected.map_arrays(lambda array: torch.as_tensor(array, device=CPU))
        assert batch.map_arrays(lambda t: (t.shape, t.dtype)) == expected.map_arrays(
            lambda t: (t.shape, t.dtype)
        )
        assert (batch.images.int() - expected.images.int()).abs().max() <= pixel_tolerance
        if MASK in batch.targets:
            differs = batch.targets.pop(MASK) != expected.targets.pop(MASK)
            differs = differs.any(dim=1) if differs.ndim == 4 else differs
            assert differs.float().mean() <= mask_tolerance
        torch.testing.assert_close(batch[1:], expected[1:], rtol=0, atol=0)


def test_splits_cover_every_plane_format(splits):
    formats = {
        name: {split.cache.layouts[split.cache.rows[s.image]].format for s in split.samples}
        for name, split in splits.items()
    }
    assert formats["exclusive"] == {PlaneFormat.COVERAGE, PlaneFormat.INDEX}
    assert formats["exclusive above 255"] == set(PlaneFormat)
    assert formats["overlapping"] == {PlaneFormat.COVERAGE, PlaneFormat.BITS}
    assert splits["exclusive"].mask_coding.is_exclusive
    assert not splits["overlapping"].mask_coding.is_exclusive


@pytest.mark.parametrize("preset", ["sst", "dermvit", "none"])
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 2**62),
    batch_size=st.integers(2, 12),
    is_balanced=st.booleans(),
    batch_count=st.none() | st.integers(1, 6),
)
def test_batch_builder_matches_the_loader(
    splits, name, preset, seed, batch_size, is_balanced, batch_count
):
    split, augment = splits[name], make_augmentation(preset, SIZE)
    weights = split.compute_balanced_weights(LABEL) if is_balanced else None
    options = {"sample_weights": weights, "batch_count": batch_count}
    assert_batches_match(
        build_batches(split, preset, batch_size, seed, **options),
        iterate_training_batches(split, batch_size, augment, seed, **options),
        *(() if preset == "none" else (1, 0.002)),
    )


def test_batch_builder_builds_the_batches_of_another_fold(splits):
    split = splits["exclusive"]
    fold = create_other_fold(split)
    images = load_resident_images(split, "sst", CPU)
    build_batch = images.create_batch_builder(split)
    batches = [
        build_batch(convert_inputs(each)) for each in images.iterate_inputs(fold, "sst", 4, 0)
    ]
    assert_batches_match(
        batches, iterate_training_batches(fold, 4, make_augmentation("sst", SIZE), 0), 1, 0.002
    )


def assert_builder_compiles_once(split, device, backend):
    torch.compiler.reset()
    for index, fold in enumerate([split, create_other_fold(split)]):
        images = load_resident_images(fold, "sst", device)
        build_batch = images.create_batch_builder(fold)
        compiled = torch.compile(build_batch, fullgraph=True, dynamic=False, backend=backend)
        inputs = convert_inputs(next(images.iterate_inputs(fold, "sst", 3, index)), device)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_batches_match([compiled(inputs)], [build_batch(inputs)], 1, 0.001)
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["one class", "exclusive", "overlapping", "no masks"])
def test_batch_builder_is_traced_as_one_graph_for_all_folds(splits, name):
    assert_builder_compiles_once(splits[name], CPU, "eager")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one class", "exclusive", "overlapping"])
def test_batch_builder_keeps_its_results_under_inductor(splits, name):
    assert_builder_compiles_once(splits[name], CPU, "inductor")


def test_iterate_inputs_rejects_another_kind_of_augmentation(splits):
    split = splits["one class"]
    images = load_resident_images(split, "sst", CPU)
    with pytest.raises(ValueError, match="augment='none'"):
        next(images.iterate_inputs(split, "none", 2, 0))


def test_load_resident_images_shares_one_copy_between_folds_and_warps(splits):
    split = splits["exclusive"]
    images = load_resident_images(split, "sst", CPU)
    assert load_resident_images(create_other_fold(split), "dermvit", CPU) is images
    assert load_resident_images(splits["no masks"], "sst", CPU) is images
    assert load_resident_images(split, "none", CPU) is not images
    assert load_resident_images(splits["overlapping"], "sst", CPU) is not images


def test_load_resident_images_returns_none_for_a_list_of_transforms(splits):
    augment = [{"HorizontalFlip": {}}]
    assert load_resident_images(splits["one class"], augment, CPU) is None


def test_load_resident_images_returns_none_above_the_byte_limit(splits, monkeypatch):
    split = splits["one class"]
    release_resident_data()
    monkeypatch.setattr(resident_images, "_HOST_BYTE_LIMIT", split.cache.byte_count - 1)
    assert load_resident_images(split, "sst", CPU) is None
    monkeypatch.setattr(resident_images, "_HOST_BYTE_LIMIT", split.cache.byte_count)
    assert load_resident_images(split, "sst", CPU) is not None


def test_load_resident_images_does_not_depend_on_the_chunk_size(splits, monkeypatch):
    expected = build_batches(splits["overlapping"], "sst", 4, 0)
    release_resident_data()
    monkeypatch.setattr(resident_images, "_CHUNK_WORD_COUNT", 1)
    assert_batches_match(build_batches(splits["overlapping"], "sst", 4, 0), expected)


def test_release_resident_data_frees_all_but_what_a_builder_reads(splits):
    split = splits["one class"]
    images = weakref.ref(load_resident_images(split, "sst", CPU))
    pixels = weakref.ref(load_resident_batches(split, 2, False, CPU, 1)[0].images)
    build_batch = images().create_batch_builder(split)
    release_resident_data()
    gc.collect()
    assert pixels() is None
    assert images() is not None
    del build_batch
    assert images() is None


@pytest.mark.parametrize("center_crop", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_load_resident_batches_equals_the_loader(splits, name, center_crop):
    assert_batches_match(
        load_resident_batches(splits[name], 2, center_crop, CPU, 2),
        iterate_evaluation_batches(splits[name], 2, center_crop=center_crop),
    )


def test_load_resident_batches_reuses_batches_of_equal_split_and_settings(splits):
    split = splits["one class"]
    batches = load_resident_batches(split, 2, False, CPU, 1)
    assert load_resident_batches(replace(split), 2, False, CPU, 2) is batches
    assert len(load_resident_batches(split, 3, False, CPU, 1)[0].images) == 3
    assert load_resident_batches(create_other_fold(split), 2, False, CPU, 1) is not batches


def test_load_resident_batches_counts_masks_against_the_byte_limit(splits, monkeypatch):
    split = splits["exclusive"]
    release_resident_data()
    monkeypatch.setattr(resident_batches, "_BYTE_LIMIT", len(split) * SIZE * SIZE * 11 - 1)
    assert load_resident_batches(split, 2, False, CPU, 1) is None
    assert load_resident_batches(splits["no masks"], 2, False, CPU, 1) is not None


@pytest.mark.gpu
@pytest.mark.parametrize("augment", ["sst", "none"])
@pytest.mark.parametrize("name", FORMATS)
def test_batch_builder_replays_in_a_cuda_graph_for_another_fold(splits, name, augment):
    split = splits[name]
    images = load_resident_images(split, augment, CUDA)
    build_batch = images.create_batch_builder(split)
    static_inputs = convert_inputs(next(images.iterate_inputs(split, augment, 3, 0)), CUDA)
    eager_batch = build_batch(static_inputs)
    assert_batches_match([eager_batch], build_batches(split, augment, 3, 0)[:1], 1, 0.001)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        static_batch = build_batch(static_inputs)

    fold = create_other_fold(split)
    batches = []
    for inputs in images.iterate_inputs(fold, augment, 3, 1, batch_count=4):
        tree_map(torch.Tensor.copy_, static_inputs, convert_inputs(inputs))
        graph.replay()
        batches.append(static_batch.map_arrays(torch.Tensor.cpu))

    assert_batches_match(batches, build_batches(fold, augment, 3, 1, batch_count=4), 1, 0.001)


@pytest.mark.gpu
def test_batch_builder_keeps_its_results_when_compiled_for_a_gpu(splits):
    assert_builder_compiles_once(splits["exclusive"], CUDA, "inductor")


@pytest.mark.gpu
def test_load_resident_batches_equals_the_loader_on_a_gpu(splits):
    split = splits["exclusive"]
    batches = load_resident_batches(split, 4, False, CUDA, 2)
    assert all(tensor.is_cuda for tensor in tree_leaves(batches))
    assert load_resident_batches(split, 4, False, batches[0].images.device, 2) is batches
    assert_batches_match(batches, iterate_evaluation_batches(split, 4))

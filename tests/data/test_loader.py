import numpy as np
import pytest
from helpers.builders import read_cached_pixels

from stagesweep.data import (
    DataConfig,
    InputError,
    iterate_evaluation_batches,
    iterate_training_batches,
    load_datasets,
    make_augmentation,
)
from stagesweep.data.decoding.sample_pixels import SamplePixels
from stagesweep.data.loader import draw_training_samples
from stagesweep.data.targets import BINARY_LABEL, LABEL, MASK
from stagesweep.data.transforms.albumentations import validate_transforms


@pytest.fixture(scope="module")
def train_split(lesions):
    return load_datasets(DataConfig(path=lesions, image_size=32)).splits["data"]["train"]


def make_rgba_augmentation(transforms, size):
    augment = make_augmentation(transforms, size)
    return lambda rgba, seed: augment(SamplePixels(rgba), seed).rgba


def read_labels(split, **options):
    augment = make_augmentation("none", 32)
    batches = iterate_training_batches(split, 16, augment, 0, **options)
    return np.concatenate([batch.targets[LABEL] for batch in batches])


def read_epoch(split, seed, thread_count=1, batch_size=16, **options):
    """Return the images of one epoch, each with its mask as a fourth channel."""
    augment = make_augmentation("sst", 32)
    batches = list(
        iterate_training_batches(split, batch_size, augment, seed, thread_count, **options)
    )
    images = np.concatenate([batch.images for batch in batches])
    masks = np.concatenate([batch.targets[MASK] for batch in batches])
    return np.concatenate([images, masks[..., None]], axis=-1)


def test_iterate_training_batches_depends_on_the_seed_and_not_on_thread_count(train_split):
    assert np.array_equal(read_epoch(train_split, 1), read_epoch(train_split, 1, thread_count=3))
    first_images = {image.tobytes() for image in read_epoch(train_split, 1)}
    second_images = {image.tobytes() for image in read_epoch(train_split, 2)}
    assert not first_images & second_images


def test_iterate_training_batches_yields_full_batches_that_cover_every_sample(train_split):
    pixels = read_epoch(train_split, 0)
    assert len(pixels) % 16 == 0
    assert len({image.tobytes() for image in pixels}) == len(train_split)
    assert len(read_epoch(train_split, 0, batch_size=1000)) == len(train_split)


def test_iterate_training_batches_draws_classes_evenly_under_balanced_weights(train_split):
    weights = train_split.compute_balanced_weights(LABEL)
    labels = read_labels(train_split, sample_weights=weights, batch_count=100)
    assert np.bincount(labels) / len(labels) == pytest.approx([0.25] * 4, abs=0.04)
    assert np.bincount(train_split.labels).max() / len(train_split) > 0.4


def test_iterate_training_batches_augments_each_weighted_draw_anew(train_split):
    options = {"sample_weights": (np.arange(len(train_split)) < 2).astype(float)}
    pixels = read_epoch(train_split, 0, **options)
    assert len({image.tobytes() for image in pixels}) == len(read_epoch(train_split, 0))
    assert np.array_equal(pixels, read_epoch(train_split, 0, thread_count=3, **options))


def test_iterate_training_batches_reshuffles_each_pass_until_batch_count(train_split):
    size = len(train_split)
    labels = read_labels(train_split, batch_count=size // 4)
    assert len(labels) == size // 4 * 16
    first_pass, second_pass = labels[:size], labels[size : 2 * size]
    assert sorted(first_pass) == sorted(second_pass) == sorted(train_split.labels)
    assert not np.array_equal(first_pass, second_pass)
    assert len(read_labels(train_split, batch_count=1)) == 16


def test_draw_training_samples_gives_the_order_and_the_seeds_of_the_loader(train_split):
    seeds = []

    def record_seed(pixels, seed):
        seeds.append(seed)
        return pixels.resize(32, 32)

    batches = iterate_training_batches(train_split, 16, record_seed, 5, batch_count=9)
    labels = np.concatenate([batch.targets[LABEL] for batch in batches])
    draws = draw_training_samples(train_split, 16, 5, batch_count=9)
    assert np.array_equal(train_split.labels[draws.order], labels)
    assert [draws.derive_seed(position) for position in range(9 * 16)] == seeds


def test_iterate_evaluation_batches_yields_each_sample_once_and_in_order(train_split):
    batches = iterate_evaluation_batches(train_split, 16)
    labels = np.concatenate([batch.targets[LABEL] for batch in batches])
    assert [train_split.classes[label] for label in labels] == [
        sample.label for sample in train_split.samples
    ]


def test_iterate_evaluation_batches_yields_the_cached_images_and_thresholded_masks(train_split):
    pixels = read_cached_pixels(train_split)
    [batch] = iterate_evaluation_batches(train_split, len(train_split))
    assert (batch.images.dtype, batch.targets[MASK].dtype) == (np.uint8, bool)
    assert np.array_equal(batch.images, pixels[..., :3])
    assert np.array_equal(batch.targets[MASK], pixels[..., 3] > 127)


def test_iterate_evaluation_batches_marks_missing_annotations_as_invalid(builder):
    rows = [
        ["images/0.png", "masks/0.png", "a", "train"],
        ["images/1.png", "", "b", "train"],
        ["images/2.png", "masks/2.png", "", "train"],
        ["images/3.png", "", "a", "validation"],
        ["images/4.png", "", "a", "test"],
    ]
    for image_name, mask_name, *_ in rows:
        builder.write_image(image_name)
        if mask_name:
            builder.write_mask(mask_name)
    builder.write_table("labels.csv", "image,mask,label,split", rows)
    collection = load_datasets(builder.make_config(group="image", positive=["b"]))

    [batch] = iterate_evaluation_batches(collection.splits["data"]["train"], 3)

    assert batch.valid[MASK].tolist() == [True, False, True]
    assert batch.valid[LABEL].tolist() == batch.valid[BINARY_LABEL].tolist() == [True, True, False]
    assert batch.targets[BINARY_LABEL][:2].tolist() == [0, 1]


@pytest.mark.parametrize(
    "transforms", ["sst", "dermvit", [{"ElasticTransform": {"p": 1}}, {"D4": {}}]]
)
def test_make_augmentation_transforms_masks_with_their_images(transforms):
    pixels = np.zeros((80, 107, 4), np.uint8)
    pixels[15:45, 30:70] = 255
    augment = make_rgba_augmentation(transforms, 64)
    views = [augment(pixels, seed) for seed in range(20)]
    assert len({view.tobytes() for view in views}) > 4
    for view in views:
        foreground = view[..., 0] > 127
        mask = view[..., 3] > 127
        assert view.shape == (64, 64, 4)
        iou = (foreground & mask).sum() / (foreground | mask).sum()
        assert iou > 0.9


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"HorizontalFlop": {}}, "HorizontalFlip"),
        ({"Rotate": {"limt": 5}}, "limt"),
        ({"Normalize": {}}, "uint8"),
        ({"RandomCrop": {"height": 500, "width": 500}}, "500"),
        ({"RandomCrop": {"height": 90, "width": 90, "p": 0.001}}, "107x80"),
        ({"OneOf": {"transforms": ["Blur", "Blurr"]}}, "Did you mean 'Blur'"),
    ],
)
def test_validate_transforms_rejects_an_invalid_transform(transform, message):
    with pytest.raises(InputError, match=message):
        validate_transforms([transform], 64, [(80, 107)])


def test_make_augmentation_sst_has_the_distribution_of_the_equivalent_albumentations_chain():
    chain = [
        {"SmallestMaxSize": {"max_size": list(range(64, 81))}},
        {"RandomCrop": {"height": 64, "width": 64}},
        {"HorizontalFlip": {"p": 0.5}},
        {"Affine": {"translate_percent": (-0.1, 0.1), "p": 0.5}},
        {"Rotate": {"limit": 180, "p": 0.99}},
    ]
    pixels = np.zeros((80, 107, 4), np.uint8)
    pixels[35:45, 48:58] = 255
    quartiles = []
    for augment in (make_rgba_augmentation("sst", 64), make_rgba_augmentation(chain, 64)):
        regions = [np.argwhere(augment(pixels, seed)[..., 3] > 127) for seed in range(5000)]
        areas = [len(region) for region in regions]
        distances = [np.linalg.norm(region.mean(0) - 31.5) for region in regions]
        quartiles.append(np.percentile([areas, distances], [25, 50, 75], axis=1))
    assert quartiles[0] == pytest.approx(quartiles[1], rel=0.12)


def test_make_augmentation_samples_listed_transforms_independently():
    augment = make_rgba_augmentation([{"HorizontalFlip": {}}, {"VerticalFlip": {}}], 2)
    pixels = np.arange(16, dtype=np.uint8).reshape(2, 2, 4)
    assert len({augment(pixels, seed).tobytes() for seed in range(40)}) == 4


@pytest.mark.parametrize("name", ["OneOf", "SomeOf"])
def test_make_augmentation_applies_one_transform_of_a_composition_by_seed(name):
    transforms = [{name: {"transforms": ["HorizontalFlip", {"VerticalFlip": {"p": 1}}], "p": 1}}]
    pixels = np.arange(16, dtype=np.uint8).reshape(2, 2, 4)
    views = [
        [make_rgba_augmentation(transforms, 2)(pixels, seed).tobytes() for seed in range(30)]
        for _ in range(2)
    ]
    assert views[0] == views[1]
    assert set(views[0]) - {pixels.tobytes()} == {pixels[::-1].tobytes(), pixels[:, ::-1].tobytes()}

from collections import Counter

import numpy as np
import pytest
from helpers import layouts
from helpers.builders import DatasetBuilder
from helpers.layouts import write_image, write_table
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from stagesweep.data import DataConfig, DatasetConfig, InputError, load_datasets
from stagesweep.data.config import SPLITS, SplitConfig
from stagesweep.data.schema import Dataset, MaskSource, Sample
from stagesweep.data.splitting.folds import assign_dataset_folds

# For each class, the number of images in each of its groups.
group_sizes = st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=30), min_size=1, max_size=4)
split_configs = st.builds(
    SplitConfig,
    folds=st.integers(2, 6),
    validation=st.sampled_from([0.05, 0.15, 0.3]),
    seed=st.integers(0, 99),
)
property_settings = settings(max_examples=50, derandomize=True, deadline=None)


def make_samples(sizes):
    return [
        Sample(
            f"{label}-{group}-{i}", "", label=str(label), group=f"{label}-{group}", split="train"
        )
        for label, class_sizes in enumerate(sizes)
        for group, size in enumerate(class_sizes)
        for i in range(size)
    ]


def select_folds(samples, config):
    """Return the data set of each fold."""
    assume(len({sample.group for sample in samples}) >= 4 * config.folds)
    datasets, cross_validation = assign_dataset_folds(
        {"data": Dataset("table", tuple(samples))}, config.folds, config
    )
    return [cross_validation.select_fold(datasets["data"], fold) for fold in range(config.folds)]


def get_groups(dataset, split):
    return {sample.group for sample in dataset.samples if sample.split == split}


def derive_folds(collection, train_fraction=None):
    folds = range(collection.fold_count)
    return [collection.derive_variant(32, train_fraction, fold) for fold in folds]


def load_folds(path, stage_configs=None, **settings):
    config = DataConfig(**{"path": path, "image_size": 32, "split": {"folds": 3}, **settings})
    return load_datasets(config, stage_configs)


@pytest.fixture(scope="module")
def ham(tmp_path_factory):
    """42 lesions of 7 classes, with two images each."""
    return layouts.write_ham10000(tmp_path_factory.mktemp("ham"))


@property_settings
@given(group_sizes, split_configs)
def test_select_fold_tests_each_group_once_and_never_where_it_is_trained_or_selected_on(
    sizes, config
):
    samples = make_samples(sizes)
    folds = select_folds(samples, config)
    tested = Counter(group for dataset in folds for group in get_groups(dataset, "test"))
    assert tested == dict.fromkeys((sample.group for sample in samples), 1)
    for dataset in folds:
        assert len(dataset.samples) == len(samples)
        assert sum(len(get_groups(dataset, split)) for split in SPLITS) == len(tested)


@property_settings
@given(group_sizes, split_configs)
def test_select_fold_balances_classes_and_trains_on_each_class_with_two_groups(sizes, config):
    folds = select_folds(make_samples(sizes), config)
    assert np.ptp([len(get_groups(dataset, "test")) for dataset in folds]) <= 1
    for dataset in folds:
        groups = {sample.group: (int(sample.label), sample.split) for sample in dataset.samples}
        counts = Counter(groups.values())
        for label, group_count in enumerate(map(len, sizes)):
            assert abs(counts[label, "test"] - group_count / config.folds) < 1
            assert abs(counts[label, "validation"] - group_count * config.validation) < 2
            assert counts[label, "train"] >= 1 or group_count == 1


@property_settings
@given(group_sizes, split_configs, st.randoms())
def test_select_fold_ignores_the_row_order(sizes, config, random):
    samples = make_samples(sizes)
    folds = select_folds(samples, config)
    shuffled_folds = select_folds(random.sample(samples, len(samples)), config)
    assert [set(d.samples) for d in shuffled_folds] == [set(d.samples) for d in folds]


@property_settings
@given(group_sizes, split_configs)
def test_select_fold_with_tuned_only_removes_the_first_validation_split_from_the_tests(
    sizes, config
):
    samples = make_samples(sizes)
    folds = select_folds(samples, config)
    tuning_groups = get_groups(folds[0], "validation")
    assume(all(get_groups(dataset, "test") - tuning_groups for dataset in folds))
    tuned_folds = select_folds(samples, config.model_copy(update={"tuned": True}))
    for tuned, untuned in zip(tuned_folds, folds, strict=True):
        assert get_groups(tuned, "test") == get_groups(untuned, "test") - tuning_groups
        for split in ("train", "validation"):
            assert get_groups(tuned, split) == get_groups(untuned, split)


def test_assign_dataset_folds_balances_image_counts_and_depends_on_the_seed():
    samples = tuple(make_samples([range(1, 41)]))
    assignments = []
    for seed in (0, 1):
        datasets, _ = assign_dataset_folds({"": Dataset("", samples)}, 4, SplitConfig(seed=seed))
        assignments.append([sample.fold for sample in datasets[""].samples])
        assert np.ptp(np.bincount(assignments[-1])) < 40  # the largest group
    assert assignments[0] != assignments[1]


def test_assign_dataset_folds_notes_rare_classes_and_masks():
    first, *others = make_samples([[1] * 9, [1, 1], [3]])
    dataset = Dataset("", (first._replace(masks=(MaskSource("mask.png"),)), *others))
    rare, untrained, masks = assign_dataset_folds({"": dataset}, 3, SplitConfig())[0][""].notes
    assert masks.startswith("Only 1 of the 3 folds")
    assert rare.endswith(": 1 (in 2), 2 (in 1).")
    assert untrained.endswith("without having trained on them: 2.")


def test_derive_variant_gives_the_folds_one_cache_and_nested_training_fractions(ham):
    collection = load_folds(ham)
    assert (collection.fold, collection.fold_count, collection.tests_on_folds) == (0, 3, True)
    folds, halves = derive_folds(collection), derive_folds(collection, 0.5)
    assert folds[0].datasets == collection.datasets
    assert len({fold.splits["data"]["train"].id for fold in folds}) == 3
    for index, (fold, half) in enumerate(zip(folds, halves, strict=True)):
        assert (fold.fold, half.caches) == (index, collection.caches)
        assert set(half.splits["data"]["train"].samples) < set(fold.splits["data"]["train"].samples)
        for split in ("validation", "test"):
            assert half.splits["data"][split].id == fold.splits["data"][split].id


def test_summarize_sources_counts_each_fold_and_the_tested_samples(ham):
    [source] = load_folds(ham).summarize_sources()
    assert source["splits"] == source["folds"][0]
    assert [fold["test"]["groups"] for fold in source["folds"]] == [14, 14, 14]
    assert (source["tested"]["images"], source["tested"]["groups"]) == (84, 42)
    [tuned] = load_folds(ham, split={"folds": 3, "tuned": True}).summarize_sources()
    assert tuned["tested"]["groups"] == 42 - source["splits"]["validation"]["groups"]


def test_load_datasets_without_folds_has_none_and_ignores_tuned(ham):
    collection = load_folds(ham, split={"tuned": True})
    assert (collection.fold, collection.fold_count, collection.tests_on_folds) == (
        None,
        None,
        False,
    )
    assert collection.datasets == load_folds(ham, split={}).datasets
    assert "folds" not in collection.summarize_sources()[0]


def test_load_datasets_divides_the_groups_within_the_limit_evenly(ham):
    [source] = load_folds(ham, limit=21).summarize_sources()
    assert [fold["test"]["groups"] for fold in source["folds"]] == [7, 7, 7]


def test_load_datasets_clears_an_external_set_against_all_folds(ham, tmp_path):
    external = layouts.write_ham10000(tmp_path, [*range(14), *range(140, 154)])
    folds = derive_folds(load_folds(ham, external={"x": external}))
    assert len({fold.splits["data"]["x"].id for fold in folds}) == 1
    images = {sample.image for sample in folds[0].splits["data"]["x"].samples}
    assert images == set(map(layouts.format_isic_id, range(140, 154)))


def test_load_datasets_gives_a_group_one_split_across_data_sets(ham, tmp_path):
    other = DatasetConfig(path=layouts.write_ham10000(tmp_path, range(56, 112)))
    for fold in derive_folds(load_folds(ham, {"other": other})):
        samples = [sample for dataset in fold.datasets.values() for sample in dataset.samples]
        assert len({(sample.group, sample.split) for sample in samples}) == 56


def write_given_splits(directory, splits):
    """Write 12 images for each of `splits`."""
    rows = [(f"{i}.jpg", "ab"[i % 2], f"p{i}", splits[i // 12]) for i in range(12 * len(splits))]
    for index, row in enumerate(rows):
        write_image(directory / row[0], 1000 + index)
    write_table(directory / "labels.csv", ["image", "label", "patient", "split"], rows)
    return directory


def test_load_datasets_keeps_a_given_test_split_and_validates_on_each_fold(tmp_path):
    write_given_splits(tmp_path, ["train", "val", "test"])
    Image.open(tmp_path / "24.jpg").save(tmp_path / "0.jpg", quality=80)
    collection = load_folds(tmp_path, split={"folds": 3, "tuned": True})
    assert not collection.tests_on_folds
    splits = [fold.splits["data"] for fold in derive_folds(collection)]
    assert {(split["test"].id, len(split["test"])) for split in splits} == {
        (splits[0]["test"].id, 12)
    }
    validated = [sample.image for split in splits for sample in split["validation"].samples]
    assert sorted(validated) == sorted(f"{index}.jpg" for index in range(1, 24))
    assert any("leave training" in note and "0.jpg" in note for note in collection.notes)


def test_load_datasets_merges_given_train_and_validation_splits_and_notes_it(tmp_path):
    collection = load_folds(write_given_splits(tmp_path, ["train", "val"]))
    assert collection.tests_on_folds
    assert collection.summarize_sources()[0]["tested"]["images"] == 24
    assert any("validation splits are merged" in note for note in collection.notes)


def test_load_datasets_refuses_folds_if_only_some_data_sets_give_a_test_split(ham, tmp_path):
    other = DatasetConfig(path=write_given_splits(tmp_path, ["train", "test"]))
    with pytest.raises(InputError, match="other has one, and data has none"):
        load_folds(ham, {"other": other})


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"folds": 50}, "data has 42 groups, which leaves 8 of the 50 folds empty"),
        ({"folds": 2, "validation": 0.5}, "leaves none to train on"),
        ({"folds": 42, "tuned": True}, "has no group to test on"),
    ],
)
def test_load_datasets_refuses_folds_with_an_empty_split(ham, split, message):
    with pytest.raises(InputError, match=message):
        load_folds(ham, split=split)


def test_load_datasets_fits_one_intensity_range_without_a_given_test_split(tmp_path):
    builder = DatasetBuilder(tmp_path)
    for index in range(12):
        split, scale = ("train", 10) if index < 8 else ("test", 400)
        pixels = builder.make_image().astype(np.uint16) * scale
        builder.write_image(f"{split}/{'ab'[index % 2]}/{index}.png", pixels)
    collection = load_folds(tmp_path, group="image", images="{split}/{label}/{id}.png")
    [intensity_range] = {fold.caches[0].intensity_range for fold in derive_folds(collection)}
    assert intensity_range.high < 2000
    assert any("share one intensity range" in note for note in collection.notes)


@pytest.mark.parametrize(
    "split",
    [
        {"folds": 5, "validation": 0.2},
        {"folds": 5, "train": 0.75, "validation": 0.15, "test": 0.1},
        {"folds": 5, "train": 0.8, "validation": 0.2, "test": 0},
        {"folds": None},
    ],
)
def test_data_config_accepts_shares_beside_folds_and_reads_back_its_dump(split):
    config = DataConfig(path="data", split=split)
    assert DataConfig(**config.model_dump(exclude_none=True)) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": {"folds": 5, "test": 0.2}}, "remove test"),
        ({"split": {"train": 0.9}, "columns": {"fold": "k"}}, "remove train"),
        ({"split": {"folds": 1}}, "greater than or equal to 2"),
        ({"external": {"x": {"path": "x", "columns": {"fold": "k"}}}}, "scored whole"),
    ],
)
def test_data_config_refuses_settings_that_folds_cannot_use(settings, message):
    with pytest.raises(ValidationError, match=message):
        DataConfig(path="data", **settings)


def test_load_datasets_notes_the_shares_that_folds_replace(ham):
    split = {"folds": 3, "train": 0.8, "validation": 0.2, "test": 0}
    [note] = load_folds(ham, split=split).notes
    assert note.endswith("data.split.train, data.split.test.")

import shutil
from pathlib import Path

import pytest
from helpers import layouts
from helpers.builders import DatasetBuilder
from helpers.layouts import format_isic_id, write_image, write_table
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from PIL import Image

from stagesweep.analysis import Results
from stagesweep.data import DataConfig, DatasetConfig, InputError, inspect, load_datasets
from stagesweep.sweeps.manifest_builder import build_manifest


def get_assignments(dataset):
    """Return the group and the split of each image."""
    return {sample.image: (sample.group, sample.split) for sample in dataset.samples}


def test_load_datasets_joins_the_groups_of_published_pairs_and_identical_files(tmp_path):
    directory = layouts.write_ham10000(tmp_path, [*range(42), 33481, 33421])
    original_path = next(directory.rglob(f"{format_isic_id(0)}.jpg"))
    shutil.copy(original_path, next(directory.rglob(f"{format_isic_id(14)}.jpg")))
    assignments = get_assignments(load_datasets(DataConfig(path=directory)).datasets["data"])
    assert assignments[format_isic_id(33481)] == assignments[format_isic_id(33421)]
    assert assignments[format_isic_id(7)] == assignments[format_isic_id(21)]
    assert assignments[format_isic_id(21)] != assignments[format_isic_id(28)]


def test_load_datasets_removes_an_official_test_image_from_training_and_notes_it(tmp_path):
    masks = layouts.write_isic_task1(
        tmp_path / "masks", {"Training": [0, *range(50, 60)], "Test": [60]}
    )
    labels = layouts.write_isic_task3(
        tmp_path / "labels", {"Training": range(20, 48), "Test": [0, 1]}
    )
    stage_datasets = {"segmentation": DatasetConfig(path=masks)}
    collection = load_datasets(DataConfig(path=labels, group="image"), stage_datasets)
    assert format_isic_id(0) not in get_assignments(collection.datasets["segmentation"])
    assert get_assignments(collection.datasets["data"])[format_isic_id(0)][1] == "test"
    assert any("leave training" in note and format_isic_id(0) in note for note in collection.notes)


def test_load_datasets_puts_renamed_cropped_copies_in_the_split_of_their_originals(tmp_path):
    polyps = sorted(layouts.write_kvasir(tmp_path / "classes").glob("*/polyps/*/*"))
    masks = DatasetConfig(path=layouts.write_kvasir_seg(tmp_path / "masks-too", polyps))
    collection = load_datasets(DataConfig(path=tmp_path / "classes"), {"segmentation": masks})
    datasets = collection.datasets
    originals = [
        (sample.group, sample.split)
        for sample in datasets["data"].samples
        if sample.label == "polyps"
    ]
    assert list(get_assignments(datasets["segmentation"]).values()) == originals
    assert len({sample.group for sample in datasets["data"].samples}) == 64


def test_load_datasets_removes_training_images_from_an_external_set_and_keeps_the_splits(tmp_path):
    ham = layouts.write_ham10000(tmp_path / "ham")
    baseline = load_datasets(DataConfig(path=ham))
    training_sample = baseline.splits["data"]["train"].samples[0]
    external = layouts.write_isic_task3(tmp_path / "outside", {"Test": range(100, 107)})
    copy_id = format_isic_id(103)
    Image.open(training_sample.path).resize((128, 96)).save(next(external.rglob(f"{copy_id}.jpg")))
    collection = load_datasets(DataConfig(path=ham, external={"other": external}))
    assert len(collection.splits["data"]["other"]) == 6
    assert any("leave this set" in note and copy_id in note for note in collection.notes)
    assert collection.splits["data"]["train"].id == baseline.splits["data"]["train"].id


def test_load_datasets_rejects_a_group_in_two_given_splits(tmp_path):
    rows = [
        [write_image(tmp_path / f"{index}.png", index).name, "a", "p1", split]
        for index, split in enumerate(["train", "Test"])
    ]
    write_table(tmp_path / "labels.csv", ["image", "label", "patient", "split"], rows)
    with pytest.raises(InputError, match=r"p1 \(0.png in train, 1.png in test\)"):
        load_datasets(DataConfig(path=tmp_path))


def test_results_cover_several_datasets_with_partial_masks_and_an_external_set(
    own_lesions, tmp_path
):
    header, *rows = (line.split(",") for line in (own_lesions / "labels.csv").read_text().split())
    for row in rows[::3]:
        row[header.index("mask")] = ""
    write_table(own_lesions / "labels.csv", header, rows)
    for index, name in enumerate(["NEVUS", "Melanoma"] * 3):
        write_image(tmp_path / f"outside/{name}/{index}.png", 900 + index)
    stages = {"skin": {"task": "multiclass", "data": str(layouts.write_ham10000(tmp_path / "ham"))}}
    sections = {"stages": stages, "arms": {"a": ["skin", "joint"]}}
    baseline_plan = make_plan(own_lesions, tmp_path / "out", **sections)
    changes = {"data.external.outside": str(tmp_path / "outside")}
    plan = make_plan(own_lesions, tmp_path / "out", changes, **sections)

    run_jobs(plan, plan.list_jobs("a", 0))

    results = Results(plan.store, build_manifest(plan, [0]))
    baseline_keys = [stage.key for stage in baseline_plan.get_stages("a", 0)]
    assert [stage.key for stage in plan.get_stages("a", 0)] == baseline_keys
    expected_metrics = {"skin.recall.akiec", "multiclass.recall.nevus", "segmentation.iou"}
    assert expected_metrics <= set(results.get_scores("test"))
    recalls = {metric for metric in results.get_scores("outside") if "multiclass.recall" in metric}
    assert recalls == {
        f"multiclass.recall.{name}{suffix}"
        for name in ("nevus", "melanoma")
        for suffix in ("", "@final")
    }
    assert ("joint", "skin.accuracy") in {(row.after, row.metric) for row in results.transfer_rows}


def write_copies(builder, index, directories):
    """Write an image into `directories[0]`, and a cropped or brighter JPEG into the other."""
    image = Image.fromarray(builder.make_image()).resize((192, 192), Image.BICUBIC)
    builder.write_image(f"{directories[0]}/{index}.png", image)
    copy = image.crop((12, 0, 180, 176)) if index % 2 else image.point(lambda value: value * 1.3)
    builder.write_image(f"{directories[1]}/{index + 100}.jpg", copy, quality=80)


def test_inspect_joins_the_groups_of_near_duplicates_in_one_dataset(builder):
    for index in range(16):
        write_copies(builder, index, "ab"[index % 2] * 2)
    groups = {Path(image).stem: row["group"] for image, row in builder.read_samples().items()}
    for index in range(16):
        assert groups[f"{index}"] == groups[f"{index + 100}"], index
    assert len(set(groups.values())) == 16


def test_inspect_removes_a_near_duplicate_of_a_given_test_image_from_training(builder):
    for index in range(8):
        builder.write_image(f"{('train', 'test')[index // 6]}/{'ab'[index % 2]}/{index}.png")
    write_copies(builder, 20, ["train/a", "test/a"])
    rows = builder.read_samples()
    assert (rows["train/a/20.png"]["split"], rows["test/a/120.jpg"]["split"]) == ("unused", "test")


def test_inspect_does_not_join_similar_lesions_or_blank_slices(own_lesions):
    for name in ("lesion00001_0.png", "lesion00059_0.png"):
        Image.new("RGB", (96, 72)).save(own_lesions / "images" / name)
    inspection = inspect(own_lesions)
    assert (inspection.joined_groups, inspection.problems) == (60, [])


def test_inspect_does_not_join_all_images_through_a_shared_background(builder):
    background = builder.make_image()
    for index in range(40):
        pixels = background + 9 * builder.make_mask() + builder.rng.integers(0, 4, (64, 64))
        builder.write_image(f"{'ab'[index % 2]}/{index}.png", pixels.astype("uint8"))
    inspection = builder.inspect_data()
    assert inspection.largest_group <= 20
    assert any("share their fine texture" in note for note in inspection.notes)


def write_conflicting_duplicates(builder, image_count):
    for index in range(image_count):
        builder.write_image(f"{'ab'[index % 2]}/{index}.png")
    shutil.copy(builder.root / "a/0.png", builder.root / "b/1.png")


def test_load_datasets_rejects_duplicates_with_conflicting_labels_above_1_percent(builder):
    write_conflicting_duplicates(builder, image_count=100)
    with pytest.raises(InputError, match=r"limit is 1%: a/0.png \(a\) = b/1.png \(b\)"):
        load_datasets(builder.make_config(group="image"))


def test_load_datasets_drops_duplicates_with_conflicting_labels_below_1_percent(builder):
    write_conflicting_duplicates(builder, image_count=210)
    collection = load_datasets(builder.make_config(group="image"))
    assert len(collection.datasets["data"].samples) == 208
    assert "left out: a/0.png (a) = b/1.png (b)" in collection.notes[0]


def write_two_sites(tmp_path, id_format):
    for seed, (name, patients) in enumerate({"own": range(30), "other": range(25, 35)}.items()):
        site = DatasetBuilder(tmp_path / name, seed)
        rows = [[f"{i}.png", "ab"[i % 2], id_format.format(i)] for i in patients]
        for row in rows:
            site.write_image(row[0])
        site.write_table("labels.csv", "image,label,patient_id", rows)


def load_two_sites(tmp_path, **settings):
    external = {"other": {"path": tmp_path / "other", **settings}}
    split = {"train": 0.8, "validation": 0.2, "test": 0}
    return load_datasets(DataConfig(path=tmp_path / "own", external=external, split=split))


def test_load_datasets_removes_external_patients_with_distinctive_training_ids(tmp_path):
    write_two_sites(tmp_path, "MRN770{:02}")
    collection = load_two_sites(tmp_path)
    assert len(collection.splits["data"]["other"]) == 5
    assert any("5 images leave this set" in note and "25.png" in note for note in collection.notes)


@pytest.mark.parametrize("id_format", ["{}", "patient_{:05}"])
def test_load_datasets_requires_shared_ids_for_ambiguous_external_ids(tmp_path, id_format):
    write_two_sites(tmp_path, id_format)
    with pytest.raises(InputError, match=r"data\.external\.other\.shared_ids: true"):
        load_two_sites(tmp_path)
    assert len(load_two_sites(tmp_path, shared_ids=True).splits["data"]["other"]) == 5
    assert len(load_two_sites(tmp_path, shared_ids=False).splits["data"]["other"]) == 10


def test_train_fraction_subsamples_only_training_groups_and_nests(lesions):
    def load_splits(fraction):
        return load_datasets(DataConfig(path=lesions, train_fraction=fraction)).splits["data"]

    full, half, quarter = map(load_splits, (None, 0.5, 0.25))
    full_groups, half_groups, quarter_groups = (
        {sample.group for sample in splits["train"].samples} for splits in (full, half, quarter)
    )
    assert full_groups > half_groups > quarter_groups
    assert len(half_groups) == round(len(full_groups) * 0.5)
    assert len(quarter_groups) == round(len(full_groups) * 0.25)
    assert set(quarter["train"].labels) == set(full["train"].labels)
    for name in ("validation", "test"):
        assert quarter[name].id == full[name].id
    assert load_splits(1)["train"].id == full["train"].id

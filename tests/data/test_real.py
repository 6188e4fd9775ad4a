"""The published data sets. Where only label files exist, the images are placeholders."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.builders import DatasetBuilder, read_layout
from helpers.sweeps import run_jobs
from PIL import Image

from stagesweep.analysis import Results
from stagesweep.data import DataConfig, DatasetConfig, InputError, inspect, load_datasets
from stagesweep.data.targets import get_column_target
from stagesweep.sweeps import load_spec
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.sweeps.sweep_plan import SweepPlan
from stagesweep.trainables.store import open_store

pytestmark = pytest.mark.real_data
HAM_CLASS_COUNTS = {
    "nv": 6705,
    "mel": 1113,
    "bkl": 1099,
    "bcc": 514,
    "akiec": 327,
    "vasc": 142,
    "df": 115,
}


def write_placeholder_images(directory, *tables):
    """Copy `tables`, and write a one-pixel image of a unique colour for each row of the first."""
    for table in tables:
        shutil.copy(table, directory)
    for number, row in enumerate(csv.DictReader(tables[0].read_text().splitlines())):
        pixel = Image.new("RGB", (1, 1), number)
        pixel.save(directory / f"{row.get('image') or row['image_id']}.bmp")
    return directory


def test_inspect_reads_ham10000_and_its_external_set(real_data):
    inspection = inspect(real_data / "ham10000")
    assert (inspection.images, inspection.masks, inspection.groups) == (10015, 10015, 7470)
    assert inspection.classes == HAM_CLASS_COUNTS
    assert not inspection.problems
    assert inspect(real_data / "hamt").images == 1511


# The first stage's directory name and its test split's ID, under store format 1.
RELEASED_IDS = {
    "ham10000": ["segmentation-2cd592e6815aca37", "test-539a5f02b8a686db"],
    "Kvasir-SEG": ["segmentation-c183c38bea11c802", "test-3c18e1fca66ea446"],
}


@pytest.mark.parametrize("name", RELEASED_IDS)
def test_sweep_plan_keeps_the_released_splits_and_stage_keys_of_published_data(real_data, name):
    plan = SweepPlan(load_spec({"data": real_data / name, "arms": {"a": ["segmentation"]}}))
    run = plan.build_run_record("a", 0)
    assert [run.stages[0].directory_name, run.list_scored_splits(0)[0]] == RELEASED_IDS[name]


def test_inspect_reads_busi_as_downloaded(real_data, tmp_path):
    inspection = inspect(real_data / "Dataset_BUSI_with_GT", samples=tmp_path / "samples.csv")
    assert (inspection.images, inspection.masks, inspection.empty_masks) == (780, 780, 133)
    assert inspection.classes == {"benign": 437, "malignant": 210, "normal": 133}
    assert (inspection.problems, inspection.ignored_files) == ([], {})
    assert inspection.joined_groups < 600
    assert inspection.largest_group <= 0.05 * 780
    rows = list(csv.DictReader((tmp_path / "samples.csv").read_text().splitlines()))
    assert sum("|" in row["mask"] for row in rows) == 17
    unused = [row["image"] for row in rows if row["split"] == "unused"]
    assert unused == ["benign/benign (433).png", "malignant/malignant (145).png"]


def test_inspect_reads_origa_with_either_table(real_data):
    with pytest.raises(InputError, match="several tables") as error:
        inspect(real_data / "origa")
    tables = re.findall(r'`data.table: "([^"]*)"`', str(error.value))
    assert len(tables) == 2
    for table in tables:
        inspection = inspect(DataConfig(path=real_data / "origa", table=table, image_size=32))
        assert (inspection.classes, inspection.problems) == ({"0": 482, "1": 168}, [])
        assert inspection.mask_classes == {"1": 650, "2": 650}


def test_inspect_reads_findings_and_patients_from_the_chestxray14_table(real_data):
    path = real_data / "nih-chestxray14"
    inspection = inspect(DataConfig(path=path, table="Data_Entry_2017_v2020.csv"))
    assert (inspection.images, inspection.groups) == (112_120, 30_805)
    assert (len(inspection.findings), inspection.images_without_findings) == (14, 60_361)


def test_select_annotated_reads_the_ages_of_ham10000(real_data):
    splits = load_datasets(DataConfig(path=real_data / "ham10000")).splits["data"].values()
    target = get_column_target("age")
    ages = np.concatenate([split.select_annotated([target]).get_labels(target) for split in splits])
    assert (len(ages), ages.max()) == (10_015 - 57, 85)
    assert ages.mean() == pytest.approx(51.864, abs=0.001)


def test_inspect_decodes_dicom_transfer_syntaxes_equally_or_reports_them(real_data, tmp_path):
    for path in real_data.glob("dicom-nifti/pydicom/MR_small*"):
        shutil.copy(path, DatasetBuilder(tmp_path / "data").get_path(f"mr/{path.name}"))
    config = DataConfig(path=tmp_path / "data", images="{label}/{id}.dcm")
    [problem] = inspect(config, samples=tmp_path / "samples.csv").problems
    rows = csv.DictReader((tmp_path / "samples.csv").read_text().splitlines())
    intensities = [row["mean_intensity"] for row in rows if row["mean_intensity"]]
    assert (len(intensities), len(set(intensities))) == (5, 1)
    assert "jpeg_ls_lossless.dcm: no decoder is installed for 'JPEG-LS" in problem


def test_inspect_pairs_a_nifti_volume_with_its_mask(real_data):
    inspection = inspect(real_data / "dicom-nifti/nnunet")
    assert (inspection.images, inspection.masks, inspection.joined_groups) == (30, 30, 1)


def test_inspect_reads_every_published_label_file(real_data, tmp_path_factory):
    def inspect_tables(*patterns):
        tables = [sorted(real_data.glob(f"metadata/**/{pattern}")) for pattern in patterns]
        assert all(tables)
        for group in zip(*tables, strict=True):
            yield inspect(write_placeholder_images(tmp_path_factory.mktemp("labels"), *group))

    for inspection in inspect_tables("HAM10000_metadata*"):
        assert (inspection.images, inspection.groups) == (10015, 7470)
        assert inspection.classes == HAM_CLASS_COUNTS
    for inspection in inspect_tables("ISIC2018_Task3_Test_GroundTruth*"):
        assert (inspection.images, inspection.classes["mel"]) == (1511, 171)
    [inspection] = inspect_tables("ISIC2018_Task3_Training_GroundTruth*", "HAM10000_metadata.csv")
    assert (inspection.images, inspection.groups) == (10015, 7470)
    assert inspection.classes == HAM_CLASS_COUNTS
    [inspection] = inspect_tables("ISIC2018_Task3_Validation_GroundTruth*")
    assert inspection.images == 193
    [inspection] = inspect_tables("ISIC_2019_Training_GroundTruth*", "ISIC_2019_Training_Metadata*")
    assert (inspection.images, len(inspection.classes), inspection.problems) == (25331, 8, [])


@pytest.mark.parametrize("max_crop", [0.1, 0.18])
def test_load_datasets_matches_cropped_and_recompressed_polyps(real_data, tmp_path, max_crop):
    originals = read_layout(real_data / "Kvasir-SEG")
    rng = np.random.default_rng(0)
    (tmp_path / "polyp").mkdir()
    (tmp_path / "other").mkdir()
    for number, sample in enumerate(originals.samples):
        image = Image.open(sample.path)
        left, top, right, bottom = rng.uniform(0, max_crop, 4) * (image.size * 2)
        copy = image.crop((left, top, image.width - right, image.height - bottom))
        directory = tmp_path / ("polyp", "other")[number % 2]
        copy.resize((400, 350)).save(directory / f"{number}.jpg", quality=60)
    stage_datasets = {"copies": DatasetConfig(path=tmp_path, group="image")}
    datasets = load_datasets(DataConfig(path=real_data / "Kvasir-SEG"), stage_datasets).datasets
    groups = [sample.group for sample in datasets["data"].samples]
    copy_groups = {
        int(Path(sample.image).stem): sample.group for sample in datasets["copies"].samples
    }
    match_count = sum(copy_groups[number] == group for number, group in enumerate(groups))
    joined_original_count = len(groups) - len(set(groups))
    mismatched_copy_count = sum(
        group in groups and group != groups[number] for number, group in copy_groups.items()
    )
    false_match_count = joined_original_count + mismatched_copy_count
    print(f"{match_count} of {len(groups)} matched, {false_match_count} falsely")
    assert match_count >= 0.95 * len(groups)
    assert false_match_count < 0.01 * len(groups)


def test_trainer_learns_segmentation_on_kvasir_seg(real_data, tmp_path):
    spec = {
        "data": {"path": real_data / "Kvasir-SEG", "image_size": 64},
        "model": "resnet18.a1_in1k",
        "train": {"epochs": 30, "batch_size": 16, "lr": 1e-3},
        "arms": {"a": ["segmentation"]},
    }
    plan = SweepPlan(load_spec(spec), open_store(tmp_path))
    run_jobs(plan, plan.list_jobs("a", 0))
    results = Results(plan.store, build_manifest(plan, [0]))
    iou = results.get_scores("test")["segmentation.iou"]["a"][0]
    samples = plan.collection.splits["data"]["test"].samples
    masks = (np.asarray(Image.open(sample.masks[0].path)) > 127 for sample in samples)
    full_mask_iou = np.mean([mask.mean() for mask in masks])
    print(f"IoU {iou:.3f}, against {full_mask_iou:.3f} for a full mask")
    assert iou > 2 * full_mask_iou

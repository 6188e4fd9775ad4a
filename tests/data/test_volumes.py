"""DICOM, NIfTI and TIFF stacks."""

import numpy as np
import pytest
from helpers.builders import read_cached_pixels
from PIL import Image

from stagesweep.data import load_datasets


def test_inspect_reads_each_page_of_a_tiff_stack_as_a_sample_of_one_group(builder):
    for index in range(8):
        first_page, *other_pages = (Image.fromarray(builder.make_image()) for _ in range(5))
        builder.write_image(f"{'ab'[index % 2]}/{index}.tif", first_page, append_images=other_pages)
    inspection = builder.inspect_data()
    assert (inspection.images, inspection.joined_groups, inspection.grouping) == (40, 8, "volume")
    assert len(set(builder.read_column("mean_intensity"))) > 30


def test_inspect_reads_the_frames_and_patients_of_dicom_files_without_a_suffix(builder):
    for index in range(8):
        frames = np.stack([builder.make_image() for _ in range(3)])
        builder.write_dicom(f"{'ab'[index // 4]}/IM{index}", frames, PatientID=f"P{index // 2}")
    inspection = builder.inspect_data()
    assert (inspection.images, inspection.groups, inspection.grouping) == (24, 4, "patient")
    assert inspection.problems == []


def test_dicom_modality_transform_maps_equal_units_to_equal_intensities(builder):
    hounsfield_units = builder.make_image().astype(np.int16) * 2 - 100
    for index, (slope, intercept) in enumerate([(1, 0), (1, -1024), (2, -1000), (0.5, -500)]):
        builder.write_dicom(
            f"a/{index}.dcm",
            ((hounsfield_units - intercept) / slope).astype(np.int16),
            Modality="CT",
            RescaleSlope=slope,
            RescaleIntercept=intercept,
            WindowCenter=40 * index,
            WindowWidth=400,
        )
    settings = {"images": "{label}/{id}.dcm"}
    assert len(set(builder.read_column("mean_intensity", **settings))) == 1
    means = builder.read_column("mean_intensity", window=[-255, 255], **settings)
    assert means == pytest.approx([(hounsfield_units.mean() + 255) / 2] * 4, abs=0.6)


@pytest.mark.parametrize("modality", ["MR", "CT"])
def test_dicom_voi_window_is_applied(builder, modality):
    pixels = builder.make_image().astype(np.uint16) * 10
    builder.write_dicom("a/1.dcm", pixels, Modality=modality, WindowCenter=1000, WindowWidth=2000)
    [mean] = builder.read_column("mean_intensity", images="{label}/{id}.dcm")
    assert mean == pytest.approx(pixels.mean() / 2000 * 255, abs=0.6)


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 2048, "WindowWidth": 4096}])
def test_dicom_monochrome1_is_inverted_to_match_monochrome2(builder, window):
    pixels = builder.make_image(builder.make_mask()).astype(np.uint16) * 12
    builder.write_dicom("a/1.dcm", pixels, BitsStored=12, **window)
    builder.write_dicom("a/2.dcm", 4095 - pixels, "MONOCHROME1", BitsStored=12, **window)
    first, second = builder.read_column("mean_intensity", images="{label}/{id}.dcm")
    assert first == pytest.approx(second, abs=0.6)
    assert first < 110


@pytest.mark.parametrize(("name", "kind"), [("a/1.dcm", "DICOM"), ("a/1.nii.gz", "NIfTI")])
def test_inspect_reports_an_unreadable_volume_with_the_cause(builder, name, kind):
    builder.write_image("b/1.png")
    builder.get_path(name).write_text("not an image")
    assert f"{name}: not a readable {kind} file" in builder.inspect_data().problems[0]


def test_dicom_mask_is_read_without_its_transforms(builder):
    for index in range(4):
        builder.write_dicom(f"images/{index}.dcm", builder.make_image())
        mask = builder.make_mask().astype(np.uint8)
        builder.write_dicom(f"masks/{index}.dcm", mask, WindowCenter=128, WindowWidth=256)
    assert builder.read_column("foreground_fraction") == pytest.approx([1 / 16] * 4, abs=0.003)
    builder.get_path("masks/0.dcm").write_text("not an image")
    assert "masks/0.dcm: not a readable DICOM file" in builder.inspect_data().problems[0]


def make_volume(builder):
    mask = np.stack([builder.make_mask(is_empty=index == 0) for index in range(4)], -1)
    noise = np.stack([builder.make_image() for _ in range(4)], -1).astype(np.int16)
    return noise + 900 * mask.astype(np.int16) - 500, mask.astype(np.uint8)


@pytest.mark.parametrize("mask_header", ["same", "flipped", "identity"])
def test_nifti_mask_is_aligned_with_its_image_in_any_orientation(builder, mask_header):
    for index in range(5):
        voxels, mask = make_volume(builder)
        affine = np.diag([-2.0, 2, 2, 1])
        builder.write_nifti(f"imagesTr/case_{index}_0000.nii.gz", voxels, affine)
        mask, affine = {
            "same": (mask, affine),
            "flipped": (mask[::-1, ::-1], np.diag([2.0, -2, 2, 1])),
            "identity": (mask, np.eye(4)),
        }[mask_header]
        builder.write_nifti(f"labelsTr/case_{index}.nii.gz", mask, affine)

    inspection = builder.inspect_data()
    splits = load_datasets(builder.make_config()).splits["data"]

    assert (inspection.images, inspection.empty_masks, inspection.joined_groups) == (20, 5, 5)
    assert [len(split) for split in splits.values()] == [12, 4, 4]
    pixels = read_cached_pixels(splits["train"])
    intensities, coverage = pixels[..., 0], pixels[..., 3]
    assert intensities[coverage > 200].min() > 150 > intensities[coverage < 50].max()


def test_nifti_volume_is_sliced_along_its_thick_axis(builder):
    voxels = make_volume(builder)[0].transpose(2, 0, 1)
    builder.write_nifti("a/1.nii", voxels, np.diag([5.0, 1, 1, 1]))
    assert builder.inspect_data(images="{label}/{id}").sizes == {"64x64": 4}


def test_inspect_rejects_a_mask_with_another_slice_count(builder):
    voxels, mask = make_volume(builder)
    builder.write_nifti("images/1.nii", np.stack([voxels, voxels], -1))
    builder.write_nifti("labels/1.nii", mask)
    assert "another slice count" in builder.inspect_data().problems[0]

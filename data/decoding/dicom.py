"""DICOM files, with their modality and VOI transforms."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pydicom
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi
from pydicom.pixels.utils import pixel_array
from pydicom.uid import ImplicitVRLittleEndian

from ..common.errors import FileError
from ..schema import IntensityRange
from .image_file import NO_PIXELS_CAUSE, ImageFile, validate_size
from .intensity import apply_range

_MIN_HOUNSFIELD_UNITS = -1024


def read_dicom(path: str, intensity_range: IntensityRange | None = None) -> ImageFile:
    """Read all frames. An explicit `intensity_range` replaces the file's VOI transform."""
    with _open_dicom(path) as dataset:
        stored_frames = _read_stored_frames(path, dataset)
        frames = [
            _transform_frame(frame, index, dataset, intensity_range)
            for index, frame in enumerate(stored_frames)
        ]
        patient_id = str(dataset.get("PatientID") or dataset.get("StudyInstanceUID") or "")
        window = _get_window(dataset) if dataset.get("Modality") == "CT" else None
    height, width = frames[0].shape[:2]
    is_deep = frames[0].dtype != np.uint8 or frames[0].ndim == 2
    return ImageFile(frames, (width, height), is_deep, False, patient_id.strip(), window)


def read_stored_values(path: str) -> np.ndarray:
    """Return [frames, H, W] without any transform, for a mask."""
    with _open_dicom(path) as dataset:
        return _read_stored_frames(path, dataset)


@contextmanager
def _open_dicom(path: str) -> Iterator[pydicom.Dataset]:
    """Parse a file. Decoding errors in the block become `FileError`."""
    try:
        yield pydicom.dcmread(path, force=True)
    except FileError:
        raise
    except Exception as error:  # pydicom and its plugins raise many types for a malformed file
        raise FileError(path, "not a readable DICOM file", " ".join(str(error).split())) from error


def _read_stored_frames(path: str, dataset: pydicom.Dataset) -> np.ndarray:
    if "SOPClassUID" not in dataset and "Rows" not in dataset:
        raise FileError(path, "not a readable DICOM file", "it has no DICOM header")
    if "Rows" not in dataset:
        raise FileError(path, NO_PIXELS_CAUSE)
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    validate_size(path, dataset.Columns, dataset.Rows, frame_count)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise FileError(
            path, f"no decoder is installed for '{syntax.name}'. Install python-gdcm to read it"
        )
    pixels = pixel_array(dataset)
    return pixels if frame_count > 1 else pixels[None]


def _transform_frame(
    stored: np.ndarray, index: int, dataset: pydicom.Dataset, intensity_range: IntensityRange | None
) -> np.ndarray:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = apply_color_lut(stored, dataset)[..., :3]
        # Some files put 8-bit entries into a 16-bit palette.
        is_16_bit = colors.dtype != np.uint8 and colors.max() > 255
        return (colors >> 8 if is_16_bit else colors).astype(np.uint8)
    if stored.ndim == 3:
        return stored
    rescale = _get_rescale_attributes(dataset, index)
    values = apply_modality_lut(stored, rescale)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    if intensity_range and intensity_range.is_explicit:
        display = apply_range(values, intensity_range.low, intensity_range.high)
    elif dataset.get("Modality") == "CT" and stored.dtype != np.uint8:
        # Hounsfield units are absolute, so one range serves all files. Lower values are padding.
        return np.maximum(values.astype(np.float32), _MIN_HOUNSFIELD_UNITS)
    else:
        display = _apply_voi_transform(values, dataset)
    if display is not None:
        return 255 - display if is_inverted else display
    if is_inverted:
        # Mirror within the bit depth, so that one range serves both polarities.
        total = -1 if dataset.get("PixelRepresentation") else 2**dataset.BitsStored - 1
        values = apply_modality_lut(total - stored.astype(np.int64), rescale)
    if stored.dtype == np.uint8 and dataset.BitsStored == 8 and _is_identity(rescale):
        return values.astype(np.uint8)
    return values.astype(np.float32)


def _get_rescale_attributes(dataset: pydicom.Dataset, index: int) -> pydicom.Dataset:
    """An enhanced multi-frame file keeps its slope and intercept in functional groups."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
    for group in (*per_frame, *dataset.get("SharedFunctionalGroupsSequence", [])):
        if group.get("PixelValueTransformationSequence"):
            return group.PixelValueTransformationSequence[0]
    return dataset


def _is_identity(rescale: pydicom.Dataset) -> bool:
    is_linear = not rescale.get("ModalityLUTSequence")
    return is_linear and rescale.get("RescaleSlope", 1) == 1 and not rescale.get("RescaleIntercept")


def _apply_voi_transform(values: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray | None:
    if dataset.get("VOILUTSequence"):
        bit_count = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return apply_range(apply_voi(values.astype(np.int64), dataset), 0, 2**bit_count - 1)
    window = _get_window(dataset)
    if window is None:
        return None
    low, high = window
    if dataset.get("VOILUTFunction") == "SIGMOID":
        return apply_range(np.tanh((2.0 * values - low - high) / (high - low)), -1, 1)
    return apply_range(values, low, high)


def _get_window(dataset: pydicom.Dataset) -> tuple[float, float] | None:
    center, width = (_get_first(dataset.get(key)) for key in ("WindowCenter", "WindowWidth"))
    if center is None or width is None or width <= 1:
        return None
    return center - width / 2, center + width / 2 - 1


def _get_first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) else value
    return None if value in (None, "") else float(value)

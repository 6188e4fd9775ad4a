"""NIfTI volumes, as 2D slices in radiological orientation."""

import math
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, io_orientation

from ..common.errors import FileError
from .image_file import ImageFile, validate_size

_MIN_ANISOTROPY = 1.5


def read_nifti(path: str, reference_path: str | None = None) -> ImageFile:
    """Read the slices of each 3D volume in the file, one volume after another.

    A mask takes the slice axis of the image at `reference_path`, and also that image's
    orientation if its own header has none.
    """
    try:
        volume: Any = nibabel.load(path)
        reference: Any = nibabel.load(reference_path) if reference_path else volume
        validate_size(path, volume.shape[0], volume.shape[1], math.prod(volume.shape[2:]))
        voxels = np.asarray(volume.dataobj)
        reference_orientation = io_orientation(reference.affine)
        orientation = (
            io_orientation(volume.affine) if _has_affine(volume) else reference_orientation
        )
        is_color = bool(voxels.dtype.names)
        if is_color:
            voxels = np.stack([voxels[name] for name in "RGB"], -1)
        elif voxels.dtype == np.float64:
            voxels = voxels.astype(np.float32)
        voxels = voxels.reshape(*(*volume.shape, 1, 1)[:3], -1, 3 if is_color else 1)
        # From RAS to the display's axes: the patient's right, anterior and superior come first.
        voxels = apply_orientation(voxels, orientation)[::-1, ::-1, ::-1]
        axis = _select_slice_axis(reference, reference_orientation)
    except FileError:
        raise
    except Exception as error:  # nibabel, gzip and zlib each raise their own types
        raise FileError(path, "not a readable NIfTI file", " ".join(str(error).split())) from error
    column_axis, row_axis = (other for other in range(3) if other != axis)
    slices = voxels.transpose(3, axis, row_axis, column_axis, 4)[:, ::-1]
    frames = [frame if is_color else frame[..., 0] for series in slices for frame in series]
    height, width = frames[0].shape[:2]
    return ImageFile(frames, (width, height), is_deep=voxels.dtype != np.uint8)


def _has_affine(volume: Any) -> bool:
    """Masks are often saved with an identity affine, or with none."""
    is_coded = volume.header["qform_code"] or volume.header["sform_code"]
    return bool(is_coded) and not np.allclose(volume.affine, np.eye(4))


def _select_slice_axis(volume: Any, orientation: np.ndarray) -> int:
    """Return the RAS axis to slice along: a singleton, else a clearly thickest, else axial."""
    shape = (*volume.shape, 1, 1)[:3]
    spacing = np.array((*volume.header.get_zooms(), 1, 1)[:3])
    if 1 in shape:
        return int(orientation[shape.index(1), 0])
    if spacing.max() >= _MIN_ANISOTROPY * np.median(spacing):
        return int(orientation[spacing.argmax(), 0])
    return 2

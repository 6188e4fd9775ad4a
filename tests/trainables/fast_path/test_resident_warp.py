import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stagesweep.trainables.fast_path.warp import compute_source_coordinates, sample_words

SIZE = 24


def warp_image(words, offset, shape, matrix, is_nearest=False):
    def create_batch(value, dtype=None):
        return torch.tensor(np.array([value]), dtype=dtype, device=words.device)

    extents = create_batch(shape[::-1])
    coordinates = compute_source_coordinates(create_batch(matrix, torch.float32), extents, SIZE)
    arguments = create_batch(offset), extents[:, 0], coordinates, create_batch(is_nearest)
    return sample_words(words, *arguments)[0].cpu().numpy()


def convert_to_words(rgba):
    return torch.from_numpy(rgba.reshape(-1).view(np.int32))


@given(st.integers(0, 2**32), st.tuples(st.integers(2, 60), st.integers(2, 60)), st.booleans())
def test_sample_words_matches_opencv_over_many_reflections(seed, shape, is_nearest):
    rng = np.random.default_rng(seed)
    rgba = rng.integers(0, 256, (*shape, 4), np.uint8)
    matrix = rng.uniform(-1, 1, (2, 3)) * [6, 6, 200]
    flags = (cv2.INTER_NEAREST if is_nearest else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
    expected = cv2.warpAffine(
        rgba, matrix, (SIZE, SIZE), flags=flags, borderMode=cv2.BORDER_REFLECT_101
    )
    warped = warp_image(convert_to_words(rgba), 0, shape, matrix, is_nearest)
    differences = np.abs(warped.astype(int) - expected)
    if is_nearest:  # a coordinate midway between two pixels may round to either
        assert (differences > 0).mean() < 0.01
    else:
        assert differences.max() <= 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sample_words_reads_an_image_beyond_4_gib(device):
    rgba = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 4), np.uint8)
    offset = 2**30 + 1
    words = torch.empty(offset + SIZE * SIZE, dtype=torch.int32, device=device)
    words[offset:].copy_(convert_to_words(rgba))
    assert np.array_equal(warp_image(words, offset, (SIZE, SIZE), np.eye(2, 3)), rgba)

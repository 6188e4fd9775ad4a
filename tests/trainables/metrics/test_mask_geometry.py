"""Overlap and surface distances of one pair of masks."""

import cv2
import numpy as np
import pytest
from helpers.oracles import compute_monai_mask_scores

from stagesweep.data.native_masks import CroppedMask
from stagesweep.trainables.metrics.mask_geometry import compare_masks

WIDTH, HEIGHT = 40, 30
DIAGONAL = 50
EMPTY = np.zeros((HEIGHT, WIDTH), bool)
FULL = ~EMPTY


def make_pixel(row, column):
    mask = EMPTY.copy()
    mask[row, column] = True
    return mask


def score_masks(predicted, true):
    cached = CroppedMask.from_packed(CroppedMask.from_mask(true).pack_pixels())
    return compare_masks(CroppedMask.from_mask(predicted), cached, (WIDTH, HEIGHT))


def generate_mask(generator):
    """Blobs of any size and number, with holes, that may touch the image's edge."""
    side = int(generator.integers(2, 20))
    field = cv2.resize(generator.random((side, side)), (WIDTH, HEIGHT))
    return field >= np.quantile(field, generator.uniform(0.2, 1))


def test_compare_masks_matches_monai():
    generator = np.random.default_rng(0)
    pairs = [(generate_mask(generator), generate_mask(generator)) for _ in range(30)]
    pairs += [(FULL, pairs[0][0]), (make_pixel(0, 0), FULL), (make_pixel(29, 5), pairs[1][0])]
    for predicted, true in pairs:
        expected = compute_monai_mask_scores(predicted[None], true[None])
        expected = {name: values.item() for name, values in expected.items()}
        assert score_masks(predicted, true)._asdict() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("predicted", "true", "expected"),
    [
        pytest.param(EMPTY, EMPTY, (1, 1, 0, 1), id="both empty"),
        pytest.param(EMPTY, make_pixel(3, 3), (0, 0, DIAGONAL, 0), id="missed"),
        pytest.param(make_pixel(3, 3), EMPTY, (0, 0, DIAGONAL, 0), id="false alarm"),
        pytest.param(FULL, FULL, (1, 1, 0, 1), id="both full"),
        pytest.param(make_pixel(3, 3), make_pixel(3, 3), (1, 1, 0, 1), id="same pixel"),
        pytest.param(make_pixel(3, 3), make_pixel(3, 5), (0, 0, 2, 1), id="within tolerance"),
        pytest.param(make_pixel(3, 3), make_pixel(4, 5), (0, 0, 5**0.5, 0), id="beyond tolerance"),
    ],
)
def test_compare_masks_follows_the_rules_for_degenerate_masks(predicted, true, expected):
    assert score_masks(predicted, true) == pytest.approx(expected)

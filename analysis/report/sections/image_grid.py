"""Grids of patients' images under masks and Grad-CAMs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ...explainability.cases import CASE_COUNT
from ..style import add_legend, get_color

_IMAGE_EXTENT = (0, 1, 1, 0)  # every layer is scaled to it, regardless of its resolution
_LAYER_OPTIONS = {"extent": _IMAGE_EXTENT, "vmin": 0, "vmax": 1, "interpolation": "bilinear"}
_MASK_THRESHOLD = 127
_OUTLINE_COLOR = "#00d5ff"


def create_image_grid(
    row_labels: Sequence[str], titles: Sequence[str]
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its [rows, columns] empty axes, with a column for each of `titles`."""
    size = (1 + 1.25 * CASE_COUNT, 0.5 + 1.4 * len(row_labels))
    figure = Figure(size, dpi=130, layout="constrained")
    grid = figure.subplots(len(row_labels), CASE_COUNT, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], xlim=_IMAGE_EXTENT[:2], ylim=_IMAGE_EXTENT[2:])
        axes.spines[:].set_visible(False)
    grid = grid[:, : len(titles)]  # the other columns stay blank, so that all grids have one scale
    for axes, label in zip(grid[:, 0], row_labels, strict=True):
        axes.set_ylabel(label, fontsize=9)
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=9)
    return figure, grid


def draw_image(axes: Axes, image: np.ndarray) -> None:
    """Draw an RGB `image` with the outline of its fourth channel."""
    axes.imshow(image[..., :3], extent=_IMAGE_EXTENT)
    _draw_outline(axes, image[..., 3], _OUTLINE_COLOR)


def draw_cam(axes: Axes, image: np.ndarray, cam: np.ndarray) -> None:
    """Draw `cam` over `image`, in grayscale so that its colors are not mistaken for the map's."""
    axes.imshow(image[..., :3].mean(2), cmap="gray", extent=_IMAGE_EXTENT)
    axes.imshow(cam.astype(float), cmap="viridis", alpha=0.6, **_LAYER_OPTIONS)
    _draw_outline(axes, image[..., 3], "white")


def draw_mask(axes: Axes, image: np.ndarray, mask: np.ndarray) -> None:
    """Draw the [S, S] probabilities `mask` of one class, under the true outline of `image`."""
    axes.imshow(mask > 0.5, cmap="gray", **_LAYER_OPTIONS)
    _draw_outline(axes, image[..., 3], _OUTLINE_COLOR)


def draw_class_masks(
    axes: Axes, masks: Mapping[str, np.ndarray], class_names: Sequence[str]
) -> None:
    """Fill the bool `masks` in their classes' colors, the smallest on top as regions may nest."""
    pixels = np.zeros((*next(iter(masks.values())).shape, 3))
    for name in sorted(masks, key=lambda name: -masks[name].sum()):
        pixels[masks[name]] = to_rgb(get_color(class_names.index(name)))
    axes.imshow(pixels, extent=_IMAGE_EXTENT)


def add_class_legend(figure: Figure, class_names: Sequence[str]) -> None:
    """Add the colors of `draw_class_masks` below the grid."""
    for index, name in enumerate(class_names):
        figure.axes[0].plot([], [], "s", color=get_color(index), gid=name)
    add_legend(figure)


def _draw_outline(axes: Axes, mask: np.ndarray, color: str) -> None:
    if mask.min() < _MASK_THRESHOLD < mask.max():
        axes.contour(
            mask, [_MASK_THRESHOLD], colors=color, linewidths=1, extent=(0, 1, 0, 1), origin="lower"
        )

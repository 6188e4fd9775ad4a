"""The "Worst cases" section: the test images that each arm gets most wrong, after `explain`."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import batched, groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import AbstractPathEffect, withStroke

from ....data.common.formatting import format_list, pluralize, truncate_middle
from ....data.targets import TargetType
from ...explainability.cases import CASE_COUNT
from ...explainability.explanation import format_seed_and_fold
from ...explainability.worst_cases import (
    MASK_METRIC,
    WorstCases,
    WorstCaseSource,
    list_worst_case_sources,
)
from ...results import Results
from ..document import IMAGES_PAGE, Block, Gallery, Plot
from ..report_data import ReportData
from ..style import add_legend

_MAX_FULL_ROWS = 8
"""With more models of a task, each shows half a row, which bounds the page's size."""
_ROWS_PER_FIGURE = 4
_FONT_SIZE = 7
_CHARACTERS_PER_CELL = 21
# In inches, which are also the axes' data coordinates.
_IMAGE_SIDE = 1.34
_CELL_WIDTH = 1.42
_PANEL_GAP = 0.25
_LINE_HEIGHT = 0.13
_TITLE_HEIGHT = 0.3
# Brighter than the arms' palette, as they are drawn on tissue.
_OUTLINE_COLORS = ("#00d5ff", "#ffe600", "#ff4dff", "#4dff4d", "#ff9500", "#b3a1ff")
_OUTLINE_EFFECTS: list[AbstractPathEffect] = [
    withStroke(linewidth=1.7, foreground="black", alpha=0.6)
]
_LINE_STYLES = {"true": "-", "predicted": "--"}

type _Panel = tuple[WorstCaseSource, WorstCases]


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the stored worst cases' plots, and for the public page where to find them."""
    results = data.results
    sources = list_worst_case_sources(results)
    stored = [(source, WorstCases.read(source.path)) for source in sources if source.path.exists()]
    panels = [(source, cases) for source, cases in stored if len(cases.names)]
    if len(stored) < len(sources):
        yield (
            "To see the test images that each arm gets most wrong, run stagesweep explain on this "
            f"sweep's directory. It needs the weights and the data, and writes {IMAGES_PAGE} "
            "beside this page, the only file of the report with patients' images and their names."
        )
    elif panels:
        yield (
            f"The test images that each arm gets most wrong are in {IMAGES_PAGE}, beside this "
            "page. It has patients' images and their names, so share it only like the data."
        )
    elif sources:
        yield "No arm gets a test image wrong at the seeds that stagesweep explain shows."
    plots = []
    for prefix, group in groupby(panels, key=lambda panel: panel[0].prefix):
        task_panels = list(group)
        panels_per_row = 1 if len(task_panels) <= _MAX_FULL_ROWS else 2
        for index, batch in enumerate(batched(task_panels, _ROWS_PER_FIGURE * panels_per_row)):
            caption = _describe_selection(batch[0][0], results)
            figure = _plot_panels(batch, panels_per_row, results)
            name = f"worst-cases-{prefix}-{index}"
            plots.append(Plot(name, caption, figure, is_wide=True, has_patient_images=True))
    yield Gallery(plots)


def _describe_selection(source: WorstCaseSource, results: Results) -> str:
    selection = {
        TargetType.MASK: "the lowest Dice, with the true outline solid and the predicted dashed",
        TargetType.SCALAR: "the largest errors",
    }.get(
        results.tasks[source.prefix].target_type,
        "the most confident misclassifications, with the probability of the prediction",
    )
    model = ", final model" if source.is_final else ""
    return (
        f"Worst cases of {source.prefix}{model}: {selection}. Each image is shown with a model "
        "that was neither trained nor selected on it."
    )


def _describe_source(source: WorstCaseSource, results: Results) -> str:
    if results.manifest.is_cross_validated(source.split):
        return pluralize(len(source.runs), "test fold")
    return f"{source.split}, {format_seed_and_fold(source.runs[0])}"


def _plot_panels(panels: Sequence[_Panel], panels_per_row: int, results: Results) -> Figure:
    """Draw all images on one axes, as a grid of axes takes several times longer."""
    case_count = CASE_COUNT // panels_per_row
    width = CASE_COUNT * _CELL_WIDTH + (panels_per_row - 1) * _PANEL_GAP
    figure = Figure(layout="constrained")
    axes = figure.add_subplot()
    top = 0.0
    for row in batched(panels, panels_per_row):
        line_count = 0
        for column, (source, cases) in enumerate(row):
            left = column * (case_count * _CELL_WIDTH + _PANEL_GAP)
            origin = _describe_source(source, results)
            max_length = max(17 * case_count - len(origin), 16)
            arms = truncate_middle(format_list(source.arms, 3), max_length)
            axes.text(left, top + _TITLE_HEIGHT - 0.08, f"{arms}: {origin}", size=9, weight="bold")
            for index in range(min(len(cases.names), case_count)):
                lines = _describe_case(source, cases, index, results)
                corner = (left + index * _CELL_WIDTH, top + _TITLE_HEIGHT)
                _draw_case(axes, cases, index, corner, lines)
                line_count = max(line_count, len(lines))
        top += _TITLE_HEIGHT + _IMAGE_SIDE + _LINE_HEIGHT * (line_count + 0.5)
    axes.set(xlim=(0, width), ylim=(top, 0))
    axes.set_axis_off()
    figure.set_size_inches(width, top)
    add_legend(figure)
    return figure


def _describe_case(
    source: WorstCaseSource, cases: WorstCases, index: int, results: Results
) -> list[str]:
    """Return the lines under an image."""
    score = float(cases.scores[index])
    target_type = results.tasks[source.prefix].target_type
    if target_type == TargetType.MASK:
        info = results.describe_metric(f"{source.prefix}.{MASK_METRIC}")
        texts = [f"Dice {info.format_value(score, with_unit=True)}"]
        for kind, masks in zip(
            _LINE_STYLES, (cases.true_masks, cases.predicted_masks), strict=True
        ):
            if not masks[index].any():
                texts.append(f"{kind} mask: empty")
    else:
        detail = (
            f"error: {score:+.3g}"
            if target_type == TargetType.SCALAR
            else f"probability: {score:.1%}"
        )
        texts = [f"true: {cases.truths[index]}", f"predicted: {cases.predictions[index]}", detail]
    if cases.folds[index] >= 0:
        texts.append(f"fold {cases.folds[index]}")
    limit = 3 * _CHARACTERS_PER_CELL
    name = truncate_middle(str(cases.names[index]), limit)
    directory, separator, file_name = name.rpartition("/")
    texts += [name] if len(name) <= _CHARACTERS_PER_CELL else [directory + separator, file_name]
    return [
        line
        for text in texts
        for line in textwrap.wrap(truncate_middle(text, limit), _CHARACTERS_PER_CELL)
    ]


def _draw_case(
    axes: Axes, cases: WorstCases, index: int, corner: tuple[float, float], lines: Sequence[str]
) -> None:
    left, top = corner
    bottom = top + _IMAGE_SIDE
    axes.imshow(
        cases.images[index], extent=(left, left + _IMAGE_SIDE, bottom, top), interpolation="none"
    )
    axes.text(left, bottom + 0.04, "\n".join(lines), size=_FONT_SIZE, verticalalignment="top")
    if not len(cases.true_masks):
        return
    class_names = cases.mask_classes.tolist()
    all_masks = (cases.true_masks[index], cases.predicted_masks[index])
    for kind_index, (kind, masks) in enumerate(zip(_LINE_STYLES, all_masks, strict=True)):
        for class_index, mask in enumerate(masks):
            if not mask.any():
                continue
            color_index = class_index if class_names else kind_index
            color = _OUTLINE_COLORS[color_index % len(_OUTLINE_COLORS)]
            # The padding closes the outline of a region that touches the border.
            offsets = (np.arange(len(mask) + 2) - 0.5) * _IMAGE_SIDE / len(mask)
            grid = (left + offsets, top + offsets, np.pad(mask, 1))
            outline = axes.contour(
                *grid, [0.5], colors=color, linestyles=_LINE_STYLES[kind], linewidths=1
            )
            outline.set_path_effects(_OUTLINE_EFFECTS)
            label = f"{class_names[class_index]}, {kind}" if class_names else kind
            axes.plot(
                [], [], _LINE_STYLES[kind], color=color, gid=label, path_effects=_OUTLINE_EFFECTS
            )

"""The figures of the "Explanation" section that show patients' images."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

import numpy as np
from matplotlib.figure import Figure

from ....trainables.metrics.classes import LABEL_SET_THRESHOLD
from ...explainability.cases import CASE_COUNT
from ...explainability.explanation import Explanation
from ..document import Plot
from ..style import wrap_label
from .image_grid import (
    add_class_legend,
    create_image_grid,
    draw_cam,
    draw_class_masks,
    draw_image,
    draw_mask,
)

_MAX_ARMS_PER_FIGURE = 4


def iter_comparison_plots(explanations: Mapping[str, Explanation]) -> Iterator[Plot]:
    """Yield Grad-CAM plots that each compare arms that were explained on the same cases."""
    arms_by_cases = defaultdict(list)
    for arm, explanation in explanations.items():
        titles = explanation.classes[explanation.case_labels]
        arms_by_cases[explanation.cases.tobytes(), *titles].append(arm)
    for arms in arms_by_cases.values():
        first = explanations[arms[0]]
        subject = "the true class, yellow where it is high. The predicted class"
        if first.is_label_set:
            subject = "each present finding, yellow where it is high. The finding's probability"
        caption = (
            "Seeded cases with the true mask outlined, then each arm's mask and its ten-crop "
            f"Grad-CAM for {subject} is underneath."
        )
        for arm_batch in batched(arms, _MAX_ARMS_PER_FIGURE):
            for cases in batched(range(len(first.cases)), CASE_COUNT):
                figure = _plot_cams({arm: explanations[arm] for arm in arm_batch}, cases)
                yield _create_plot(f"grad-cam-{arm_batch[0]}-{cases[0]}", caption, figure)


def iter_arm_plots(arm: str, explanation: Explanation) -> Iterator[Plot]:
    """Yield the arm's Grad-CAMs across training, and its errors, where it has those."""
    if len(explanation.epochs) > 1 and len(explanation.cases):
        caption = f"{arm}: Grad-CAM across training."
        yield _create_plot(f"grad-cam-epochs-{arm}", caption, _plot_cams_by_epoch(explanation))
    if len(explanation.errors):
        subject = "the finding that is wrong" if explanation.is_label_set else "the predicted class"
        caption = f"{arm}: the most confident errors, with Grad-CAM for {subject}."
        yield _create_plot(f"errors-{arm}", caption, _plot_errors(explanation))


def _create_plot(name: str, caption: str, figure: Figure) -> Plot:
    return Plot(name, caption, figure, is_wide=True, has_patient_images=True)


def _get_class_label(explanation: Explanation, class_index: int) -> str:
    return wrap_label(explanation.classes[class_index], 16)


def _create_case_grid(
    explanation: Explanation, cases: Sequence[int], row_labels: Sequence[str]
) -> tuple[Figure, np.ndarray]:
    """Draw the images of `cases` in a first row. Returns the figure and the other rows' axes."""
    titles = [_get_class_label(explanation, explanation.case_labels[case]) for case in cases]
    figure, grid = create_image_grid(["image", *row_labels], titles)
    for axes, case in zip(grid[0], cases, strict=True):
        draw_image(axes, explanation.cases[case])
    return figure, grid[1:]


def _plot_cams(explanations: Mapping[str, Explanation], cases: Sequence[int]) -> Figure:
    first = next(iter(explanations.values()))
    rows = [("true", "mask", first)] if len(first.true_mask_classes) else []
    for arm, explanation in explanations.items():
        if len(explanation.masks):
            rows.append((arm, "mask", explanation))
        rows.append((arm, "Grad-CAM", explanation))
    row_labels = [f"{wrap_label(name, 16)}\n{kind}" for name, kind, _ in rows]
    figure, grid = _create_case_grid(first, cases, row_labels)
    predicted_classes = (name for each in explanations.values() for name in each.mask_classes)
    mask_classes = list(dict.fromkeys([*first.true_mask_classes, *predicted_classes]))
    for (row, column), axes in np.ndenumerate(grid):
        _, kind, explanation = rows[row]
        case = cases[column]
        if row == 0 and len(first.true_mask_classes):
            masks = dict(zip(first.true_mask_classes, first.true_masks[case], strict=True))
            draw_class_masks(axes, masks, mask_classes)
        elif kind == "mask" and len(explanation.mask_classes):
            masks = dict(zip(explanation.mask_classes, explanation.masks[case], strict=True))
            draw_class_masks(axes, masks, mask_classes)
        elif kind == "mask":
            draw_mask(axes, first.cases[case], explanation.masks[case])
        else:
            draw_cam(axes, first.cases[case], explanation.cams[-1, case])
            prediction = explanation.case_answers[case]
            is_set = explanation.is_label_set
            label = f"{prediction:.1%}" if is_set else _get_class_label(explanation, prediction)
            axes.set_xlabel(label, fontsize=9)
    if mask_classes:
        add_class_legend(figure, mask_classes)
    return figure


def _plot_cams_by_epoch(explanation: Explanation) -> Figure:
    cases = range(min(len(explanation.cases), CASE_COUNT))
    figure, grid = _create_case_grid(explanation, cases, explanation.list_checkpoint_labels())
    for (row, case), axes in np.ndenumerate(grid):
        draw_cam(axes, explanation.cases[case], explanation.cams[row, case])
    return figure


def _plot_errors(explanation: Explanation) -> Figure:
    titles = []
    captions = []
    errors = zip(explanation.error_labels, explanation.error_probabilities, strict=True)
    for label, probabilities in errors:
        title = _get_class_label(explanation, label)
        class_index = label if explanation.is_label_set else probabilities.argmax()
        if explanation.is_label_set:
            title += "\nabsent" if probabilities[label] > LABEL_SET_THRESHOLD else "\npresent"
        titles.append(title)
        captions.append(
            f"{_get_class_label(explanation, class_index)} {probabilities[class_index]:.1%}"
        )
    figure, grid = create_image_grid(["true", "predicted"], titles)
    for column, caption in enumerate(captions):
        draw_image(grid[0, column], explanation.errors[column])
        draw_cam(grid[1, column], explanation.errors[column], explanation.error_cams[column])
        grid[1, column].set_xlabel(caption, fontsize=9)
    return figure

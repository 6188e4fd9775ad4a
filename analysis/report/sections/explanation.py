"""The "Explanation" section: Grad-CAM, t-SNE embeddings and class centroids, after `explain`."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...explainability.explanation import Explanation, format_seed_and_fold, list_explained_runs
from ...formatting import MISSING_VALUE
from ...tables import Table, build_means_tables
from ..document import IMAGES_PAGE, Block, Gallery, Plot
from ..report_data import ReportData
from ..style import FIGURE_WIDTH, add_legend, create_figure, get_color, get_marker
from .exploratory import build_exploratory_table
from .grad_cams import iter_arm_plots, iter_comparison_plots


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the tables and plots of the stored explanations, or nothing if there are none."""
    results = data.results
    explained_runs = [
        explained_run
        for explained_run in list_explained_runs(results)
        if explained_run.path.exists()
    ]
    if not explained_runs:
        return
    explanations = {
        explained_run.run.arm: Explanation.read(explained_run.path)
        for explained_run in explained_runs
    }
    metrics = [
        f"{explained_run.prefix}.{name}"
        for explained_run in explained_runs
        for name, metric in results.tasks[explained_run.prefix].metrics.items()
        if metric.is_explanatory
    ]
    seed = format_seed_and_fold(explained_runs[0].run)
    yield " ".join(_describe_measures(seed, has_metrics=bool(metrics)))
    scores = results.get_scores(results.split)
    infos = {metric: results.describe_metric(metric) for metric in metrics}
    yield from build_means_tables(scores, infos, f"Scores on {results.split}")
    yield build_exploratory_table(data, metrics)
    yield Gallery(list(iter_comparison_plots(explanations)))
    embedding_plots = []
    for arm, explanation in explanations.items():
        caption = f"{arm}: t-SNE of the pooled features at the best epoch."
        embedding_plots.append(Plot(f"tsne-{arm}", caption, _plot_embedding(explanation)))
    yield Gallery(embedding_plots)
    yield _build_centroids_table(explanations)
    arm_plots = []
    for arm, explanation in explanations.items():
        arm_plots += iter_arm_plots(arm, explanation)
        if len(explanation.epochs) > 1:
            caption = (
                f"{arm}: t-SNE across training. Each is fitted anew, so places do not compare."
            )
            figure = _plot_embeddings_by_epoch(explanation)
            arm_plots.append(Plot(f"tsne-epochs-{arm}", caption, figure, is_wide=True))
    yield Gallery(arm_plots)


def _describe_measures(seed: str, has_metrics: bool) -> Iterator[str]:
    if has_metrics:
        yield (
            f"Means and tests cover every seed; the rest shows {seed}. Grad-CAM in the mask is the "
            "share of the true class's Grad-CAM inside the true mask. Centroid distances are "
            "between the classes' mean pooled features, and grow with their scale."
        )
    else:
        yield f"The figures show {seed}."
    yield f"The Grad-CAM figures show patients' images, and are in {IMAGES_PAGE} alone."


def _build_centroids_table(explanations: Mapping[str, Explanation]) -> Table:
    rows = []
    for arm, explanation in explanations.items():
        if explanation.is_label_set:  # an image may belong to several centroids, or to none
            continue
        labels = explanation.list_checkpoint_labels()
        for label, distances in zip(labels, explanation.distances, strict=True):
            if not np.isfinite(distances).any():
                rows.append([arm, label, MISSING_VALUE, MISSING_VALUE, MISSING_VALUE])
                continue
            class_indices = np.unravel_index(np.nanargmin(distances), distances.shape)
            closest_pair = " – ".join(explanation.classes[list(class_indices)])
            mean = np.nanmean(distances)
            minimum = np.nanmin(distances)
            rows.append([arm, label, closest_pair, f"{mean:.3g}", f"{minimum:.3g}"])
    caption = "Distances between class centroids on the validation split."
    if all(len(explanation.epochs) == 1 for explanation in explanations.values()):
        caption += " To follow them across training, set train.snapshots."
    header = ["Arm", "Checkpoint", "Closest pair", "Mean", "Minimum"]
    return Table(caption, header, rows, label_column_count=3)


def _draw_embedding(axes: Axes, explanation: Explanation, points: np.ndarray) -> None:
    labels, counts = np.unique(explanation.embedded_labels, return_counts=True)
    for label, count in zip(labels, counts, strict=True):
        axes.plot(
            *points[explanation.embedded_labels == label].T,
            get_marker(label),
            color=get_color(label),
            markersize=3 if len(points) > 500 else 4,
            markeredgewidth=0,
            alpha=0.85,
            zorder=-count,  # rare classes on top
            gid=explanation.embedded_classes[label],
        )
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#cccccc")


def _plot_embedding(explanation: Explanation) -> Figure:
    figure, axes = create_figure(FIGURE_WIDTH)
    _draw_embedding(axes, explanation, explanation.embeddings[-1])
    add_legend(figure)
    return figure


def _plot_embeddings_by_epoch(explanation: Explanation) -> Figure:
    labels = explanation.list_checkpoint_labels()
    column_count = 3 if len(labels) % 3 == 0 else min(len(labels), 4)
    row_count = math.ceil(len(labels) / column_count)
    width = 2 * FIGURE_WIDTH
    figure = Figure((width, 0.6 + row_count * width / column_count), layout="constrained")
    for index, (label, points) in enumerate(zip(labels, explanation.embeddings, strict=True)):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        _draw_embedding(axes, explanation, points)
        axes.set_title(label, fontsize=10)
    add_legend(figure)
    return figure

"""The "Classes" section: confusion matrices, ROC curves, reliability and each class's scores."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from ....data.targets import TargetType
from ....trainables.metrics import SampleOutputs
from ....trainables.metrics.confusion import F1, PRECISION, count_classes
from ...tables import Table
from ..document import Block, Gallery
from ..report_data import ArmOutputs, ReportData
from .class_metrics import build_class_metrics_table
from .confusion_matrices import build_confusion_blocks
from .reliability import build_reliability_plot
from .roc_curves import build_roc_plots


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield each classification task's plots and table, and then the tables of mask classes."""
    for prefix, by_arm in data.read_outputs(TargetType.CLASS_LABEL).items():
        supports = {arm: data.count_class_images(by_seed) for arm, by_seed in by_arm.items()}
        classes = list(dict.fromkeys(name for counts in supports.values() for name in counts))
        # With two classes, each one's curve is the reflection of the other's.
        panel_names = classes if len(classes) > 2 else []
        overall_plots, panel_plots = build_roc_plots(data, prefix, by_arm, panel_names, "class")
        yield from build_confusion_blocks(data, prefix, by_arm)
        yield Gallery([*overall_plots, build_reliability_plot(data, prefix, by_arm), *panel_plots])
        yield _build_class_scores_table(data, prefix, by_arm, supports)
    for prefix, task in data.results.tasks.items():
        if task.target_type == TargetType.MASK:
            yield build_class_metrics_table(data, prefix, "mask class", supports={})


def _build_class_scores_table(
    data: ReportData, prefix: str, by_arm: ArmOutputs, supports: Mapping[str, Mapping[str, int]]
) -> Table:
    """Return a row for each class and arm: precision, F1 and the stored per-class metrics."""
    task = data.results.tasks[prefix]
    classes = list(dict.fromkeys(name for counts in supports.values() for name in counts))
    stored_names = [
        name
        for name, metric in task.metrics.items()
        if metric.is_per_class
        and any(f"{prefix}.{name}.{each}" in data.split_scores for each in classes)
    ]
    infos = {name: data.results.describe_metric(f"{prefix}.{name}") for name in stored_names}
    computed_scores = {
        arm: _compute_class_scores(by_seed.values()) for arm, by_seed in by_arm.items()
    }
    # Only label sets store these two, so the task has no key for them but their display name.
    computed_infos = [
        data.results.describe_metric(f"{prefix}.{metric.display_name}")
        for metric in (PRECISION, F1)
    ]
    rows = []
    for class_name in classes:
        for arm in (arm for arm in by_arm if class_name in supports[arm]):
            cells = [class_name, arm, f"{supports[arm][class_name]:,}"]
            for name, info in infos.items():
                by_seed = data.split_scores.get(f"{prefix}.{name}.{class_name}", {}).get(arm, {})
                cells.append(info.format_mean_sd(by_seed.values()))
            for info, values in zip(computed_infos, computed_scores[arm][class_name], strict=True):
                cells.append(info.format_mean_sd(values[np.isfinite(values)].tolist()))
            rows.append(cells)
    runs = "the runs whose fold has the class" if data.is_cross_validated else "seeds"
    caption = f"Scores of {prefix} for each class against the rest, mean ± SD over {runs}."
    titles = [info.axis_label for info in (*infos.values(), *computed_infos)]
    return Table(caption, ["Class", "Arm", "Images", *titles], rows, label_column_count=2)


def _compute_class_scores(seed_outputs: Collection[SampleOutputs]) -> dict[str, np.ndarray]:
    """Return each class's [precision and F1, seeds], with NaN where a split lacks the class."""
    counts = [count_classes(each, np.ones((1, len(each.labels)))) for each in seed_outputs]
    scores = np.concatenate([[each.precision, each.f1] for each in counts], axis=1)
    return dict(zip(next(iter(seed_outputs)).classes, np.moveaxis(scores, 2, 0), strict=True))

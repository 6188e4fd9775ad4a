"""The "Findings" section: ROC curves, reliability and scores of the tasks with a label set."""

from collections.abc import Iterator

from ....data.targets import TargetType
from ..document import Block, Gallery
from ..report_data import ReportData
from .class_metrics import build_class_metrics_table
from .reliability import build_reliability_plot
from .roc_curves import build_roc_plots


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield each task's plots, with the most frequent finding first, and then its table."""
    for prefix, by_arm in data.read_outputs(TargetType.LABEL_SET).items():
        supports = {arm: data.count_class_images(by_seed) for arm, by_seed in by_arm.items()}
        counts = {name: count for each in supports.values() for name, count in each.items()}
        findings = sorted(counts, key=lambda name: -counts[name])
        overall_plots, panel_plots = build_roc_plots(data, prefix, by_arm, findings, "finding")
        yield Gallery([*overall_plots, build_reliability_plot(data, prefix, by_arm), *panel_plots])
        yield build_class_metrics_table(data, prefix, "finding", supports)

"""The table of a task's per-class metrics, for mask classes and findings."""

from collections.abc import Mapping

from ....trainables.metric_names import FINAL_SUFFIX
from ...formatting import MISSING_VALUE
from ...tables import Table
from ..report_data import ReportData


def build_class_metrics_table(
    data: ReportData, prefix: str, noun: str, supports: Mapping[str, Mapping[str, int]]
) -> Table:
    """Return a row for each class and arm, and a column for each `<prefix>.<metric>.<class>`.

    `supports[arm][class]` is the number of images with the class, and may be empty.
    """
    results = data.results
    scores = results.get_scores(results.split)
    titles = {}
    arms_by_class: dict[str, dict[str, None]] = {}
    for arm, counts in supports.items():
        for class_name in counts:
            arms_by_class.setdefault(class_name, {})[arm] = None
    for metric, by_arm in scores.items():
        metric_prefix, name, *class_names = metric.split(".", 2)
        if metric_prefix == prefix and class_names and not metric.endswith(FINAL_SUFFIX):
            titles[name] = results.describe_metric(f"{prefix}.{name}").axis_label
            arms_by_class.setdefault(class_names[0], {}).update(dict.fromkeys(by_arm))
    rows = []
    for class_name, arms in arms_by_class.items():
        for arm in arms:
            cells = [str(supports[arm].get(class_name, MISSING_VALUE))] if supports else []
            for name in titles:
                metric = f"{prefix}.{name}.{class_name}"
                values = scores.get(metric, {}).get(arm, {}).values()
                cells.append(results.describe_metric(metric).format_mean_sd(values))
            rows.append([class_name, arm, *cells])
    caption = f"Scores of {prefix} for each {noun}: mean ± SD over seeds."
    header = [noun.capitalize(), "Arm", *(["Images"] if supports else []), *titles.values()]
    return Table(caption, header, rows, label_column_count=2)

"""The "Scores" section: each arm's main scores with their intervals, and all further measures."""

from collections.abc import Iterator, Sequence

from ....data.targets import TargetType
from ....trainables.metric_names import FINAL_SUFFIX
from ...formatting import MISSING_VALUE, format_percent
from ...metric_info import split_metric_name
from ...tables import Table, build_means_tables, build_score_tables, describe_seed_counts
from ..document import Block, CollapsedTable
from ..report_data import ReportData


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the tables of each reported split, the notes on empty masks, and the metrics' keys."""
    results = data.results
    main_metrics = list_main_metrics(data)
    for split in results.reported_splits:
        yield from _build_main_tables(data, split, main_metrics)
    for split in results.reported_splits:
        scores = results.get_scores(split)
        infos = {
            metric: results.describe_metric(metric)
            for metric in scores
            if metric not in main_metrics and _is_overall(metric)
        }
        yield from build_means_tables(
            scores, infos, f"Further measures on {_format_split_name(data, split)}"
        )
    for prefix, task in results.tasks.items():
        if task.target_type == TargetType.MASK and (count := _count_empty_masks(data, prefix)):
            yield (
                f"In {prefix}, up to {count} images a run have an empty mask and an empty "
                "prediction, and get the best score."
            )
    yield CollapsedTable("Metric names, keys and units", _build_keys_table(data))


def list_main_metrics(data: ReportData) -> list[str]:
    """Return the main table's metrics: for each task, its own selection and the planned ones."""
    results = data.results
    metrics = []
    for prefix, task in results.tasks.items():
        metrics += [f"{prefix}.{name}" for name in task.report_metrics]
        metrics += [key for key in results.settings.metrics if split_metric_name(key)[0] == prefix]
    return list(dict.fromkeys(metrics))


def _build_main_tables(data: ReportData, split: str, metrics: Sequence[str]) -> list[Table]:
    results = data.results
    scores = results.get_scores(split)
    # An older store lacks the measures that were added later.
    metrics = [metric for metric in metrics if metric in scores]
    estimates = results.estimate_scores(metrics, split)
    arms = list(data.runs_by_arm)
    cells_by_metric = {}
    for metric in metrics:
        info = results.describe_metric(metric)
        cells = {arm: info.format_mean_sd(each.values()) for arm, each in scores[metric].items()}
        for arm, estimate in estimates.get(metric, {}).items():
            if estimate.low is not None:
                cells[arm] = info.format_estimate(estimate)
        cells_by_metric[info] = [cells.get(arm, MISSING_VALUE) for arm in arms]
    name = data.describe_split() if split == results.split else _format_split_name(data, split)
    caption = (
        f"Scores on {name}: the mean of {describe_seed_counts(scores, metrics)}, with a "
        f"{format_percent(1 - results.settings.alpha)} CI that covers both the seeds and the "
        "sample. Overlapping intervals do not rule out a difference, as the comparisons are paired."
    )
    if any(each.low is None for by_arm in estimates.values() for each in by_arm.values()):
        caption += " Where the data allow no CI, as with a very rare class, ± is the runs' SD."
    return build_score_tables(caption, arms, cells_by_metric)


def _format_split_name(data: ReportData, split: str) -> str:
    if data.results.manifest.is_cross_validated(split):
        return f"the {split} folds"
    return f"the {split} split" if split in ("test", "validation") else f"the external set {split}"


def _is_overall(metric: str) -> bool:
    """Return whether `metric` is of all classes, at its own stage. Others have their own tables."""
    _, _, class_name = split_metric_name(metric)
    return not class_name and not metric.endswith(FINAL_SUFFIX)


def _build_keys_table(data: ReportData) -> Table:
    results = data.results
    keys = {}
    for metric in dict.fromkeys(row.metric for row in results.rows):
        prefix, name, class_name = split_metric_name(metric)
        keys[f"{prefix}.{name}.CLASS" if class_name else f"{prefix}.{name}"] = None
    rows = []
    for key in keys:
        info = results.describe_metric(key)
        unit = "%, stored as a fraction" if info.scale == 100 else info.value_unit or "none"
        rows.append([info.label, key, unit, "lower" if info.lower_is_better else "higher"])
    caption = (
        "Each metric's key in the spec, and in CSV and JSON files. The suffix "
        f'{FINAL_SUFFIX} is "final model" here. A difference in % is in points.'
    )
    return Table(caption, ["Metric", "Key", "Unit", "Better"], rows, label_column_count=4)


def _count_empty_masks(data: ReportData, prefix: str) -> int:
    """Return the largest count, over runs, of images whose true and predicted masks are empty."""
    results = data.results
    score_ids = (run.find_score(prefix, results.split) for run in results.manifest.runs)
    scores = (results.read_score(*score_id) for score_id in score_ids if score_id)
    return max((score.empty_masks for score in scores if score), default=0)

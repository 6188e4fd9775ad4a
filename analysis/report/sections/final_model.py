"""The "Final model" section: each task at its own stage's checkpoint, and at the arm's last."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from ....trainables.metric_names import FINAL_SUFFIX
from ...tables import Table, describe_directions
from ..document import Block
from ..report_data import ReportData


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the best arms and a table, or nothing if every task's own stage is the last one."""
    results = data.results
    if not any(map(results.has_later_stage, results.tasks)):
        return
    scores = results.get_scores(results.split)
    planned_metrics = (metric.removesuffix(FINAL_SUFFIX) for metric in results.settings.metrics)
    metrics = list(dict.fromkeys([*results.primary_metrics, *planned_metrics]))
    if not results.unfinished_runs:
        yield from _describe_best_arms(data)
    rows = []
    for metric in metrics:
        info = results.describe_metric(metric)
        final_scores = scores.get(metric + FINAL_SUFFIX, {})
        for arm, own in scores.get(metric, {}).items():
            if final := final_scores.get(arm):
                changes = [final[seed] - own[seed] for seed in final if seed in own]
                cells = map(info.format_mean_sd, (own.values(), final.values(), changes))
                rows.append([info.axis_label, arm, *cells])
    caption = (
        "Each task at its own stage's best checkpoint, and in the final model, which is the arm's "
        f"last checkpoint: mean ± SD over seeds, on {data.describe_split()}. A change in % is in "
        "points."
    ) + describe_directions(map(results.describe_metric, metrics))
    yield Table(caption, ["Metric", "Arm", "Own stage", "Final model", "Change"], rows, 2)


def _describe_best_arms(data: ReportData) -> Iterator[str]:
    """Yield which arms have the best mean at their last checkpoint, if any can be compared."""
    results = data.results
    metrics_by_arms = defaultdict(list)
    for metric in results.primary_metrics:
        if arms := _find_best_arms(data, metric + FINAL_SUFFIX):
            metrics_by_arms[" and ".join(arms)].append(results.describe_metric(metric).name)
    if not metrics_by_arms:
        return
    clauses = [f"{arms} in {', '.join(metrics)}" for arms, metrics in metrics_by_arms.items()]
    text = (
        f"With one model for all of an arm's tasks, the best mean is that of {'; '.join(clauses)}."
    )
    if any(metric.endswith(FINAL_SUFFIX) for metric in results.settings.metrics):
        yield f"{text} Only the planned comparisons give verdicts."
    else:
        yield f"{text} This is no verdict: for one, plan a metric with the suffix {FINAL_SUFFIX}."


def _find_best_arms(data: ReportData, metric: str) -> Sequence[str]:
    """Return the arms that tie for the best mean, or none unless two or more can be compared."""
    results = data.results
    by_arm = results.get_scores(results.split).get(metric, {})
    if len(by_arm) < 2 or not data.is_comparable(metric, results.split, by_arm):
        return []
    means = {arm: fmean(by_seed.values()) for arm, by_seed in by_arm.items()}
    select_best = min if results.describe_metric(metric).lower_is_better else max
    return [arm for arm, mean in means.items() if mean == select_best(means.values())]

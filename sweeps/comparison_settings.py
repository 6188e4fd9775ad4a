"""The spec's `compare` section, completed with defaults and validated against the runs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..analysis.config import CompareSettings
from ..data.common.errors import InputError
from ..data.common.formatting import format_list
from ..trainables.store.manifest import RunRecord
from ..trainables.tasks import TASKS
from .metric_validation import MetricSource, resolve_metric_name


def resolve_compare_settings(
    settings: CompareSettings, sources: Mapping[str, MetricSource], runs: Sequence[RunRecord]
) -> CompareSettings:
    """Return `settings` with explicit `metrics` and `split`.

    `runs` has a run of each arm on each fold.

    Raises `InputError` for a metric, split, margin or baseline that the runs do not have.
    """
    split = settings.split or _select_default_split(runs)
    names = settings.metrics or [_select_default_metric(sources, runs)]
    resolved_names = (
        resolve_metric_name(name, sources, "compare.metrics", include_diagnostics=True)
        for name in names
    )
    metrics = tuple(dict.fromkeys(resolved_names))
    for metric in metrics:
        _validate_split(split, metric, runs)
    if isinstance(settings.margin, dict):
        for name in settings.margin:
            if name not in metrics:
                raise InputError(f"compare.margin.{name}: this is not one of compare.metrics.")
    settings.list_pairs(list(dict.fromkeys(run.arm for run in runs)))  # validates the baseline
    return settings.model_copy(update={"metrics": metrics, "split": split})


def _validate_split(split: str, metric: str, runs: Sequence[RunRecord]) -> None:
    scored_splits: set[str] = set()
    folds, scored_folds = set(), set()
    for run in runs:
        if stage := run.find_metric_stage(metric):
            scored_splits.update(stage.get_metric_splits(metric))
            folds.add(run.fold)
            if split in stage.get_metric_splits(metric):
                scored_folds.add(run.fold)
    if split not in scored_splits:
        raise InputError(
            f"compare.split: {metric} cannot be scored on '{split}'. "
            f"It can on: {', '.join(sorted(scored_splits))}."
        )
    if unscored_folds := sorted(folds - scored_folds):
        raise InputError(
            f"compare.metrics: {metric} cannot be scored in fold {format_list(unscored_folds)}, "
            f"where no {split} image is annotated for it. Use fewer folds."
        )


def _select_default_split(runs: Sequence[RunRecord]) -> str:
    """Return the first scored split other than validation."""
    stages = (stage for run in runs for stage in run.stages)
    for split_ids in (ids for stage in stages for ids in stage.split_ids.values()):
        for name in split_ids:
            if name != "validation":
                return name
    raise InputError("There is no test set. Set data.split.test above 0, or add data.external.")


def _select_default_metric(sources: Mapping[str, MetricSource], runs: Sequence[RunRecord]) -> str:
    """Return the primary metric of the finest task, preferring one that two arms have."""
    arm_runs = {run.arm: run for run in runs}.values()
    arm_counts = Counter(
        prefix for run in arm_runs for prefix in sources if run.find_metric_stage(prefix)
    )
    # A plug-in is the default only if no built-in task is.
    task_ranks = {name: rank for rank, name in enumerate(TASKS)}

    def get_priority(prefix: str) -> tuple[int, int]:
        return min(arm_counts[prefix], 2), task_ranks.get(sources[prefix].task.name, -1)

    prefix = max(sources, key=get_priority)
    return f"{prefix}.{sources[prefix].task.primary_metric}"

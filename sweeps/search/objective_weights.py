"""`search.objective`, resolved to validation metrics and signed weights."""

import re

from ...data.common.errors import InputError
from ...trainables.metric_names import split_final_suffix
from ...trainables.metrics import Metric
from ..metric_validation import resolve_metric_name
from ..sweep_plan import SweepPlan
from .config import SearchConfig

_KEY = "search.objective"


def resolve_objective(plan: SweepPlan, config: SearchConfig) -> dict[str, float]:
    """Return the weight of each of the objective's metrics, by its full name.

    The search maximizes, so the weight of a metric for which lower is better is negated. Raises
    `InputError` for a metric that is unknown, or that is not a validation metric.
    """
    objective = config.objective or plan.compare.metrics[0]
    if isinstance(objective, str):
        objective = {objective: 1.0}
    if not any(objective.values()):
        raise InputError(f"{_KEY}: every weight is 0, so all trials would have the same value.")
    weights = {}
    for name, weight in objective.items():
        metric = _resolve_metric(name, plan)
        if metric in weights:
            raise InputError(f"{_KEY}: {metric} is listed twice.")
        weights[metric] = weight if get_metric(metric, plan).higher_is_better else -weight
    return weights


def get_metric(name: str, plan: SweepPlan) -> Metric:
    """Return the definition of `<prefix>.<metric>`, with or without `@final`."""
    prefix, _, measure = split_final_suffix(name)[0].partition(".")
    return plan.metric_sources[prefix].task.get_metric(measure)


def _resolve_metric(name: str, plan: SweepPlan) -> str:
    sources = plan.metric_sources
    try:
        metric = resolve_metric_name(
            name.removeprefix("validation."), sources, _KEY, include_diagnostics=True
        )
    except InputError:
        # Only an unknown name is checked, as a class, a stage or a metric may be called `test`.
        words = set(re.split(r"[./@:_ ]", split_final_suffix(name)[0])) - set(sources)
        if words & {"test", *plan.spec.data.external}:
            raise InputError(
                f"{_KEY}: '{name}' is a test metric. A search may see only validation data, or "
                "the comparison would be biased. Leave the split out of the name."
            ) from None
        raise
    if get_metric(metric, plan).is_diagnostic:
        prefix = metric.partition(".")[0]
        raise InputError(
            f"{_KEY}: {name} is scored only after a stage is trained, so it cannot guide a "
            f"search. Give an objective such as {prefix}.{sources[prefix].task.primary_metric}."
        )
    return metric

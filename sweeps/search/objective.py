"""The terms of a trial's objective at one seed, from the validation scores in the store."""

from collections.abc import Mapping
from typing import NamedTuple

from ...trainables.metric_names import split_final_suffix
from ...trainables.stage import Stage
from ...trainables.store import Store
from .distributions import Params
from .space import ArmSearchSpace

type Terms = dict[str, float]
"""The value of each of the objective's metrics, without its weight."""


class TermSource(NamedTuple):
    """Where one term of the objective is read."""

    stage: Stage
    """The stage whose weights are scored."""
    split_id: str
    """The validation split of the stage that trains the metric's task."""
    key: str
    """`<task>.<metric>`."""
    needs_evaluation: bool
    """It is read from an `EvaluateJob` on `split_id`, not from the stage's validation record."""
    epoch_key: str | None
    """Its key among the validation scores of the stage's epochs, if they can have it."""


def locate_terms(space: ArmSearchSpace, values: Params, seed: int = -1) -> dict[str, TermSource]:
    """Return the source of each of the objective's metrics, in the trial with `values`."""
    resolved_stages = space.resolve_stages(values)
    stages = space.build_stages(values, seed)
    sources = {}
    for metric, index in space.metric_stage_indices.items():
        name, is_final = split_final_suffix(metric)
        measure = name.partition(".")[2]
        task = space.get_task(metric)
        key = f"{task.name}.{measure}"
        split_id = space.plan.get_scored_split_ids(resolved_stages[index], task)["validation"]
        stage = stages[-1] if is_final or metric in space.deferred_metrics else stages[index]
        if stage is stages[index]:
            # A plug-in metric is validated only if the stage selects on it, and its key has it.
            validated_task = stage.sources[0].tasks.get(task.name)
            is_recorded = validated_task and measure.partition(".")[0] in validated_task.metrics
            sources[metric] = TermSource(stage, split_id, key, not is_recorded, key)
        else:
            epoch_keys = (
                f"{earlier.prefix}.{measure}"
                for earlier in stage.earlier_tasks
                if (earlier.stage_index, earlier.task) == (index, task.name)
            )
            sources[metric] = TermSource(stage, split_id, key, True, next(epoch_keys, None))
    return sources


def read_terms(
    sources: Mapping[str, TermSource],
    store: Store,
    interim_scores: Mapping[str, Mapping[str, float]] | None = None,
) -> Terms:
    """Return the terms that are known. One that is undefined or not scored yet is omitted.

    `interim_scores` has the validation scores so far of a stage that is training, by its key.
    """
    terms = {}
    for metric, source in sources.items():
        if interim_scores and source.stage.key in interim_scores:
            scores, key = interim_scores[source.stage.key], source.epoch_key
        else:
            scores, key = _read_scores(source, store), source.key
        if key is not None and key in scores:
            terms[metric] = scores[key]
    return terms


def compute_objective(weights: Mapping[str, float], terms: Terms) -> float:
    """Return the weighted sum of `terms`."""
    value = 0.0
    for metric, weight in weights.items():  # `sum` would round unlike the stored trials' values
        value += weight * terms[metric]
    return value


def _read_scores(source: TermSource, store: Store) -> Mapping[str, float]:
    name = source.stage.directory_name
    result = store.get_stage_files(name).read_result()
    if result is None:
        return {}
    if not source.needs_evaluation:
        return result.validation
    score = store.get_score_files(name, source.split_id).read_score(result, source.stage.plugins)
    return score.metrics if score else {}

"""The spec that a finished search leaves for the comparison."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...analysis.config import CompareSettings
from ...trainables.store import Store
from ..spec.schema import Spec
from ..sweep_plan import SweepPlan
from .distributions import Params
from .space import ArmSearchSpace


class Winner(NamedTuple):
    """An arm's best trial."""

    space: ArmSearchSpace
    values: Params
    objective: float


def freeze_winners(winners: Sequence[Winner]) -> Spec:
    """Return a spec without a search, with the winners' values and only the arms that are kept."""
    spec = winners[0].space.plan.resolved_spec
    keep_count = winners[0].space.config.keep_arms or len(winners)
    # The baseline ranks first, so that it is always kept.
    ranked_winners = sorted(
        winners, key=lambda winner: (winner.space.arm != spec.compare.baseline, -winner.objective)
    )
    arms = dict(spec.arms)
    for space, values, _ in ranked_winners[:keep_count]:
        arms[space.arm] = space.build_arm_config(values)
    for space, _, _ in ranked_winners[keep_count:]:
        del arms[space.arm]
    compare = _remove_unscored_metrics(winners[0].space.plan, arms)
    return spec.model_copy(update={"arms": arms, "search": None, "compare": compare})


def read_winners(spaces: Sequence[ArmSearchSpace], store: Store) -> list[Winner] | None:
    """Return the winners if `store` holds exactly this search, finished. Nothing is written."""
    search_record = store.read_search()
    if search_record is None:
        return None
    records_by_study = {record["study"]: record for record in search_record["arms"]}
    winners = []
    for space in spaces:
        record = records_by_study.get(space.study_name)
        if not record or record["kept"] is None or record["best"] is None:
            return None
        if record["planned"] != space.trial_count:
            return None
        trial = record["trials"][record["best"]]
        values = trial["settings"] if trial["trial"] else {}  # trial 0 has the spec's own values
        winners.append(Winner(space, values, trial["value"] or 0.0))
    return winners


def _remove_unscored_metrics(plan: SweepPlan, kept_arms: Collection[str]) -> CompareSettings:
    """Return `compare` without the metrics of only dropped arms, unless none would remain."""
    compare = plan.compare
    runs = [plan.build_run_record(arm, 0) for arm in kept_arms]
    metrics = tuple(
        metric
        for metric in compare.metrics
        if any(run.find_score(metric, compare.compared_split) for run in runs)
    )
    if metrics in ((), compare.metrics):
        return compare
    margin = compare.margin
    if isinstance(margin, dict):
        margin = {metric: value for metric, value in margin.items() if metric in metrics}
    return compare.model_copy(update={"metrics": metrics, "margin": margin})

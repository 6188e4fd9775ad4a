"""Which parts of the planned comparison changed after test results existed."""

from dataclasses import replace

from ..analysis.results import Results
from ..data.common.hashing import hash_value
from ..trainables.store import Store
from ..trainables.store.manifest import PlanLog, SweepManifest


def log_plan_changes(
    manifest: SweepManifest, previous: SweepManifest | None, store: Store
) -> SweepManifest:
    """Return `manifest` with the log of `previous` continued, and its `plan_changes` filled in."""
    digests = _hash_plan_parts(manifest)
    if previous:
        log = _update_log(previous, digests, store)
    else:
        score_count = store.count_test_scores()
        log = PlanLog(evaluated_plans=[], inherited_changes=[], test_score_count=score_count)
    changed_parts = {
        name
        for evaluated_digests in log["evaluated_plans"]
        for name, digest in digests.items()
        if evaluated_digests[name] != digest
    }
    if "arms" not in changed_parts:
        changed_parts.discard("search")  # the other search gave the same stages
    plan_changes = sorted(changed_parts.union(log["inherited_changes"]))
    return replace(manifest, plan={**manifest.plan, "log": log}, plan_changes=plan_changes)


def _update_log(previous: SweepManifest, digests: dict[str, str], store: Store) -> PlanLog:
    """Return the log of `previous`, with its plan added if that is replaced and has results."""
    log = previous.plan.get("log") or PlanLog(
        evaluated_plans=[], inherited_changes=previous.plan_changes, test_score_count=0
    )
    previous_digests = _hash_plan_parts(previous)
    if previous_digests == digests:
        return log
    score_count = store.count_test_scores()
    # A plan that changed only a metric or alpha was evaluated without any new score.
    is_finished = bool(previous.runs) and not Results(store, previous).unfinished_runs
    is_evaluated = is_finished or score_count > log["test_score_count"]
    if is_evaluated and previous_digests not in log["evaluated_plans"]:
        log["evaluated_plans"].append(previous_digests)
    log["test_score_count"] = score_count
    return log


def _hash_plan_parts(manifest: SweepManifest) -> dict[str, str]:
    """Return a digest for each part of the plan.

    An arm is identified by its stages, not its name. The order of the arms matters only in a
    one-sided test without a baseline, and that of the seeds only with a stopping rule or folds.
    """
    plan = manifest.plan
    has_ordered_seeds = plan["min_seeds"] or manifest.fold_count
    compare = dict(plan["compare"])
    arm_digests = list(plan["arms"].values())
    if compare["side"] == "two-sided" or compare["baseline"]:
        arm_digests.sort()
    compare["baseline"] = plan["arms"].get(compare["baseline"])
    compare["metrics"] = sorted(compare["metrics"])
    if "metric_digests" in plan:
        compare["metric_digests"] = plan["metric_digests"]
    parts = {
        "compare": compare,
        "seeds": plan["seeds"] if has_ordered_seeds else sorted(plan["seeds"]),
        "min_seeds": plan["min_seeds"],
        "arms": arm_digests,
        "search": plan.get("search"),
    }
    return {name: hash_value(part) for name, part in parts.items()}

"""The manifest of a plan: all that `status` and `report` need to know without the spec."""

from collections.abc import Sequence
from importlib.metadata import version

from ..data.common.hashing import hash_value
from ..trainables.plugins.task_records import describe_tasks
from ..trainables.store.manifest import DataRecord, PlanRecord, SweepManifest
from .sweep_plan import SweepPlan


def build_manifest(plan: SweepPlan, seeds: Sequence[int]) -> SweepManifest:
    """Return the manifest with the runs of all arms at `seeds`."""
    return SweepManifest(
        runs=[plan.build_run_record(arm, seed) for arm in plan.arms for seed in seeds],
        plan=_build_plan_record(plan),
        data=_build_data_record(plan),
        provenance={name: version(name) for name in ("stagesweep", "ray", "optuna")},
        arm_data={arm: plan.build_arm_data_record(arm) for arm in plan.arms},
        plugins=plan.plugins,
        task_records=describe_tasks(plan.task_table, plan.plugins),
        fold_count=plan.fold_count,
        cross_validated_splits=_list_cross_validated_splits(plan),
    )


def _build_plan_record(plan: SweepPlan) -> PlanRecord:
    # `data.split.tuned` changes the tested images of the later folds, and no stage key.
    keys_by_arm = {arm: ["tuned"] if plan.collection.is_tuned else [] for arm in plan.arms}
    for (arm, _), stages in plan.fold_stages.items():
        keys_by_arm[arm] += [stage.key for stage in stages]
    record: PlanRecord = {
        "compare": plan.compare.model_dump(mode="json", exclude={"subgroups"}),
        "seeds": list(plan.seeds),
        "min_seeds": plan.min_seeds,
        "arms": {arm: hash_value(keys) for arm, keys in keys_by_arm.items()},
    }
    if metric_digests := plan.list_metric_digests(plan.compare.metrics):
        record["metric_digests"] = metric_digests
    return record


def _build_data_record(plan: SweepPlan) -> DataRecord:
    sources = plan.collection.summarize_sources()
    for source in sources:
        source["arms"] = [
            arm
            for arm, stages in plan.arms.items()
            if source["name"] in map(plan.get_dataset_name, stages)
        ]
    return DataRecord(sources=sources, notes=plan.collection.notes)


def _list_cross_validated_splits(plan: SweepPlan) -> list[str]:
    if not plan.fold_count:
        return []
    return ["validation", "test"] if plan.collection.tests_on_folds else ["validation"]

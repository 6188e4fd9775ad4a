"""`best.yaml`: the spec of a search's winners, without what only other trials or arms used."""

from collections.abc import Collection, Sequence
from typing import Any

from ..trainables.metric_names import FINAL_SUFFIX
from ..trainables.store.manifest import get_metric_prefix
from ..trainables.tasks import TASKS
from .effects import OVERRIDDEN_REASON, KeyPath, find_unused_stage_settings
from .spec.name_validation import iterate_train_sections, list_weight_names
from .spec.schema import Spec
from .sweep_plan import SweepPlan


def build_best_spec(plan: SweepPlan) -> Spec:
    """Return a spec that is valid without the search, and has the same stages as `plan`."""
    values = plan.spec.get_explicit_values()
    for path, config in iterate_train_sections(plan.spec):
        if config.select_names:
            _filter_final_selection(values, (*path, "select"), plan.metric_sources)
    for setting in find_unused_stage_settings(plan):
        if setting.is_fallback or _is_hashed_when_unused(setting.path):
            continue
        if setting.path[-1] == "select" and setting.reason != OVERRIDDEN_REASON:
            _filter_final_selection(values, setting.path, prefixes=())
        else:
            _delete_key(values, setting.path)
    scored_tasks = {source.task.name for source in plan.metric_sources.values()}
    for name in (plan.spec.metrics or {}).keys() - scored_tasks:
        del values["metrics"][name]
    return _remove_unknown_weights(Spec.model_validate(values), plan)


def _is_hashed_when_unused(path: KeyPath) -> bool:
    """Removing such a setting would change stage keys."""
    return "class_weights" in path or ("model" in path and path[-1] != "decoder")


def _filter_final_selection(
    values: dict[str, Any], path: KeyPath, prefixes: Collection[str]
) -> None:
    """Remove from the `select` at `path` each `@final` entry that has none of `prefixes`."""
    section = _get_section(values, path[:-1])
    select = section.get("select") or ()
    names = [select] if isinstance(select, str) else list(select)
    kept_names = [
        name
        for name in names
        if not name.endswith(FINAL_SUFFIX) or get_metric_prefix(name) in prefixes
    ]
    if kept_names != names:
        # Deleting the key would expose the `select` that it overrides.
        section["select"] = kept_names or None


def _remove_unknown_weights(spec: Spec, plan: SweepPlan) -> Spec:
    """Remove the entries of `loss_weights` for the plug-ins that `spec` no longer references."""
    tasks = [plan.task_table[name] for name in (*TASKS, *spec.plugin_tasks)]
    valid_names = list_weight_names(spec, tasks)
    values = spec.get_explicit_values()
    for path, config in iterate_train_sections(spec):
        for name in dict(config.loss_weights).keys() - valid_names:
            _delete_key(values, (*path, "loss_weights", name))
    return Spec.model_validate(values)


def _delete_key(values: dict[str, Any], path: KeyPath) -> None:
    section = _get_section(values, path[:-1])
    del section[path[-1]]
    # An empty `freeze` is invalid, and an empty `replay` would override the inherited one.
    if not section and path[-2] in ("freeze", "replay"):
        del _get_section(values, path[:-2])[path[-2]]


def _get_section(values: dict[str, Any], path: Sequence[str]) -> dict[str, Any]:
    for name in path:
        values = values[name]
    return values

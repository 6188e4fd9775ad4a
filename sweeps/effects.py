"""Detection of settings that have no effect on any stage or data set that they apply to."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ..data.class_mapping import casefold_names
from ..data.common.errors import InputError
from ..data.config import DatasetConfig
from ..data.targets import TargetType
from ..trainables.model_config import ModelConfig
from ..trainables.stage import Stage
from ..trainables.train_config import IMPLICIT_VALUES, TrainConfig
from .setting_usage import describe_unused_setting, is_enabled_by_search
from .spec.loader import SpecLike, is_stored_spec, load_spec
from .spec.schema import ArmConfig, ArmDataConfig, Spec
from .sweep_plan import SweepPlan

type KeyPath = tuple[str, ...]

_MAX_PRINTED_SETTINGS = 10
OVERRIDDEN_REASON = "every stage that it applies to has its own value"


class UnusedSetting(NamedTuple):
    path: KeyPath
    reason: str
    remedy: str = "Remove it."
    is_fallback: bool = False
    """It is a top-level value that every stage overrides, which is an error only in a `--set`."""


def validate_effects(plan: SweepPlan, source: SpecLike, changed_keys: Collection[str]) -> None:
    """Raise `InputError` with each setting that has no effect.

    `plan` is for `source` with `changed_keys` set. A setting of `source` itself is accepted if
    only the changes left it unused, or if a store wrote `source`.
    """
    changed_paths = [tuple(key.split(".")) for key in changed_keys]
    unused_settings = _list_unused_settings(plan)
    refused_paths = set()
    source_paths = set()
    for setting in unused_settings:
        if any(_is_overlapping(setting.path, path) for path in changed_paths):
            refused_paths.add(setting.path)
        elif not setting.is_fallback:
            source_paths.add(setting.path)
    if source_paths and not is_stored_spec(source):
        if changed_paths:
            source_paths = _select_unused_without_changes(source_paths, source, plan)
        refused_paths |= source_paths
    lines = [
        f"{'.'.join(setting.path)}: it has no effect, as {setting.reason}. {setting.remedy}"
        for setting in unused_settings
        if setting.path in refused_paths
    ]
    if lines:
        raise InputError("\n  ".join(["The spec has a problem:", *lines[:_MAX_PRINTED_SETTINGS]]))


def _is_overlapping(first: KeyPath, second: KeyPath) -> bool:
    """Return whether one path is a prefix of the other."""
    return first[: len(second)] == second[: len(first)]


def _select_unused_without_changes(
    paths: set[KeyPath], source: SpecLike, plan: SweepPlan
) -> set[KeyPath]:
    try:
        original = SweepPlan(load_spec(source), base=plan, is_isolated=True)
    except InputError:
        return paths  # `source` is valid only with the changes
    return paths & {setting.path for setting in _list_unused_settings(original)}


def _list_unused_settings(plan: SweepPlan) -> list[UnusedSetting]:
    return [*_find_unused_data_settings(plan), *find_unused_stage_settings(plan)]


def find_unused_stage_settings(plan: SweepPlan) -> Iterator[UnusedSetting]:
    """Yield each key of `model`, `train` and `stages`, an arm's too, that affects no stage."""
    yield from _find_unused_in_scope(plan, (), plan.spec, list(plan.arms))
    for name, arm in plan.spec.arms.items():
        yield from _find_unused_in_scope(plan, ("arms", name), arm, [name])


def _find_unused_in_scope(
    plan: SweepPlan, prefix: KeyPath, scope: Spec | ArmConfig, arms: Sequence[str]
) -> Iterator[UnusedSetting]:
    """Check `model`, `train` and `stages` of `scope`, which is at `prefix` and covers `arms`."""
    named_stages = [
        (resolved.name, stage)
        for arm in arms
        for resolved, stage in zip(plan.arms[arm], plan.get_stages(arm, 0), strict=True)
    ]
    stages = [stage for _, stage in named_stages]
    yield from _find_unused_model_settings((*prefix, "model"), scope.model, stages)
    sections = [((*prefix, "train"), scope.train, stages)]
    for name, config in scope.stages.items():
        path = (*prefix, "stages", name)
        if matching_stages := [stage for stage_name, stage in named_stages if stage_name == name]:
            sections.append((path, config, matching_stages))
        elif config.model_fields_set:
            yield UnusedSetting(path, f"no order that it applies to has a {name} stage")
    searched_names = plan.spec.search.space if plan.spec.search else {}
    searched_keys = {name.removeprefix("stages.").partition(".")[2] for name in searched_names}
    for path, config, section_stages in sections:
        yield from _find_unused_train_settings(path, config, section_stages, searched_keys)


def _find_unused_model_settings(
    path: KeyPath, model: ModelConfig, stages: Sequence[Stage]
) -> Iterator[UnusedSetting]:
    is_arm_section = path[0] == "arms"
    tasks = (task for stage in stages for task in stage.tasks)
    if model.dropout and all(task.target_type == TargetType.MASK for task in tasks):
        yield UnusedSetting((*path, "dropout"), "it precedes the classifier, and there is none")
    if is_arm_section and stages[0].model.weights and not model.has_weights:
        reason = "the arm inherits model.weights"
        yield UnusedSetting((*path, "pretrained"), reason, "Give the arm `weights: null`.")
    if model.decoder:
        decoders = {
            stage.model.decoder for stage in stages if stage.has_target_type(TargetType.MASK)
        }
        if not decoders:
            yield UnusedSetting((*path, "decoder"), "no stage that it applies to segments")
        elif model.decoder not in decoders:
            remedy = "Set it for an arm, which takes precedence."
            yield UnusedSetting((*path, "decoder"), OVERRIDDEN_REASON, remedy, is_fallback=True)


def _find_unused_train_settings(
    path: KeyPath, config: TrainConfig, stages: Sequence[Stage], searched_keys: Collection[str]
) -> Iterator[UnusedSetting]:
    for key in _iter_requested_keys(config, stages[0], is_train_section=path[-1] == "train"):
        dotted_key = ".".join(key)
        reasons = [describe_unused_setting(stage, dotted_key) for stage in stages]
        if all(reasons):
            if not is_enabled_by_search(dotted_key, searched_keys, stages[0]):
                yield UnusedSetting((*path, *key), str(reasons[0]))
            continue
        receivers = stages
        if key[0] in ("loss", "replay"):
            # A stage without the task inherits the value too, which would hide the override.
            receivers = [stage for stage, reason in zip(stages, reasons, strict=True) if not reason]
        if all(_get_value(stage.train, key) != _get_value(config, key) for stage in receivers):
            remedy = "Set it for a stage of an arm, which takes precedence."
            is_fallback = path[0] != "arms"
            yield UnusedSetting((*path, *key), OVERRIDDEN_REASON, remedy, is_fallback)


def _iter_requested_keys(
    config: TrainConfig, stage: Stage, is_train_section: bool
) -> Iterator[KeyPath]:
    """Yield the keys that are neither a default nor zero, as a resolved spec lists all of those."""
    excluded_names = {"task", "data", "loss_weights"}
    if is_train_section:
        excluded_names.add("snapshots")  # the recipes set `train.snapshots` for any data
    for name, value in config.model_dump(exclude_defaults=True, exclude=excluded_names).items():
        if isinstance(value, dict):
            yield from ((name, subkey) for subkey in value)
        elif value and value != IMPLICIT_VALUES.get(name):
            yield (name,)
    default_term_names = {
        task.get_term_name(loss_name)
        for task in stage.loss_tasks
        for loss_name in task.default_losses
    }
    for name, weight in config.loss_weights.get_explicit_values().items():
        is_default = weight == 1 and (is_train_section or name in default_term_names)
        if weight and not is_default:
            yield "loss_weights", name


def _get_value(config: TrainConfig, key: KeyPath) -> Any:
    value = config.model_dump(include={key[0]})[key[0]]
    return value.get(key[1]) if len(key) > 1 and isinstance(value, dict) else value


def _find_unused_data_settings(plan: SweepPlan) -> Iterator[UnusedSetting]:
    for name in plan.spec.data.model_fields_set & ArmDataConfig.model_fields.keys():
        if all(name in arm.data.model_fields_set for arm in plan.spec.arms.values()):
            remedy = "Set it for an arm, which takes precedence."
            yield UnusedSetting(("data", name), "every arm has its own", remedy, is_fallback=True)
    scored_tasks = {source.task.name for source in plan.metric_sources.values()}
    for name in plan.spec.metrics or ():
        if name not in scored_tasks:
            yield UnusedSetting(("metrics", name), f"no arm has a {name} stage")
    for path, config in _map_dataset_configs(plan).items():
        if config.group and config.group_pattern:
            remedy = f"Remove {'.'.join(path)}.group, or set it to null, to group by the pattern."
            yield UnusedSetting((*path, "group_pattern"), "`group: image` splits by image", remedy)
    trained_positives = [
        casefold_names(data.positive) for data in plan.collection.datasets.values()
    ]
    for name, config in plan.spec.data.external.items():
        path = ("data", "external", name)
        if config.columns.split:
            yield UnusedSetting((*path, "columns", "split"), "an external set is scored whole")
        dataset = plan.collection.external.get(name)
        if dataset and config.positive is not None:
            expected = [
                positive & casefold_names(dataset.classes) for positive in trained_positives
            ]
            if casefold_names(dataset.positive) not in expected:
                reason = "an external set is scored by the training data's positive classes"
                yield UnusedSetting((*path, "positive"), reason)


def _map_dataset_configs(plan: SweepPlan) -> dict[KeyPath, DatasetConfig]:
    configs: dict[KeyPath, DatasetConfig] = {("data",): plan.spec.data}
    for name, config in plan.spec.data.external.items():
        configs["data", "external", name] = config
    for stages in plan.arms.values():
        configs |= {("stages", stage.name, "data"): stage.data for stage in stages if stage.data}
    return configs

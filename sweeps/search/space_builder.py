"""Construction and validation of each arm's search space from the spec's `search` section."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...data.common.errors import InputError
from ..metric_validation import validate_metric_defined
from ..setting_usage import describe_unused_setting
from ..sweep_plan import SweepPlan
from .config import MAX_TRIALS
from .distributions import Params, count_points, list_extremes, list_limits
from .objective import locate_terms
from .objective_weights import resolve_objective
from .searched_setting import SearchedSetting, build_searched_setting
from .space import ArmSearchSpace


def build_search_spaces(plan: SweepPlan) -> list[ArmSearchSpace]:
    """Return a space for each arm that reports the objective, or none if there is no search.

    Raises `InputError` if the objective or a searched setting is invalid or has no effect.
    """
    config = plan.spec.search
    if config is None:
        return []
    objective = resolve_objective(plan, config)
    settings = {
        name: build_searched_setting(name, domain, plan) for name, domain in config.space.items()
    }
    _validate_disjoint_paths(settings)
    if config.sampler == "grid":
        _validate_grid(plan, settings)
    full_spaces = [ArmSearchSpace(plan, config, arm, objective, settings, {}) for arm in plan.arms]
    full_spaces = [each for each in full_spaces if len(each.metric_stage_indices) == len(objective)]
    if not full_spaces:
        raise InputError(f"search.objective: no arm has all of {', '.join(objective)}.")
    spaces = [_restrict_to_used_settings(space) for space in full_spaces]
    for name in settings:
        if not any(name in space.settings for space in spaces):
            raise InputError(_describe_unused_setting(name, full_spaces))
    for space in spaces:
        _validate_space(space)
        _register_splits(space)
    for name, setting in settings.items():
        if setting.path.keys[0] == "class_weights":
            _validate_class_weights_effect(name, spaces)
    return spaces


def _validate_disjoint_paths(settings: Mapping[str, SearchedSetting]) -> None:
    for (name, whole), (part_name, part) in itertools.permutations(settings.items(), 2):
        is_part = part.path.name.startswith(f"{whole.path.name}.")
        # A class's weight replaces a preset, and stored studies may have both.
        if is_part and whole.path.keys != ("class_weights",):
            raise InputError(
                f"search.space: {part_name} is a part of {name}, and one would override the "
                "other. Search only one of them."
            )


def _validate_grid(plan: SweepPlan, settings: Mapping[str, SearchedSetting]) -> None:
    counts = {name: count_points(setting.distribution) for name, setting in settings.items()}
    for name, count in counts.items():
        if math.isinf(count):
            raise InputError(f"search.space.{name}: a grid takes choices, or a range with a step.")
    for arm, stages in plan.arms.items():
        point_count = math.prod(
            count
            for name, count in counts.items()
            if any(settings[name].path.applies_to(resolved.name) for resolved in stages)
        )
        if point_count > MAX_TRIALS:
            raise InputError(
                f"search.space: the grid of {arm} has {point_count:,} points, and the limit is "
                f"{MAX_TRIALS:,}. Use fewer values, or the sampler tpe or random."
            )


def _restrict_to_used_settings(space: ArmSearchSpace) -> ArmSearchSpace:
    stage_indices = {}
    for name in space.settings:
        index = _find_first_affected_stage(space, name)
        if index is not None:
            stage_indices[name] = index
    settings = {name: space.settings[name] for name in stage_indices}
    return replace(space, settings=settings, stage_indices=stage_indices)


def _iterate_contexts(space: ArmSearchSpace, name: str) -> Iterator[Params]:
    """Yield values of the other settings that may enable `name`, as SGD enables `momentum`.

    These are no change, and each choice or limit alone. Each is also combined with the maximum of
    every number, as a searched loss has an effect only if its searched weight is above 0.
    """
    changes: list[Params] = [{}]
    maxima = {}
    for other_name, distribution in space.distributions.items():
        if other_name == name:
            continue
        if limits := list_limits(distribution):
            maxima[other_name] = max(limits)
        changes += [{other_name: value} for value in limits or list_extremes(distribution)]
    yield from changes
    if maxima:
        yield from (maxima | change for change in changes)


def _find_first_affected_stage(space: ArmSearchSpace, name: str) -> int | None:
    """Return the index of the first stage whose key depends on the setting, if there is one."""
    setting = space.settings[name]
    stages = space.plan.arms[space.arm][: space.depth]
    indices = [index for index, stage in enumerate(stages) if setting.path.applies_to(stage.name)]
    if not indices:
        return None
    affected_indices = set()
    for context in _iterate_contexts(space, name):
        base_stages = space.build_stages(context)
        for value in list_extremes(setting.distribution):
            for index, stage in enumerate(space.build_stages(context | {name: value})):
                if stage.key != base_stages[index].key:
                    affected_indices.add(index)
        if indices[0] in affected_indices:
            break
    return min(affected_indices, default=None)


def _describe_unused_setting(name: str, spaces: Sequence[ArmSearchSpace]) -> str:
    message = (
        f"search.space.{name}: no arm uses this setting in or before the stage that yields the "
        f"objective ({', '.join(spaces[0].objective)})"
    )
    reasons = _list_unused_reasons(name, spaces)
    return f"{message}, as {reasons[-1]}." if reasons and all(reasons) else f"{message}."


def _validate_space(space: ArmSearchSpace) -> None:
    plan = space.plan
    for metric, source in locate_terms(space, {}).items():
        split = plan.splits[source.split_id]
        validate_metric_defined(metric, space.get_task(metric), split, "search.objective")
    for name in space.settings:
        _validate_setting(space, name)


def _validate_setting(space: ArmSearchSpace, name: str) -> None:
    """Raise `InputError` for a choice or limit that is invalid whatever the other settings are."""
    for value in list_extremes(space.distributions[name]):
        errors = []
        for context in _iterate_contexts(space, name):
            try:
                space.validate_values(context | {name: value})
                break
            except InputError as error:
                errors.append(error)
        else:
            raise InputError(f"search.space.{name}: with the value {value}: {errors[0]}")


def _register_splits(space: ArmSearchSpace) -> None:
    """Add the splits of every trial and winner to `plan.splits`, which workers get only once.

    They depend on the arm's `data`, and on which tasks a stage trains and replays.
    """
    domains = {}
    for name, setting in space.settings.items():
        path, extremes = setting.path, list_extremes(setting.distribution)
        limits = list_limits(setting.distribution)
        if path.is_arm_setting:
            domains[name] = extremes
        elif path.keys[0] in ("replay", "loss_weights"):
            # Only whether a weight is 0 matters.
            domains[name] = limits[:1] if limits and min(limits) else limits or extremes
    for values in itertools.product(*domains.values()):
        resolved_stages = space.resolve_stages(dict(zip(domains, values, strict=True)))
        space.plan.build_stage_records(resolved_stages, space.plan.build_stages(resolved_stages, 0))


def _list_unused_reasons(name: str, spaces: Sequence[ArmSearchSpace]) -> list[str | None]:
    """Return why each stage in the scope of the `train` setting ignores it, or `None` if not."""
    return [
        describe_unused_setting(stage, ".".join(setting.path.keys))
        for space in spaces
        if (setting := space.settings.get(name)) and not setting.path.is_arm_setting
        for value in list_extremes(setting.distribution)
        if value != "none"
        for index, stage in enumerate(space.build_stages({name: value}))
        if setting.path.applies_to(space.plan.arms[space.arm][index].name)
    ]


def _validate_class_weights_effect(name: str, spaces: Sequence[ArmSearchSpace]) -> None:
    """Class weights change a stage's key even if its loss ignores them, so check the loss."""
    reasons = _list_unused_reasons(name, spaces)
    if reasons and all(reasons):
        raise InputError(f"search.space.{name}: it has no effect, as {reasons[-1]}.")

"""One entry of `search.space`: its distribution, and the spec's value behind each parameter.

Optuna stores only scalars. So the parameter for a list, a mapping or a `FILE.py:NAME` is a label,
which is also what `search.csv` and the report show.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ...data.common.errors import InputError
from ...data.common.formatting import suggest_name
from ...trainables.plugins.references import find_references, map_references, split_reference
from ...trainables.stage import Stage
from ..spec.name_validation import validate_final_selection, validate_names
from ..sweep_plan import SweepPlan
from .config import Choice, Range
from .distributions import Distribution
from .setting_path import ALL_STAGES, ARM_SETTINGS, SettingPath

_SETTINGS_WITH_NAMES = ("loss", "loss_weights", "replay", "select")


@dataclass(frozen=True)
class SearchedSetting:
    path: SettingPath
    distribution: Distribution
    choices: Mapping[Any, Any] = field(default_factory=dict)
    """The spec's value for each parameter of a categorical distribution."""
    references: Sequence[str] = ()
    """Each `FILE.py:NAME` in `choices`."""

    def build_arm_override(self, param: Any) -> dict[str, Any]:
        """Return the fields of an `ArmConfig` for a parameter of the distribution."""
        return self.path.build_arm_override(self.choices.get(param, param))

    def get_param(self, stage: Stage) -> Any:
        """Return the parameter for the value in `stage`, which may be outside the distribution."""
        return _encode_value(self.path.get_value(stage), self.references)


def build_searched_setting(
    name: str, domain: Range | tuple[Choice, ...], plan: SweepPlan
) -> SearchedSetting:
    """Return the entry `name` of `search.space`. Raises `InputError` if it is invalid."""
    path = SettingPath.from_name(name)
    _validate_scope(name, path, plan)
    if path.keys[0] in _SETTINGS_WITH_NAMES:
        _validate_names(path, [domain.low] if isinstance(domain, Range) else domain, plan)
    if isinstance(domain, Range):
        return SearchedSetting(path, _build_range_distribution(name, path, domain, plan))
    values = [path.parse_value(choice, plan.task_table) for choice in domain]
    if path.is_arm_setting and None in values:
        raise InputError(f"search.space.{name}: null is not a valid choice.")
    references = find_references(values)
    choices = {_encode_value(value, references): value for value in values}
    if path.keys == ("replay",):
        choices = {label: _mask_inherited_replay(value, plan) for label, value in choices.items()}
    return SearchedSetting(path, CategoricalDistribution(list(choices)), choices, references)


def _mask_inherited_replay(
    weights: dict[str, float] | None, plan: SweepPlan
) -> dict[str, float] | None:
    """Add a weight of 0 for the spec's other names, as a choice is merged with the spec's value."""
    stages = (resolved for stages in plan.arms.values() for resolved in stages)
    names = (name for resolved in stages for name in resolved.train.replay or ())
    return dict.fromkeys(names, 0.0) | weights if weights else None


def _validate_scope(name: str, path: SettingPath, plan: SweepPlan) -> None:
    stage_names = (resolved.name for stages in plan.arms.values() for resolved in stages)
    scopes = [ALL_STAGES, *dict.fromkeys(stage_names)]
    if path.is_arm_setting or (path.scope in scopes and path.keys):
        return
    raise InputError(
        f"search.space.{name}: a path is train.<setting>, <stage>.<setting> or one of "
        f"{', '.join(ARM_SETTINGS)}, and no arm uses '{path.scope}' in that way. "
        + suggest_name(path.scope, scopes)
    )


def _validate_names(path: SettingPath, values: Sequence[Any], plan: SweepPlan) -> None:
    """Raise `InputError` for an unknown task, stage, loss or metric in `path` or in `values`."""
    for value in values:
        spec = plan.spec.model_copy(update={"train": path.build_train_config(value)})
        try:
            validate_names(spec, plan.task_table)
            validate_final_selection(spec, plan.metric_sources)
        except InputError as error:
            problem = str(error).partition(": ")[2]  # without the key under `train`
            raise InputError(f"search.space.{path.name}: {problem}") from error


def _build_range_distribution(
    name: str, path: SettingPath, domain: Range, plan: SweepPlan
) -> Distribution:
    if path.is_arm_setting:
        raise InputError(
            f"search.space.{name}: give a list of choices, not a range, as each value is "
            "prepared before training."
        )
    low, high = (path.parse_value(bound, plan.task_table) for bound in (domain.low, domain.high))
    if type(low) not in (int, float):
        raise InputError(f"search.space.{name}: it is not a number, so give a list of choices.")
    if isinstance(low, float):
        return FloatDistribution(low, high, domain.log, domain.step)
    return IntDistribution(
        low, high, domain.log, path.parse_value(domain.step or 1, plan.task_table)
    )


def _encode_value(value: Any, references: Sequence[str]) -> Any:
    """Return a scalar as it is, and any other value as a label such as `bce+my.py:tversky`.

    Files are relative to the directory of `references`, so that a moved project keeps its study.
    """
    if file_references := references or find_references(value):
        root = os.path.commonpath([split_reference(each)[0].parent for each in file_references])
        value = map_references(value, lambda reference: os.path.relpath(reference, root))
    if not isinstance(value, list | dict):
        return value
    if value and isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "+".join(value)
    if isinstance(value, dict):
        items = [f"{key}={json.dumps(item)}" for key, item in value.items() if item is not None]
        return ", ".join(items) or "{}"
    return json.dumps(value, ensure_ascii=False)

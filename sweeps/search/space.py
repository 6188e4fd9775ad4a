"""The search space of one arm, and the stages that a trial's values resolve to."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...data.common.errors import InputError
from ...data.common.hashing import hash_value
from ...trainables.metric_names import FINAL_SUFFIX, split_final_suffix
from ...trainables.stage import Stage
from ...trainables.store.manifest import RunRecord, get_metric_prefix
from ...trainables.tasks import Task
from ..spec.schema import ArmConfig, ResolvedStage, merge_layers
from ..sweep_plan import SweepPlan
from .config import SearchConfig
from .distributions import (
    Distributions,
    Params,
    contains_value,
    count_points,
    list_extremes,
    list_points,
)
from .searched_setting import SearchedSetting

DEFAULT_TRIAL_COUNT = 20


@dataclass(frozen=True)
class ArmSearchSpace:
    """The settings that the search may change in one arm, and the objective that it maximizes."""

    plan: SweepPlan
    config: SearchConfig
    arm: str
    objective: Mapping[str, float]
    """The weight of each metric."""
    settings: Mapping[str, SearchedSetting]
    stage_indices: Mapping[str, int]
    """For each searched setting, the index of the first stage that it affects."""

    @cached_property
    def distributions(self) -> Distributions:
        return {name: setting.distribution for name, setting in self.settings.items()}

    @cached_property
    def metric_stage_indices(self) -> dict[str, int]:
        """For each metric of the objective, the index of the stage that trains its task."""
        indices = {metric: self._find_reporting_index(metric) for metric in self.objective}
        return {metric: index for metric, index in indices.items() if index is not None}

    @property
    def depth(self) -> int:
        """The number of stages in a trial. Those after the objective's are omitted."""
        if any(metric.endswith(FINAL_SUFFIX) for metric in self.objective):
            return len(self.plan.arms[self.arm])
        return max(self.metric_stage_indices.values()) + 1

    @property
    def shared_stage_count(self) -> int:
        """The number of stages before the first searched setting, which all trials share."""
        return min(self.stage_indices.values(), default=self.depth)

    @cached_property
    def deferred_metrics(self) -> list[str]:
        """The metrics without `@final` that are read at the objective's last stage nevertheless.

        They belong to shared stages, where they would be the same for all trials.
        """
        if not self.distributions:
            return []
        return [
            metric
            for metric, index in self.metric_stage_indices.items()
            if index < self.shared_stage_count
            and split_final_suffix(metric)[0] + FINAL_SUFFIX not in self.objective
        ]

    @cached_property
    def trial_count(self) -> int:
        """`search.trials` or its default, limited to the number of distinct trials."""
        distinct_count = self._point_count
        if not all(
            contains_value(distribution, self.get_spec_value(name))
            for name, distribution in self.distributions.items()
        ):
            distinct_count += 1  # trial 0 lies outside the space
        default_count = distinct_count if self.config.sampler == "grid" else DEFAULT_TRIAL_COUNT
        return int(min(self.config.trials or default_count, distinct_count))

    @property
    def notes(self) -> list[str]:
        """Messages to print before training."""
        if self.config.sampler != "grid" or self.trial_count >= self._point_count:
            return []
        return [
            f"search.trials stops the grid of {self.arm} after {self.trial_count} of its "
            f"{self._point_count:,} points."
        ]

    @cached_property
    def objective_digest(self) -> str:
        """Trials with equal digests and equal stages have equal objective values."""
        inputs = [dict(self.objective), self.config.seeds, *sorted(self.deferred_metrics)]
        return hash_value([*inputs, *self.plan.list_metric_digests(self.objective)])

    @cached_property
    def study_digest(self) -> str:
        """Identifies the objective, the spec's own stages and the space, but not the arm's name."""
        ranges = {name: repr(distribution) for name, distribution in self.distributions.items()}
        choice_digests = sorted(
            self.plan.plugins.digests[reference]
            for setting in self.settings.values()
            for reference in setting.references
        )
        inputs = [self.objective_digest, self.build_stages({})[-1].key, ranges]
        return hash_value([*inputs, *choice_digests])[:8]

    @property
    def study_name(self) -> str:
        """The name of the arm's study in the journal."""
        return f"{self.arm}-{self.study_digest}"

    def build_arm_config(self, values: Params) -> ArmConfig:
        """Return the arm's config with `values` applied."""
        overrides = [self.settings[name].build_arm_override(each) for name, each in values.items()]
        explicit_values = self.plan.spec.arms[self.arm].get_explicit_values()
        return ArmConfig.model_validate(merge_layers(explicit_values, *overrides))

    def resolve_stages(self, values: Params) -> list[ResolvedStage]:
        """Return all stages of the arm with `values` applied."""
        return self.plan.spec.resolve_arm(self.build_arm_config(values))

    def build_stages(self, values: Params, seed: int = -1) -> list[Stage]:
        """Return the stages of a trial with `values`, by default at the first tuning seed."""
        # The whole arm is built, as `train.select` can depend on which stage is the last.
        return self.plan.build_stages(self.resolve_stages(values), seed)[: self.depth]

    def get_spec_value(self, name: str) -> Any:
        """Return the spec's own value of a searched setting, at the first stage that it affects."""
        stage = self.plan.get_stages(self.arm, 0)[self.stage_indices[name]]
        return self.settings[name].get_param(stage)

    def get_task(self, metric: str) -> Task:
        return self.plan.metric_sources[get_metric_prefix(metric)].task

    def list_extreme_values(self) -> list[Params]:
        """Return a change of one setting to each of its choices or limits.

        The arm's settings are also combined, as each combination has its own model and data.
        """
        changes = [
            {name: value}
            for name, distribution in self.distributions.items()
            for value in list_extremes(distribution)
        ]
        names = [name for name, setting in self.settings.items() if setting.path.is_arm_setting]
        if len(names) > 1:
            choices = itertools.product(*(self.settings[name].choices for name in names))
            changes += [dict(zip(names, values, strict=True)) for values in choices]
        return changes

    def list_extreme_stages(self) -> list[Stage]:
        """Return the distinct stages of trial 0 and of `list_extreme_values`."""
        changes = ({}, *self.list_extreme_values())
        stages = {stage.key: stage for values in changes for stage in self.build_stages(values)}
        return list(stages.values())

    def list_inactive_settings(self, values: Params) -> list[str]:
        """Return the settings without an effect given `values`, such as `momentum` under Adam."""
        key = self.build_stages(values)[-1].key
        return [
            name
            for name, distribution in self.distributions.items()
            if count_points(distribution) > 1
            and all(
                self.build_stages(values | {name: value})[-1].key == key
                for value in list_extremes(distribution)
            )
        ]

    def iterate_grid(self) -> Iterator[Params]:
        """Yield every point. Later stages vary fastest, so consecutive points share a prefix."""
        names = sorted(self.distributions, key=lambda name: self.stage_indices[name])
        for values in itertools.product(*(list_points(self.distributions[name]) for name in names)):
            yield dict(zip(names, values, strict=True))

    def validate_values(self, values: Params) -> None:
        """Raise `InputError` if a trial with `values` could not train or yield its metrics."""
        resolved = self.resolve_stages(values)
        self.plan.validate_stages(resolved)
        stages = self.plan.build_stages(resolved, 0)
        for metric in (*self.objective, *self.plan.compare.metrics):
            index = self._find_reporting_index(metric)
            task = self.get_task(metric)
            if index is not None and task not in stages[index].trained_tasks:
                raise InputError(
                    f"The {resolved[index].name} stage would not train {task.name}, which "
                    f"{metric} needs. Keep that loss weight above 0."
                )

    @cached_property
    def _run(self) -> RunRecord:
        return self.plan.build_run_record(self.arm, 0)

    @property
    def _point_count(self) -> float:
        return math.prod(map(count_points, self.distributions.values()))

    def _find_reporting_index(self, metric: str) -> int | None:
        record = self._run.find_metric_stage(metric)
        return None if record is None else self._run.stages.index(record)

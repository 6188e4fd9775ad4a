"""The values that a `Stage` is made of: its data, loss terms, heads and earlier tasks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from ..data.schema import IntensityRange, MaskCoding
from ..data.targets import ScalarMoments, TargetSchema
from .plugins.references import get_part_name
from .tasks import Task
from .train_config import TrainConfig

REPLAY_PREFIX = "replay."
"""Starts the name of a replayed loss term."""


class StageData(BaseModel):
    """The training and validation splits, by their IDs. `predict` reads it from `stage.json`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    train: str
    validation: str
    image_size: int
    classes: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    intensity_range: IntensityRange | None = None
    findings: tuple[str, ...] | None = None
    mask_coding: MaskCoding | None = None
    """`None` for masks of one class."""
    scalar_moments: tuple[ScalarMoments, ...] | None = None
    train_fraction: float | None = None
    """Only a label, as `train` identifies the samples."""

    @property
    def target_schema(self) -> TargetSchema:
        return TargetSchema(
            self.classes,
            self.findings or (),
            self.mask_coding or MaskCoding(),
            self.scalar_moments or (),
        )


class LossTerm(NamedTuple):
    name: str
    task: Task
    loss_name: str
    """A key of `task.losses`, or a reference to the user's function."""
    weight: float
    options: Mapping[str, Any]
    """The keyword arguments of the loss function."""
    class_weights: str | Mapping[str, float]


class HeadSpec(NamedTuple):
    """What is needed to build a head: one of the tasks that use it, and the data's targets."""

    task: Task
    schema: TargetSchema


class EarlierTask(NamedTuple):
    """A task of an ancestor that a stage replays or, at a weight of 0, only validates."""

    stage_index: int
    task: str
    prefix: str
    """Of its metrics in the stage's validation record: the task's name, unless that is taken."""
    replay_weight: float
    shares_batch: bool
    """It is replayed, and the stage's own splits have its annotations."""

    def select_terms(self, ancestor_terms: Iterable[LossTerm]) -> list[LossTerm]:
        """Return the ancestor's terms for this task, renamed and scaled for replay."""
        return [
            term._replace(
                name=f"{REPLAY_PREFIX}{self.prefix}.{get_part_name(term.loss_name)}",
                weight=term.weight * self.replay_weight,
            )
            for term in ancestor_terms
            if self.replay_weight and term.task.name == self.task
        ]


class DataSource(NamedTuple):
    """A pair of splits that a stage reads. Without loss terms, it reads only the validation one."""

    data: StageData
    loss_terms: list[LossTerm]
    tasks: dict[str, Task]
    """The tasks that are validated, by the prefix of their metrics."""
    heads: dict[str, HeadSpec]
    """The heads that its training batches pass through."""

    @property
    def head_names(self) -> tuple[str, ...]:
        return tuple(self.heads)

    def add_head(self, task: Task) -> None:
        schema = self.data.target_schema
        self.heads[task.get_head_name(schema)] = HeadSpec(task, schema)


def list_loss_terms(
    config: TrainConfig, tasks: Sequence[Task], positive: Sequence[str]
) -> list[LossTerm]:
    """Return the terms of `tasks` with a weight above 0. Their order fixes the sum's rounding."""
    terms = []
    for task in reversed(tasks):
        for loss_name in config.get_losses(task):
            weight = config.get_loss_weight(task, loss_name)
            if not weight or not task.is_available(positive):
                continue
            loss = task.losses.get(loss_name)
            settings = loss.list_settings(task.target_type) if loss else ()
            options = {name: config.get_setting(name) for name in settings}
            name = task.get_term_name(loss_name)
            terms.append(LossTerm(name, task, loss_name, weight, options, config.class_weights))
    return terms

"""The fixed rule by which `train.compile` selects how a stage's step runs."""

import math
from collections.abc import Mapping
from enum import Enum, auto

import torch

from ...data.dataset_split import DatasetSplit
from ..fast_path import cuda_graph
from ..stage import Stage

_MIN_STEPS_TO_COMPILE = 3000


class StepPath(Enum):
    EAGER = auto()
    COMPILED_BACKBONE = auto()
    GRAPH = auto()
    COMPILED_GRAPH = auto()

    @property
    def is_graph(self) -> bool:
        return self in (StepPath.GRAPH, StepPath.COMPILED_GRAPH)


def select_step_path(stage: Stage, splits: Mapping[str, DatasetSplit]) -> StepPath:
    """Return the stage's path on this machine. A graph may still fall back to the eager step."""
    match stage.train.compile:
        case True:
            has_graphs = cuda_graph.supports_graphs()
            return StepPath.COMPILED_GRAPH if has_graphs else StepPath.COMPILED_BACKBONE
        case "graph" if cuda_graph.supports_graphs():
            return StepPath.GRAPH
        case None if torch.cuda.is_available():
            step_count = count_epoch_steps(stage, splits) * stage.train.epochs
            if step_count >= _MIN_STEPS_TO_COMPILE:
                return StepPath.COMPILED_BACKBONE
    return StepPath.EAGER


def count_epoch_steps(stage: Stage, splits: Mapping[str, DatasetSplit]) -> int:
    return math.ceil(len(splits[stage.data.train]) / stage.train.batch_size)

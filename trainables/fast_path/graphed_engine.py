"""An engine with the graphs of its steps, each built and checked on first use."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..stage import Stage
from ..training.engine import TrainingEngine
from ..training.freezing import count_frozen_epochs
from . import cuda_graph
from .host_state import has_user_code
from .input_source import InputSource
from .static_graph import StaticGraph
from .training_graph import build_training_graph
from .validation_graph import build_validation_graph
from .variants import list_variants
from .verification import FastPathError

logger = logging.getLogger(__name__)

_MAX_TRAINING_GRAPHS = 4


class GraphedEngine:
    """Serves every stage with the same `key`. A graph is `None` where the eager path runs."""

    def __init__(
        self,
        key: str,
        stage: Stage,
        engine: TrainingEngine,
        allows_compiler: bool,
        release_other_graphs: Callable[[], None],
    ) -> None:
        self.key = key
        self.engine = engine
        self._release_other_graphs = release_other_graphs
        self._has_user_code = has_user_code(stage)
        self._title = f"{stage.name} on {stage.model.backbone}"
        self._frozen_epoch_count = count_frozen_epochs(stage.train)
        self._batch_size = stage.train.micro_batch_size
        self._variants = list_variants(engine.model, allows_compiler)
        self._training_graphs: dict[Hashable, StaticGraph | None] = {}
        self._validation_graphs: dict[Hashable, StaticGraph | None] = {}

    @property
    def is_reusable(self) -> bool:
        """Users' code may hold state outside its tensors, and a failed check may pass later."""
        graphs = [*self._training_graphs.values(), *self._validation_graphs.values()]
        return not self._has_user_code and all(graphs)

    def get_training_graph(self, sources: Sequence[InputSource], epoch: int) -> StaticGraph | None:
        """Return the graph of the step. Call it after `engine.start_epoch(epoch)`."""
        key = (epoch < self._frozen_epoch_count, *(source.graph_key for source in sources))
        if key not in self._training_graphs:
            if len(self._training_graphs) >= _MAX_TRAINING_GRAPHS or cuda_graph.is_memory_scarce():
                # The check's eager step cannot use the graphs' pool, which the last one frees.
                self._release_other_graphs()
                self._training_graphs.clear()
                self._validation_graphs.clear()
            graph = self._build_graph("training step", build_training_graph, sources, epoch)
            self._training_graphs[key] = graph
            if graph:  # later graphs need not fail in the same ways again
                self._variants = self._variants[self._variants.index(graph.variant) :]
        return self._training_graphs[key]

    def replay_validation(self, images: Tensor, head_names: Sequence[str]) -> dict[str, Any] | None:
        """Return the head outputs in evaluation mode, or `None` if they need the eager pass."""
        if len(images) != self._batch_size:
            return None
        key = tuple(head_names)
        if key not in self._validation_graphs:
            graph = self._build_graph("validation", build_validation_graph, images, key)
            self._validation_graphs[key] = graph
        graph = self._validation_graphs[key]
        return tree_map(torch.clone, graph.replay(images)) if graph else None

    def _build_graph(
        self, purpose: str, build_graph: Callable[..., StaticGraph | None], *arguments: object
    ) -> StaticGraph | None:
        title = f"The {purpose} of {self._title}"
        try:
            with cuda_graph.use_capture_stream():
                return build_graph(
                    self.engine, *arguments, self._variants, title, self._has_user_code
                )
        except FastPathError as error:
            logger.warning("%s runs eagerly, as %s.", title, error)
            return None

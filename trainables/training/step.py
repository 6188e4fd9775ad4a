"""The training steps of one stage: its batches, seeds and schedule, on the fastest valid path."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...models.multitask import MultiTaskModel
from ..fast_path.engine_cache import acquire_engine, release_engine
from ..fast_path.graphed_engine import GraphedEngine
from ..fast_path.input_source import InputSource
from ..stage import Stage
from .batch_source import BatchSource
from .device import DeviceContext
from .engine import StepOutputs, TrainingEngine
from .schedule import compute_learning_rate
from .stage_loss import Compiler, keep_eager
from .step_path import StepPath, count_epoch_steps, select_step_path
from .step_timer import StepTimer
from .streams import upload_tensors


class TrainingStep:
    """Train inside `context.apply_settings()`, and use `self.model` in the place of `model`.

    A step takes one batch from each source with loss terms: the stage's own data, and then that
    of the replayed stages.
    """

    def __init__(
        self,
        stage: Stage,
        model: MultiTaskModel,
        splits: Mapping[str, DatasetSplit],
        thread_count: int,
    ) -> None:
        config = stage.train
        self._stage = stage
        train_splits = [splits[source.data.train] for source in stage.training_sources]
        self.steps_per_epoch = count_epoch_steps(stage, splits)
        self.images_per_step = sum(min(config.batch_size, len(each)) for each in train_splits)
        self._sources = [
            BatchSource(stage, index, split, self.steps_per_epoch)
            for index, split in enumerate(train_splits)
        ]
        self.context = context = DeviceContext.from_model(model, config.precision, thread_count)
        self.graphed_engine: GraphedEngine | None = None
        self._compile_function: Compiler = keep_eager
        path = select_step_path(stage, splits)
        if path.is_graph:
            allows_compiler = path is StepPath.COMPILED_GRAPH
            self.graphed_engine = acquire_engine(stage, model, splits, context, allows_compiler)
            self._engine = self.graphed_engine.engine
        else:
            self._engine = TrainingEngine(stage, model, splits, context)
        if path is StepPath.COMPILED_BACKBONE:
            # A replay overwrites the previous one's gradients, so they could not accumulate.
            uses_graphs = context.is_cuda and config.micro_batch_size >= self.images_per_step
            self._compile_function = _create_backbone_compiler(model, uses_graphs)
        self.model = self._engine.model
        self.optimizer = self._engine.optimizer
        self.average = self._engine.average
        self.learning_rate = config.lr
        """That of the heads, in the latest step."""
        self.description = "eager"
        """How the latest step ran."""
        self.timer = StepTimer(context.is_cuda)
        """Of the latest epoch."""

    def iterate_epoch(self, epoch: int) -> Iterator[dict[str, Tensor]]:
        """Train `epoch`, counted from 0, and yield each step's losses.

        They are still on the device, and the next step may overwrite them.
        """
        stage = self._stage
        self._engine.start_epoch(epoch)
        run_step, loaders = self._select_path(epoch)
        torch.manual_seed(stage.derive_seed("dropout", epoch))
        self.timer = StepTimer(self.context.is_cuda)
        for step, inputs in enumerate(zip(*loaders, strict=True), epoch * self.steps_per_epoch):
            self.learning_rate = compute_learning_rate(stage.train, step, self.steps_per_epoch)
            inputs = upload_tensors(list(inputs), self.context.device)
            with self.timer.measure_step():
                self.optimizer.set_learning_rate(self.learning_rate)
                self.average.set_step(step)
                losses = run_step(inputs).losses
            yield losses

    def replay_validation(self, images: Tensor, head_names: Sequence[str]) -> dict[str, Any] | None:
        """Return the head outputs in evaluation mode, or `None` if they need the eager pass."""
        return self.graphed_engine and self.graphed_engine.replay_validation(images, head_names)

    def close(self) -> None:
        """Keep the model's graphs for a later stage, which will overwrite `model`."""
        if self.graphed_engine:
            release_engine(self.graphed_engine)
            self.graphed_engine = None
        elif self._compile_function is not keep_eager:
            torch.compiler.reset()  # its graphs hold a whole step's memory

    @cached_property
    def _input_sources(self) -> list[InputSource]:
        """Lazy, so that the upload of resident data counts in the first epoch's time."""
        return [InputSource(source, self.context) for source in self._sources]

    def _select_path(self, epoch: int) -> tuple[Callable[[Any], StepOutputs], list[Iterator]]:
        """Return the step's function, and an iterator over its host inputs for each source."""
        if self.graphed_engine:
            sources = self._input_sources
            if graph := self.graphed_engine.get_training_graph(sources, epoch):
                data = "resident" if all(each.is_resident for each in sources) else "streamed"
                self.description = f"{graph.variant.description}, {data} data"
                return graph.replay, [source.iterate_inputs(epoch) for source in sources]
        is_compiled = self._compile_function is not keep_eager
        self.description = "compiled backbone" if is_compiled else "eager"
        loaders = [source.iterate_batches(epoch, self.context) for source in self._sources]
        return lambda batches: self._engine.train_batches(batches, self._compile_function), loaders


def _create_backbone_compiler(model: MultiTaskModel, uses_graphs: bool) -> Compiler:
    """The cache on disk serves later stages and the node's other workers."""
    torch._dynamo.config.suppress_errors = True  # a node without a C compiler trains uncompiled
    mode = "reduce-overhead" if uses_graphs else None
    compiled = torch.compile(model.backbone, dynamic=False, mode=mode)
    return lambda function: compiled if function is model.backbone else function

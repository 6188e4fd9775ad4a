"""Capture of the whole training step, checked against the eager step on a real batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...data.schema import Batch
from ..store.tensors import clone_tensors
from ..training.engine import StepOutputs, TrainingEngine, iterate_named_tensors
from ..training.stage_loss import Compiler, keep_eager
from ..training.streams import upload_tensors
from .host_state import validate_host_independence
from .input_source import InputSource
from .static_graph import StaticGraph, select_graph
from .variants import Variant
from .verification import Observation, Reference, perturb_weights, validate_batch

_CHECK_SEED = 0
# Adam's update must exceed the rounding of fp32 weights, whatever the stage's own rate is.
_CHECK_LEARNING_RATE = 1e-3
# fp16's initial scale usually overflows, and the optimiser then skips the step.
_CHECK_LOSS_SCALE = 64.0
_BUFFER_UPDATE = "change"


def build_training_graph(
    engine: TrainingEngine,
    sources: Sequence[InputSource],
    epoch: int,
    variants: Sequence[Variant],
    title: str,
    has_user_code: bool,
) -> StaticGraph | None:
    """Return the first of `variants` that equals the eager step on the first batch of `epoch`.

    The engine's state is unchanged afterwards, but not that of torch's random generators. Raises
    `FastPathError` if no variant can.
    """
    context = engine.context
    host_batches = [next(each.batch_source.iterate_batches(epoch, context)) for each in sources]
    loader_batches = upload_tensors(host_batches, context.device)
    inputs = upload_tensors([next(each.iterate_inputs(epoch)) for each in sources], context.device)
    builders = [source.create_batch_builder() for source in sources]

    def build_batches(
        step_inputs: Sequence[Any], compile_function: Compiler
    ) -> list[Batch[Tensor]]:
        return [
            compile_function(builder)(each) if builder else each
            for builder, each in zip(builders, step_inputs, strict=True)
        ]

    def run_step(step_inputs: Sequence[Any], compile_function: Compiler) -> StepOutputs:
        return engine.train_batches(build_batches(step_inputs, compile_function), compile_function)

    observer = _StepObserver(engine)

    def create_graph(variant: Variant) -> StaticGraph:
        observer.start_check()
        return StaticGraph(run_step, inputs, engine.model, variant)

    def validate_graph(graph: StaticGraph) -> None:
        reference.validate_observation(observer.observe_step(graph.replay, inputs))

    try:
        batches = build_batches(inputs, keep_eager)
        for expected, actual in zip(loader_batches, batches, strict=True):
            validate_batch(expected, actual)
        reference = _create_reference(observer, batches)
        if has_user_code:
            validate_host_independence(partial(engine.train_batches, batches), engine.model)
        return select_graph(title, variants, create_graph, validate_graph)
    finally:
        observer.restore_state()


class _StepObserver:
    """Runs single steps from the state that the engine had at construction."""

    def __init__(self, engine: TrainingEngine) -> None:
        self.engine = engine
        self._weights = clone_tensors(dict(iterate_named_tensors(engine.model)))
        self._averages = clone_tensors(engine.average.get_state())
        self._optimizer_state = clone_tensors(engine.optimizer.get_state())

    @torch.no_grad()
    def restore_state(self) -> None:
        for name, tensor in iterate_named_tensors(self.engine.model):
            if name in self._weights:  # the first step may have added a buffer
                tensor.copy_(self._weights[name])
        self.engine.average.load_state(self._averages)
        self.engine.optimizer.reset_state()
        self.engine.optimizer.load_state(self._optimizer_state)

    def start_check(self) -> None:
        self.restore_state()
        self.engine.optimizer.set_learning_rate(_CHECK_LEARNING_RATE)
        self.engine.optimizer.set_loss_scale(_CHECK_LOSS_SCALE)
        self.engine.average.set_step(0)
        torch.manual_seed(_CHECK_SEED)

    def observe_step(self, run_step: Callable[[Any], StepOutputs], inputs: Any) -> Observation:
        self.start_check()
        losses, gradients = run_step(inputs)
        model = self.engine.model
        # Adam turns rounding noise in a small gradient into a full step, so only norms can agree.
        updates = {
            "the parameters": _compute_distance(dict(model.named_parameters()), self._weights),
            "the moving average": _compute_distance(
                self.engine.average.get_state(), self._averages
            ),
        }
        statistics = {n: each for n, each in model.named_buffers() if each.is_floating_point()}
        return {
            "loss": clone_tensors(losses),
            "gradient": gradients,
            "update": updates,
            _BUFFER_UPDATE: {"the buffers": _compute_distance(statistics, self._weights)},
        }


def _create_reference(observer: _StepObserver, batches: Sequence[Batch[Tensor]]) -> Reference:
    engine = observer.engine

    def train_perturbed_weights(step_batches: Sequence[Batch[Tensor]]) -> StepOutputs:
        perturb_weights(engine.model, engine.context.dtype)
        return engine.train_batches(step_batches)

    observe_expected = partial(observer.observe_step, engine.train_batches, batches)
    observe_perturbed = partial(observer.observe_step, train_perturbed_weights, batches)
    network = engine.model.backbone.model
    try:
        return Reference(observe_expected(), observe_perturbed())
    except torch.OutOfMemoryError:
        if not hasattr(network, "set_grad_checkpointing"):
            raise
    # The fused and compiled step may still fit. Recomputation updates BatchNorm's buffers twice.
    with _recompute_activations(network):
        expected = {**observe_expected(), _BUFFER_UPDATE: {}}
        return Reference(expected, observe_perturbed())


@contextmanager
def _recompute_activations(network: Any) -> Iterator[None]:
    try:
        network.set_grad_checkpointing(True)
    except AssertionError as error:  # timm's way to say that a model lacks it
        raise torch.OutOfMemoryError("the eager step does not fit the device") from error
    try:
        yield
    finally:
        network.set_grad_checkpointing(False)


@torch.no_grad()
def _compute_distance(tensors: Mapping[str, Tensor], origins: Mapping[str, Tensor]) -> Tensor:
    """Return the L2 distance of all `tensors` from their namesakes, as a host tensor."""
    # A mask's infinite entries do not change, but their difference is NaN.
    norms = [
        (each - origins[name]).where(each != origins[name], 0).norm()
        for name, each in tensors.items()
        if name in origins
    ]
    return torch.stack(norms).norm().cpu() if norms else torch.zeros(())

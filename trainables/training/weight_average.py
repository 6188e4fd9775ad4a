"""`train.ema_decay`: an exponential moving average of the weights that a stage trains."""

# pyright: reportPrivateImportUsage=false

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..store.tensors import clone_tensors

_WARMUP_OFFSET = 10


class WeightAverage:
    """Averages the parameters and the normalisation statistics of `modules`.

    Other buffers are constants or counters, and keep their own values. Without a `decay` it holds
    no tensor and does nothing.
    """

    def __init__(
        self, modules: Iterable[nn.Module], decay: float | None, device: torch.device
    ) -> None:
        self._decay = decay or 0.0
        self._update_weight = torch.zeros((), device=device)  # a graph would freeze a float
        self._modules = nn.ModuleList(modules if decay else [])
        self._averages = clone_tensors(self._get_model_tensors())
        self._trained_tensors: list[Tensor] = []
        self._trained_averages: list[Tensor] = []

    def select_trained_tensors(self) -> None:
        """Restrict `update_average` to what is not frozen now."""
        trained = {
            name: tensor for name, tensor, is_trained in self._iterate_tensors() if is_trained
        }
        self._trained_tensors = list(trained.values())
        self._trained_averages = [self._averages[name] for name in trained]

    def set_step(self, step: int) -> None:
        """Set the decay for the stage's optimiser step `step`, counted from 0."""
        if self._averages:
            # TensorFlow's warm-up. Without it, a short stage would end near its initial weights.
            self._update_weight.fill_(1 - min(self._decay, (1 + step) / (_WARMUP_OFFSET + step)))

    @torch.no_grad()
    def update_average(self) -> None:
        """Include the present weights."""
        averages, tensors = self._trained_averages, self._trained_tensors
        if not tensors:
            return
        if self._update_weight.is_cuda:  # `lerp` with a tensor weight launches a kernel per tensor
            differences = torch._foreach_sub(tensors, averages)
            torch._foreach_mul_(differences, self._update_weight)
            torch._foreach_add_(averages, differences)
        else:
            torch._foreach_lerp_(averages, tensors, [self._update_weight] * len(tensors))

    def reset_average(self) -> None:
        """Start again from the present weights."""
        self.load_state(self._get_model_tensors())

    @contextmanager
    def apply_average(self) -> Iterator[None]:
        """Exchange the model's weights with the average, in place, and restore both afterwards."""
        self._swap_tensors()
        try:
            yield
        finally:
            self._swap_tensors()

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that are not in the model: inside `apply_average`, the unaveraged."""
        return self._averages

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Restore what `get_state` returned."""
        for name, tensor in self._averages.items():
            tensor.copy_(state[name])

    @torch.no_grad()
    def _swap_tensors(self) -> None:
        for name, tensor, _ in self._iterate_tensors():
            previous = tensor.clone()
            tensor.copy_(self._averages[name])
            self._averages[name].copy_(previous)

    def _get_model_tensors(self) -> dict[str, Tensor]:
        return {name: tensor.detach() for name, tensor, _ in self._iterate_tensors()}

    def _iterate_tensors(self) -> Iterator[tuple[str, Tensor, bool]]:
        """Yield each averaged tensor's name, the tensor, and whether training changes it now."""
        for name, parameter in self._modules.named_parameters():
            yield name, parameter, parameter.requires_grad
        for name, buffer in self._modules.named_buffers():
            module_name, _, buffer_name = name.rpartition(".")
            if buffer_name.startswith("running_") and buffer.is_floating_point():
                yield name, buffer, self._modules.get_submodule(module_name).training

"""A stage's optimiser, and its state as plain tensors."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import torch
from timm.optim import create_optimizer_v2  # pyright: ignore[reportPrivateImportUsage]
from torch import Tensor, nn

from ..train_config import TrainConfig
from .device import DeviceContext

_LOSS_SCALE_KEY = "loss_scale"
_TIMM_NAMES = {"sgd": "momentum"}  # timm's "sgd" has Nesterov momentum


class Optimizer:
    """Fused Adam, AdamW or SGD, with gradient clipping, and loss scaling on GPUs that lack bf16.

    `lr_scales` holds a factor on the learning rate by parameter name; the default is 1.
    """

    def __init__(
        self,
        model: nn.Module,
        config: TrainConfig,
        context: DeviceContext,
        lr_scales: Mapping[str, float] | None = None,
    ) -> None:
        self._parameters = dict(model.named_parameters())
        self._max_gradient_norm = config.gradient_clip
        groups = defaultdict(list)
        for name, parameter in self._parameters.items():
            groups[(lr_scales or {}).get(name, 1.0)].append(parameter)
        # The rates are tensors, as a graph would freeze a float. CUDA's kernels read only fp32.
        rate_dtype = torch.float32 if context.is_cuda else torch.float64
        self._lr_scales = torch.tensor(list(groups), dtype=rate_dtype, device=context.device)
        self._learning_rates = self._lr_scales * config.lr
        # Given a module, timm would exempt biases and norms from weight decay.
        self._optimizer = create_optimizer_v2(
            [
                {"params": parameters, "lr": rate}
                for rate, parameters in zip(self._learning_rates, groups.values(), strict=True)
            ],
            _TIMM_NAMES.get(config.optimizer, config.optimizer),
            lr=config.lr,
            weight_decay=config.weight_decay,
            momentum=config.get_setting("momentum"),
            fused=True,
        )
        self._has_momentum_buffers = bool(self._optimizer.defaults.get("momentum"))
        self._scaler = torch.GradScaler(context.device.type, enabled=context.dtype == torch.float16)
        self._initial_scale = self._scaler.get_scale()
        self._is_cuda = context.is_cuda

    def set_learning_rate(self, learning_rate: float) -> None:
        torch.mul(self._lr_scales, learning_rate, out=self._learning_rates)

    def set_loss_scale(self, scale: float, growth_count: int = 0) -> None:
        """Set fp16's loss scale, and its number of steps without overflow."""
        state = {"scale": scale, "_growth_tracker": growth_count}
        self._scaler.load_state_dict(self._scaler.state_dict() | state)

    def accumulate_gradients(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self) -> dict[str, Tensor]:
        """Clip, apply and clear the accumulated gradients without a sync, and return them."""
        if self._max_gradient_norm:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._parameters.values(), self._max_gradient_norm)
        if self._has_momentum_buffers:
            self._add_momentum_buffers()
        # The fused kernels ignore this flag, but torch warns unless it matches the stream.
        is_capturing = self._is_cuda and torch.cuda.is_current_stream_capturing()
        for group in self._optimizer.param_groups:
            group["capturable"] = is_capturing
        self._scaler.step(self._optimizer)
        self._scaler.update()
        gradients = {n: each.grad for n, each in self._parameters.items() if each.grad is not None}
        self._optimizer.zero_grad()
        return gradients

    def reset_state(self) -> None:
        """Return to the state before the first step, in place. That state is all zeros."""
        for state in self._optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        self._optimizer.zero_grad()
        self.set_loss_scale(self._initial_scale)

    def get_state(self) -> dict[str, Tensor]:
        """Return the state by `<parameter>.<field>`. Moments have their axes in memory order."""
        state = {}
        for parameter_name, parameter in self._parameters.items():
            for field, value in self._optimizer.state.get(parameter, {}).items():
                stored = self._view_in_memory_order(parameter_name, value)
                state[f"{parameter_name}.{field}"] = stored
        if scaler_state := self._scaler.state_dict():
            values = [scaler_state["scale"], scaler_state["_growth_tracker"]]
            state[_LOSS_SCALE_KEY] = torch.tensor(values, dtype=torch.float64)
        return state

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Restore what `get_state` returned, in place where the state exists."""
        for key, value in state.items():
            if key == _LOSS_SCALE_KEY:
                scale, step_count = value.tolist()
                self.set_loss_scale(scale, int(step_count))
                continue
            parameter_name, field = key.rsplit(".", 1)
            parameter = self._parameters[parameter_name]
            fields = self._optimizer.state[parameter]
            if field not in fields:
                # The fused kernel needs each moment in its parameter's memory layout.
                template = parameter if value.ndim else value
                fields[field] = torch.empty_like(template, device=parameter.device)
            self._view_in_memory_order(parameter_name, fields[field]).copy_(value)

    def _view_in_memory_order(self, parameter_name: str, value: Tensor) -> Tensor:
        return value.permute(self._dim_orders[parameter_name]) if value.ndim else value

    @cached_property
    def _dim_orders(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's axes in memory order, which torch computes slowly."""
        return {name: parameter.dim_order() for name, parameter in self._parameters.items()}

    def _add_momentum_buffers(self) -> None:
        """Start SGD's momentum at zero for each parameter that has its first gradient.

        torch's fused kernel fails for a parameter that is unfrozen after the first step, and
        leaves its buffers uninitialised if an fp16 overflow skips that step.
        """
        state = self._optimizer.state
        for parameter in self._parameters.values():
            if parameter.grad is not None and parameter not in state:
                state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

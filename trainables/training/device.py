"""The device and precision that a model runs in. Fixed rules select them, so that runs repeat."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ...data.schema import Batch
from ...models.kernels import rewrite_for_cpu


@dataclass(frozen=True)
class DeviceContext:
    device: torch.device
    dtype: torch.dtype
    is_auto_precision: bool
    torch_thread_count: int
    loader_thread_count: int

    @classmethod
    def from_model(cls, model: nn.Module, precision: str, thread_count: int) -> Self:
        """Select the GPU if there is one, and the dtype for `train.precision`."""
        is_auto = precision == "auto"
        if torch.cuda.is_available():
            half_dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
            dtype = half_dtype if is_auto else torch.float32
            return cls(torch.device("cuda"), dtype, is_auto, 1, max(1, thread_count - 1))
        dtype = torch.bfloat16 if is_auto and _is_bf16_faster_on_cpu(model) else torch.float32
        return cls(torch.device("cpu"), dtype, is_auto, thread_count, 1)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def device_name(self) -> str:
        if self.is_cuda:
            return torch.cuda.get_device_name(self.device)
        return f"CPU ({torch.backends.cpu.get_cpu_capability()})"

    @contextmanager
    def apply_settings(self) -> Iterator[None]:
        """Set the process's thread counts and CUDA flags, and restore the caller's afterwards."""
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(self.torch_thread_count)
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(0)  # batches are already built in parallel
            if self.is_cuda:
                flags: list[tuple[Any, str, bool]] = [
                    (torch.backends.cudnn, "benchmark", True),
                    # cuDNN's default rounds a convolution's inputs to TF32's 10 bits of mantissa.
                    (torch.backends.cudnn, "allow_tf32", self.is_auto_precision),
                    (torch.backends.cuda.matmul, "allow_tf32", False),
                ]
                for backend, name, value in flags:
                    stack.callback(setattr, backend, name, getattr(backend, name))
                    setattr(backend, name, value)
            yield

    def enable_autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def prepare_model(self, model: nn.Module) -> None:
        """Move `model` to the device in channels-last layout, with the faster CPU kernels."""
        model.to(self.device)
        model.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        if not self.is_cuda:
            rewrite_for_cpu(model, self.is_auto_precision, self.dtype)

    def convert_array(self, array: np.ndarray) -> Tensor:
        """Return a host tensor, pinned on a GPU machine so that its transfer does not block."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.is_cuda else tensor

    def move_to_device(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        return batch.map_arrays(lambda tensor: tensor.to(self.device, non_blocking=True))


def _is_bf16_faster_on_cpu(model: nn.Module) -> bool:
    """Mobile networks, which have depthwise convolutions and no linear layers, are slower in it."""
    is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    modules = list(model.modules())
    grouped_count = sum(isinstance(module, nn.Conv2d) and module.groups > 1 for module in modules)
    linear_count = sum(isinstance(module, nn.Linear) for module in modules)
    return is_native and grouped_count <= linear_count

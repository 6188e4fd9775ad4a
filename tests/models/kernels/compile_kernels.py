"""Compile the Triton kernels without a device, and print each one's name and shared memory.

python tests/models/kernels/compile_kernels.py CAPABILITY DTYPE
"""

import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from stagesweep.models.kernels.routed_attention import compute_routed_attention
from stagesweep.models.kernels.window_attention import compute_window_attention

run_kernel = JITFunction.run


def compile_kernel(function, *arguments, **options):
    kernel = run_kernel(function, *arguments, **options | {"warmup": True})
    print(kernel.name, kernel.metadata.shared)


def main(capability, dtype):
    driver = mock.Mock()
    driver.get_current_device.return_value = 0
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(driver)
    with mock.patch.object(JITFunction, "run", compile_kernel):
        for side, head_size in [(7, 32), (8, 64)]:
            qkv = torch.empty(1, side, side, 3 * head_size, dtype=dtype, requires_grad=True)
            table = torch.empty((2 * side - 1) ** 2, 1)
            compute_window_attention(qkv, table, [side, side], [0, 0], False).sum().backward()
        for side, channel_count, top_k in [(8, 96, 1), (4, 192, 4), (2, 384, 16)]:
            x = torch.empty(1, 7 * side, 7 * side, channel_count, dtype=dtype, requires_grad=True)
            routes = torch.arange(top_k).expand(1, 49, top_k)
            compute_routed_attention(x, x, x, routes, (side, side), 32).sum().backward()


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(torch, sys.argv[2]))

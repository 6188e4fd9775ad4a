"""A script that reports how pieces of code change the global state of its process.

Standard input is JSON: `libraries`, the dotted names to import first, as their own side effects
are not measured, and `steps`, source code by name. The last line of output is JSON: for each step,
the entries that it added or removed in each part of the state.
"""

import json
import logging
import os
import pkgutil
import sys
import warnings
import zlib
from unittest import mock

import cv2
import torch

mallopt_lookups = []


def record_mallopt_lookup(event, arguments):
    """An audit hook. ctypes must look up a function before it can call it."""
    if event == "ctypes.dlsym" and arguments[1] == "mallopt":
        mallopt_lookups.append(arguments[0])


def read_torch_flags():
    return {
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "cudnn.deterministic": torch.backends.cudnn.deterministic,
        "cudnn.enabled": torch.backends.cudnn.enabled,
        "cudnn.conv.fp32_precision": torch.backends.cudnn.conv.fp32_precision,
        "cuda.matmul.fp32_precision": torch.backends.cuda.matmul.fp32_precision,
        "mkldnn.enabled": torch.backends.mkldnn.enabled,
        "mkldnn.matmul.fp32_precision": torch.backends.mkldnn.matmul.fp32_precision,
        "deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        "default_dtype": torch.get_default_dtype(),
        "grad_enabled": torch.is_grad_enabled(),
        "inference_mode": torch.is_inference_mode_enabled(),
        "flush_denormal": (torch.tensor(1e-40) * 1).item() == 0,
    }


def read_logger_settings():
    """Return the settings of each logger that has any. Creating a logger is not a change."""
    settings = {"disabled_level": logging.root.manager.disable}
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            values = (logger.level, logger.disabled, logger.propagate, len(logger.handlers))
            if values != (logging.NOTSET, False, True, 0):
                settings[logger.name] = values
    return settings


def read_state():
    """Return each part of the state as a set of strings."""
    state = {
        "torch_threads": {
            "intra_op": torch.get_num_threads(),
            "inter_op": torch.get_num_interop_threads(),
        },
        "opencv_threads": {"count": cv2.getNumThreads()},
        "torch_rng": {"checksum": zlib.crc32(torch.get_rng_state().numpy())},
        "torch_flags": read_torch_flags(),
        "warning_filters": dict(enumerate(reversed(warnings.filters))),
        "loggers": read_logger_settings(),
        "environment": os.environ,
        "mallopt_lookups": {"count": len(mallopt_lookups)},
    }
    return {
        part: {f"{key}={value}" for key, value in entries.items()}
        for part, entries in state.items()
    }


def measure_changes(source):
    before = read_state()
    exec(source, {})
    after = read_state()
    return {
        part: sorted(before[part] ^ after[part]) for part in before if before[part] != after[part]
    }


def main():
    request = json.load(sys.stdin)
    # Without this variable, importing albumentations queries the package index.
    with mock.patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):
        import albumentations  # noqa: F401
    for name in request["libraries"]:
        pkgutil.resolve_name(name)
    sys.addaudithook(record_mallopt_lookup)
    print(json.dumps({name: measure_changes(source) for name, source in request["steps"].items()}))


if __name__ == "__main__":
    main()

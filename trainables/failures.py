"""Classification of a job's exception into a `FailureKind`."""

import errno
import traceback

from ..data.common.atomic_io import DISK_FULL_ERRNOS
from .jobs import Job, JobFailed
from .store import CorruptFileError
from .store.records import FailureKind

_CUDA_ERROR_MEMORY_ALLOCATION = 2


class MissingWeightsError(RuntimeError):
    """The stage that a job starts from has no weights that match its result."""


def describe_failure(error: Exception, job: Job) -> JobFailed:
    """Return the result of a job that raised `error`."""
    kind = classify_error(error)
    cause = f"{type(error).__name__}: {error}"
    if kind == FailureKind.OUT_OF_MEMORY:
        size = job.stage.train.micro_batch_size
        cause = (
            f"It ran out of memory with {size} images at once. Set train.micro_batch to "
            f"{max(size // 2, 1)} or less, which keeps the batch size. ({cause[:120]})"
        )
    return JobFailed(kind=kind, cause=cause, traceback="".join(traceback.format_exception(error)))


def classify_error(error: Exception) -> FailureKind:
    """Return the kind of failure, from the exception's type and error code."""
    import torch

    match error:
        case CorruptFileError() | MissingWeightsError():
            return FailureKind.MISSING_WEIGHTS
        case FloatingPointError():
            return FailureKind.DIVERGED
        case MemoryError() | torch.OutOfMemoryError() | OSError(errno=errno.ENOMEM):
            return FailureKind.OUT_OF_MEMORY
        case OSError():
            is_full = error.errno in DISK_FULL_ERRNOS
            return FailureKind.DISK_FULL if is_full else FailureKind.IO_ERROR
        case torch.AcceleratorError():
            if getattr(error, "error_code", None) == _CUDA_ERROR_MEMORY_ALLOCATION:
                return FailureKind.OUT_OF_MEMORY
        # torch's CPU allocator has no exception type, so its source location identifies it.
        case RuntimeError() if str(error).startswith("[enforce fail at alloc_cpu.cpp"):
            return FailureKind.OUT_OF_MEMORY
    return FailureKind.ERROR

"""The result of `plan --probe`, apart from the measurement, which imports torch."""

from dataclasses import dataclass

from ..trainables.stage import Stage


@dataclass(frozen=True)
class StageTiming:
    """The measured cost of one stage, which stands for all stages with the same workload."""

    stage: Stage
    epoch_seconds: float
    peak_bytes: int
    """Reserved GPU memory or, without a GPU, the peak resident size of this process so far."""
    step: str
    """How the training step ran: `eager`, or the variant of its CUDA graph."""
    setup_seconds: float
    """What a worker spends once on this workload, to upload, compile, capture and check it."""


@dataclass(frozen=True)
class ProbeResult:
    """Timings on this machine's `device`, and the remaining training time that they imply."""

    device: str
    timings: list[StageTiming]
    total_seconds: float
    """The sum over all pending stages, without pruning or early stopping."""
    critical_path_seconds: float
    """The longest chain of pending stages, which more devices do not shorten."""

    def estimate_hours(self, device_count: int) -> float:
        """Return the wall-clock time of the pending stages on `device_count` such devices."""
        seconds = max(self.total_seconds / device_count, self.critical_path_seconds)
        setup_seconds = sum(timing.setup_seconds for timing in self.timings) if seconds else 0
        return (seconds + setup_seconds) / 3600

"""Which failed jobs run again."""

from collections import defaultdict

from ...trainables.jobs import JobId
from ...trainables.store.records import FailureKind

MAX_ATTEMPTS = 3
RETRY_MESSAGES = {
    FailureKind.WORKER_DIED: "lost its worker",
    FailureKind.MISSING_WEIGHTS: "found corrupt or missing weights, which are trained again",
    FailureKind.IO_ERROR: "could not read or write a file",
}
"""The kinds of failure that are retried, and how each is reported."""

# A lost node takes its idle workers too, and a job may be assigned to each of them in turn.
_LOST_NODE_FAILURE_WEIGHT = 1 / 32


class RetryPolicy:
    """Counts each job's failures since it last finished a new epoch."""

    def __init__(self) -> None:
        self._failure_counts: dict[JobId, float] = defaultdict(float)
        self._max_epochs: dict[JobId, int] = defaultdict(int)

    def record_epoch(self, job_id: JobId, epoch: int) -> None:
        """Reset the count on progress, as a long stage may outlive many workers."""
        if epoch > self._max_epochs[job_id]:
            self._max_epochs[job_id] = epoch
            self._failure_counts[job_id] = 0

    def record_failure(self, job_id: JobId, kind: FailureKind, has_lost_node: bool = False) -> bool:
        """Count the failure, and return whether the job should run again."""
        if kind not in RETRY_MESSAGES:
            return False
        self._failure_counts[job_id] += _LOST_NODE_FAILURE_WEIGHT if has_lost_node else 1
        return self._failure_counts[job_id] < MAX_ATTEMPTS

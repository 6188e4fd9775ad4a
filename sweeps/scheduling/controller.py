"""The interface between the scheduler and the controllers, which return actions for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ...trainables.jobs import EpochResult, Job
from ...trainables.store.records import FailureKind


@dataclass(frozen=True, eq=False)
class JobGroup:
    """The handle of jobs that are submitted together, such as a seed's or a search trial's."""

    priority: float
    """Lower values run first. Negative ones also precede the critical path."""


@dataclass(frozen=True)
class JobFailure:
    job: Job
    cause: str
    kind: FailureKind


@dataclass(frozen=True)
class SubmitJobs:
    """Run those of `jobs` that the store lacks, after any ancestors whose weights are missing."""

    group: JobGroup
    jobs: Sequence[Job]


@dataclass(frozen=True)
class CancelJobs:
    """Withdraw the group. A running job that no other group requires stops after its epoch."""

    group: JobGroup


type Action = SubmitJobs | CancelJobs


class Controller(Protocol):
    """Decides which jobs a sweep needs. It receives the events of its own groups only."""

    def poll_actions(self, has_idle_worker: bool) -> list[Action]:
        """Return the next actions. It is polled after each event, until it returns none."""
        ...

    def handle_epoch(self, group: JobGroup, job: Job, result: EpochResult) -> list[Action]:
        """Process an epoch of one of the group's jobs or of their ancestors."""
        ...

    def handle_group_end(self, group: JobGroup, failure: JobFailure | None) -> list[Action]:
        """Process a group that has no pending job left, and was not cancelled.

        A group whose jobs are all in the store ends as soon as it is submitted.
        """
        ...

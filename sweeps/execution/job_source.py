"""The interface through which the executor gets jobs and returns their results."""

from typing import Protocol

from ...trainables.jobs import Job, JobResult


class JobSource(Protocol):
    """Called on the thread that called `execute_jobs`. An exception ends the sweep."""

    def set_worker_count(self, count: int, description: str) -> None:
        """Called before the first `pop_job`, and whenever `count` changes. It is at least 1."""
        ...

    def pop_job(self) -> Job | None:
        """Return a job for an idle worker. `None` while no job is running ends the sweep."""
        ...

    def handle_result(self, job: Job, result: JobResult) -> bool:
        """Return whether to run another step of `job`. If not, its worker is released."""
        ...

    def handle_worker_death(self, job: Job, has_lost_node: bool) -> None:
        """Called if the worker of `job` died. `has_lost_node`: a node was lost just before."""
        ...

"""One Tuner runs the whole sweep, with one trial for each job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from ray import tune
from ray.tune.search import Searcher

from ...trainables.jobs import parse_job, parse_job_result
from ...trainables.trainable import StageTrainable
from .messages import JobRequest, ResourceRequest, StepResult, SweepInputs, WorkerDeath
from .node_monitor import NodeMonitor
from .parent_connection import ParentConnection
from .ray_compat import patch_actor_reuse
from .resources import TrialResources
from .running_jobs import RunningJobs


class JobSearcher(Searcher):
    """Gets each trial's job from the parent process, and passes its results back."""

    def __init__(
        self, parent: ParentConnection, monitor: NodeMonitor, running_jobs: RunningJobs
    ) -> None:
        super().__init__()
        self._parent = parent
        self._monitor = monitor
        self._running_jobs = running_jobs

    def suggest(self, trial_id: str) -> dict[str, str] | None:
        """Return the config of the next trial, or `None` if no job can start now."""
        with self._parent.forward_errors():
            job_json = self._parent.send_request(JobRequest(trial_id, self._monitor.list_nodes()))
            if job_json is None:
                return None
            self._running_jobs.add_job(trial_id, parse_job(job_json))
            return {"job": job_json}

    def should_stop(self, trial_id: str, result: Mapping[str, Any]) -> bool:
        """Tune's `stop` callback, which unlike `on_trial_result` also gets a trial's last step."""
        with self._parent.forward_errors():
            self._running_jobs.record_result(trial_id, parse_job_result(result["result"]))
            should_continue = self._parent.send_request(StepResult(trial_id, result["result"]))
            if not should_continue:
                self._running_jobs.pop_job(trial_id)
            return not should_continue

    def on_trial_complete(
        self, trial_id: str, result: dict | None = None, error: bool = False
    ) -> None:
        """Report the death of the trial's worker to the parent, if its job is unfinished."""
        with self._parent.forward_errors():
            # A job's errors are results, so a trial ends without one only if its worker died.
            if trial_id in self._running_jobs:
                self._running_jobs.pop_job(trial_id)
                has_lost_node = self._monitor.has_recently_lost_node()
                self._parent.send_request(WorkerDeath(trial_id, has_lost_node))

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for `Tuner.restore`, which is not used."""
        return {}


def run_tuner(
    parent: ParentConnection,
    inputs: SweepInputs,
    running_jobs: RunningJobs,
    scratch_directory: Path,
) -> NoReturn:
    """Check the nodes, then run the parent's jobs until the parent kills this process.

    The searcher never returns `FINISHED`, as Tune would then spend seconds stopping its actors.
    """
    patch_actor_reuse()
    monitor = NodeMonitor(inputs.store, inputs.lease, inputs.caches)
    resources: TrialResources = parent.send_request(ResourceRequest(monitor.list_nodes()))
    searcher = JobSearcher(parent, monitor, running_jobs)
    trainable = tune.with_parameters(
        StageTrainable,
        store=inputs.store,
        lease=inputs.lease,
        splits=inputs.splits,
        thread_count=resources.thread_count,
    )
    tuner = tune.Tuner(
        tune.with_resources(trainable, {"cpu": resources.cpus, "gpu": resources.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="sweep",
            storage_path=str(scratch_directory),
            stop=searcher.should_stop,
            verbose=0,
            # Workers save to the store on their own schedule.
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    tuner.fit()
    raise ChildProcessError("an early return from Tuner.fit")

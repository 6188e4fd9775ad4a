"""`run` with one worker in this process, for sweeps whose jobs depend on earlier results."""

from unittest import mock

from stagesweep import sweeps
from stagesweep.trainables.job_runner import JobRunner


def run_in_process(spec, out, changes=()):
    """Return the `Outcome` of `run`, without Ray and without the report, which takes seconds."""
    with (
        mock.patch("stagesweep.analysis.report.write_report"),
        mock.patch("stagesweep.sweeps.api.run.execute_jobs", _execute_jobs),
        mock.patch("stagesweep.trainables.job_runner._initialize_process"),
        mock.patch("stagesweep.trainables.job_runner.gc"),  # slow without a frozen heap
    ):
        return sweeps.run(spec, out, changes, quiet=True)


def _execute_jobs(source, *, store, splits, caches, **_):
    # Like a worker, the runner has only the splits and caches that existed at the start.
    splits = {split_id: split for split_id, split in splits.items() if split.cache in caches}
    runner = JobRunner(store, splits, thread_count=1)
    source.set_worker_count(1, "this process")
    while job := source.pop_job():
        runner.start_job(job)
        while source.handle_result(job, runner.run_step()):
            pass
        runner.close()

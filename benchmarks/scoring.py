"""The share of a sweep's work that is scoring, with all measures. Needs no Ray.

    python benchmarks/scoring.py SPEC [KEY=VALUE ...] [--cpus N]

It runs the jobs of the spec's first seed, in a worker's own code. Every seed repeats them.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from stagesweep.sweeps.api.run import prepare_sweep
from stagesweep.sweeps.preflight import load_sweep
from stagesweep.trainables.job_runner import JobRunner
from stagesweep.trainables.jobs import EvaluateJob, JobFailed, is_final
from stagesweep.trainables.store import open_store


def time_first_seed(spec: Path, changes: list[str], out: Path, cpu_count: int) -> Counter[str]:
    """Return the seconds spent in training jobs and in scoring jobs."""
    store = open_store(out)
    plan, searches = load_sweep(spec, store, changes, trust_code=False)
    seconds = Counter()
    with prepare_sweep(plan, searches, store, quiet=True):
        jobs = {job.id: job for arm in plan.arms for job in plan.list_jobs(arm, plan.seeds[0])}
        runner = JobRunner(store, plan.splits, cpu_count)
        for job in jobs.values():
            start_time = time.perf_counter()
            runner.start_job(job)
            while not is_final(result := runner.run_step()):
                pass
            if isinstance(result, JobFailed):
                raise SystemExit(f"{job.title}: {result}")
            duration = time.perf_counter() - start_time
            kind = "scoring" if isinstance(job, EvaluateJob) else "training"
            print(f"{job.title}: {kind} {duration:.1f} s")
            seconds[kind] += duration
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--cpus", type=int, default=1)
    options = parser.parse_args()
    # Imported before the timing, as a worker does so once for a whole sweep.
    import stagesweep.trainables.training.trainer  # noqa: F401

    with tempfile.TemporaryDirectory() as directory:
        seconds = time_first_seed(options.spec, options.changes, Path(directory), options.cpus)
    share = seconds["scoring"] / seconds.total()
    print(f"Scoring: {seconds['scoring']:.1f} of {seconds.total():.1f} s, or {share:.1%}")


if __name__ == "__main__":
    main()

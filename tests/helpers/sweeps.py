"""Run a sweep, or some of its jobs, in this process and without Ray."""

import json
from unittest import mock

import pytest

from stagesweep import sweeps
from stagesweep.trainables.evaluation.scoring import score_stage
from stagesweep.trainables.jobs import EvaluateJob
from stagesweep.trainables.model_builder import store_pretrained_weights
from stagesweep.trainables.store import open_store
from stagesweep.trainables.training.trainer import Trainer


class SimulatedInterrupt(BaseException):
    """Like `KeyboardInterrupt`, it passes through `except Exception`, but does not stop pytest."""


def run_jobs(plan, jobs):
    """Run `jobs` in order, skipping the stages that have a result. Errors are raised."""
    for job in jobs:
        if isinstance(job, EvaluateJob):
            splits = [plan.splits[split_id] for split_id in job.split_ids]
            score_stage(job.stage, splits, plan.store)
        elif not plan.store.get_stage_files(job.stage.directory_name).result_path.exists():
            _train_stage(plan, job)


def _train_stage(plan, job):
    store_pretrained_weights(job.stage, plan.store)
    trainer = Trainer(job, plan.splits, plan.store)
    while not trainer.is_done:
        trainer.run_epoch()
    trainer.close()


def finish_sweep(spec, out, changes=()):
    """Return the `Outcome` of `run`, having run every job first so that it does not start Ray.

    The spec must not have a search.
    """
    store = open_store(out)
    plan = sweeps.SweepPlan(sweeps.load_spec(spec, changes), store)
    store.root.mkdir(parents=True, exist_ok=True)
    if not store.marker_path.exists():
        store.marker_path.write_text('{"format": 1}')
    for arm in plan.arms:
        for seed in plan.seeds:
            run_jobs(plan, plan.list_jobs(arm, seed))
    return sweeps.run(spec, out, changes, quiet=True)


def run_until_training(spec, out, changes=(), quiet=True):
    """Call `run`, and interrupt it where it would start Ray."""
    target = "stagesweep.sweeps.api.run.execute_jobs"
    with mock.patch(target, side_effect=SimulatedInterrupt), pytest.raises(SimulatedInterrupt):
        sweeps.run(spec, out, changes, quiet=quiet)


def read_done_stages(out):
    """Return each done stage's result by its directory name.

    A result includes timings, so it differs if the stage was trained again.
    """
    paths = out.glob("stages/*/result.json")
    return {path.parent.name: json.loads(path.read_text()) for path in paths}

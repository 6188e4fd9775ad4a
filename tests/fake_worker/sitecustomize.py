"""On PYTHONPATH, this makes Ray's workers sleep instead of training, without importing torch.

FAKE_WORKER_SECONDS is "MIN MAX", the range of a segmentation stage's duration.
"""

import os
import random
import sys
import time
from pathlib import Path


def advance_fake_job(runner):
    """Replaces `JobRunner.advance_job`."""
    from stagesweep.trainables.jobs import EvaluateJob

    rng = random.Random(runner.job.stage.key)
    if isinstance(runner.job, EvaluateJob):
        return run_fake_scoring(runner.job, runner.store, rng)
    return run_fake_training(runner.job, runner.store, rng)


def run_fake_scoring(job, store, rng):
    import numpy as np
    from helpers.fake_results import write_fake_score

    from stagesweep.trainables.evaluation.predictions import Predictions
    from stagesweep.trainables.jobs import JobCompleted
    from stagesweep.trainables.metrics import SampleOutputs

    for split_id in job.split_ids:
        arrays = {name: np.array([rng.random()]) for name in ("iou", "dice", "empty")}
        predictions = Predictions(["a"], ["a"], {"segmentation": SampleOutputs(arrays)})
        write_fake_score(job.stage, store, split_id, predictions)
    return JobCompleted()


def run_fake_training(job, store, rng):
    import ray
    from helpers.fake_results import write_fake_stage

    from stagesweep.trainables.jobs import EpochResult

    start_time = time.time()
    min_seconds, max_seconds = map(float, os.environ["FAKE_WORKER_SECONDS"].split())
    seconds = rng.uniform(min_seconds, max_seconds)
    time.sleep(seconds)
    write_fake_stage(
        job.stage,
        store,
        seconds=seconds,
        node=ray.util.get_node_ip_address(),
        gpus=os.getenv("CUDA_VISIBLE_DEVICES", ""),
        started=start_time,
    )
    return EpochResult(epoch=1, seconds=seconds, validation={}, selection=0, is_last=True)


if "default_worker" in " ".join(sys.orig_argv):
    sys.path.append(str(Path(__file__).parents[1]))
    from stagesweep.trainables.job_runner import JobRunner

    JobRunner.advance_job = advance_fake_job

"""The baseline Ray Tune script, as a competent user would write it: a trial is a whole pipeline.

OptunaSearch and ASHA tune each order, and the winners are trained on the seeds. The tuned variant
also reuses actors, and skips the stages after the objective's during the search. On a GPU, several
trials share the device, and their DataLoader workers share all cores. `versus.py` writes
`job.json`, and starts this script under `tests/tools/isolated`.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import ray
import torch
from peer_loop import (
    PeerConfig,
    create_loader,
    create_model,
    evaluate_model,
    get_training_thread,
    train_stage,
)
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

os.environ["TUNE_DISABLE_STRICT_METRIC_CHECKING"] = "1"  # only one stage reports ASHA's time_attr
HYPERPARAMETER_NAMES = {"loss_weights.binary": "binary_weight"}
OBJECTIVE_TASK = "multiclass"
OBJECTIVE = {"metric": "objective", "mode": "max"}


def run_trial(config: dict, peer_config: PeerConfig, job: dict) -> None:
    """The Tune trainable."""
    if peer_config.compile_mode in (None, "default"):
        train_pipeline(config, peer_config, job)
    else:
        get_training_thread().submit(train_pipeline, config, peer_config, job).result()


def train_pipeline(config: dict, peer_config: PeerConfig, job: dict) -> None:
    """`config` has a search trial's values, or a final run's under `run`."""
    torch.set_num_threads(1)
    is_search = "run" not in config
    values = config.get("run", config)
    order = job["arms"][values["arm"]]
    if is_search and peer_config.is_tuned:
        order = order[: order.index(OBJECTIVE_TASK) + 1]
    model = create_model(peer_config, values["seed"])
    scores = {"objective": 0.0}  # OptunaSearch requires it in every report, also before its stage
    for task in order:
        hyperparameters = dict(job["train"])
        for name in job["space"]:
            scope, _, setting = name.partition(".")
            if scope in ("train", task):
                hyperparameters[HYPERPARAMETER_NAMES.get(setting, setting)] = values[name]
        train_stage(peer_config, model, task, hyperparameters, partial(report_epoch, scores, task))
        if not is_search:
            # A compiled model reuses the graph of its validation.
            batch_size = hyperparameters["batch_size"] if peer_config.compile_mode else 64
            test_loader = create_loader(peer_config, "test", task, batch_size)
            scores[task] = evaluate_model(peer_config, model, task, test_loader)
    tune.report(scores)


def report_epoch(scores: dict, task: str, epoch: int, best_score: float, state: dict) -> None:
    """Update the objective in `scores`, and report them to Tune with a checkpoint of `state`."""
    progress = {}
    if task == OBJECTIVE_TASK:
        scores["objective"] = best_score
        progress["objective_epoch"] = epoch
    with tempfile.TemporaryDirectory() as directory:
        torch.save(state, Path(directory, "state.pt"))
        tune.report(scores | progress, checkpoint=tune.Checkpoint.from_directory(directory))


def run_tuner(
    peer_config: PeerConfig, job: dict, directory: Path, param_space: dict, **tune_options: object
) -> tune.ResultGrid:
    trainable = tune.with_parameters(run_trial, peer_config=peer_config, job=job)
    results = tune.Tuner(
        tune.with_resources(trainable, job["trial_resources"]),
        param_space=param_space,
        tune_config=tune.TuneConfig(reuse_actors=peer_config.is_tuned, **tune_options),
        run_config=tune.RunConfig(
            storage_path=str(directory), verbose=0, checkpoint_config=tune.CheckpointConfig(1)
        ),
    ).fit()
    assert not results.num_errors
    return results


def search_arm(peer_config: PeerConfig, job: dict, directory: Path, arm: str) -> tune.ResultGrid:
    param_space = {"arm": arm, "seed": 1000}
    for name, domain in job["space"].items():
        if isinstance(domain, list):
            param_space[name] = tune.choice(domain)
        else:
            param_space[name] = tune.loguniform(domain["low"], domain["high"])
    return run_tuner(
        peer_config,
        job,
        directory,
        param_space,
        num_samples=job["trials"],
        max_concurrent_trials=job["parallel_trials"],
        search_alg=OptunaSearch(**OBJECTIVE, seed=0),
        scheduler=ASHAScheduler("objective_epoch", **OBJECTIVE),
    )


def main(directory: Path) -> None:
    job = json.loads((directory / "job.json").read_text())
    peer_config = PeerConfig(**job.pop("peer_config"))
    ray.init(
        address="local",
        num_cpus=job["cpus"],
        num_gpus=job["gpus"],
        include_dashboard=False,
        log_to_driver=False,
    )
    if peer_config.is_tuned:  # by default, a search algorithm limits reuse to one actor
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(job["parallel_trials"])
    winners = {arm: {} for arm in job["arms"]}
    best_values = {}
    search_epoch_count = 0
    if job["space"]:
        for arm in job["arms"]:
            trials = search_arm(peer_config, job, directory, arm)
            best_trial = trials.get_best_result(**OBJECTIVE)
            winners[arm] = best_trial.config
            best_values[arm] = best_trial.metrics["objective"]
            for trial in trials:
                epoch_rows = trial.metrics_dataframe.dropna(subset="checkpoint_dir_name")
                search_epoch_count += len(epoch_rows)
    runs = [
        values | {"arm": arm, "seed": seed}
        for seed in range(job["seeds"])
        for arm, values in winners.items()
    ]
    results = run_tuner(peer_config, job, directory, {"run": tune.grid_search(runs)})
    summary = {
        "best_values": best_values,
        "test_scores": {
            task: [run.metrics[task] for run in results] for task in ("segmentation", "multiclass")
        },
        "search_epoch_count": search_epoch_count,
    }
    (directory / "result.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The prefix-aware sampler against Optuna's TPE on whole pipelines, on synthetic objectives.

Both get the same pruner and start from the same first trial. Each repeat draws a new objective
of its kind. The peer runs a fixed number of trials; the table gives the stage-epochs after which
stagesweep's mean result is as good as the peer's final one.

    python benchmarks/search_efficiency.py [--repeats 20] [--trials 60]
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from stagesweep.data.common.hashing import derive_seed
from stagesweep.sweeps.search.pruner import StagePruner
from stagesweep.sweeps.search.sampler import PrefixAwareSampler

STAGE_COUNT = 3
PARAMS_PER_STAGE = 2
STAGE_EPOCHS = 10
SHAPE = (STAGE_COUNT, PARAMS_PER_STAGE)
STAGE_INDICES = {f"stage{stage}.x{index}": stage for stage, index in np.ndindex(SHAPE)}
DISTRIBUTIONS = {name: FloatDistribution(0, 1) for name in STAGE_INDICES}
PRUNER = StagePruner([STAGE_EPOCHS] * STAGE_COUNT)
OBJECTIVE_KINDS = {
    "additive": "each stage adds its own error",
    "coupled": "each stage's optimum depends on the previous stage's parameters",
    "bottleneck": "the stages' qualities multiply",
    "misleading": "an early stage's own score has another optimum than the objective",
    "rugged": "coupled, with local optima",
    "early": "the first stage's parameters have ten times the weight of the last's",
    "noisy": "coupled, with five times the noise",
}


class SyntheticPipeline:
    """A random objective of one of `OBJECTIVE_KINDS`, over a point of shape `SHAPE`."""

    def __init__(self, kind: str, seed: int) -> None:
        rng = np.random.default_rng(derive_seed(kind, seed))
        self.kind = kind
        self.seed = seed
        self.optima, self.false_optima = rng.uniform(0.1, 0.9, (2, *SHAPE))
        self.coupling = rng.normal(0, 0.4, (*SHAPE, PARAMS_PER_STAGE))
        self.weights = rng.uniform(0.5, 1.5, SHAPE)
        if kind == "early":
            self.weights *= np.array([[2], [0.6], [0.2]])

    def compute_score(self, point: np.ndarray, stage: int = STAGE_COUNT - 1) -> float:
        """Return the stage's converged score, without noise. The maximum is 1."""
        optima = self.optima
        if self.kind == "misleading" and stage < STAGE_COUNT - 1:
            optima = (self.optima + self.false_optima) / 2
        offsets = point - optima
        if self.kind in ("coupled", "rugged", "noisy"):
            offsets[1:] -= np.einsum("sij,sj->si", self.coupling[1:], offsets[:-1])
        errors = self.weights * offsets**2
        if self.kind == "rugged":
            errors += 0.03 * (1 - np.cos(6 * np.pi * offsets))
        stage_errors = errors.sum(1)[: stage + 1]
        if self.kind == "bottleneck":
            return float(np.prod(1 / (1 + 3 * stage_errors)))
        return float(1 - stage_errors.sum())

    def compute_learning_curve(self, point: np.ndarray, stage: int) -> np.ndarray:
        """Return the best score so far at each epoch. The noise depends only on the prefix."""
        rng = np.random.default_rng(derive_seed(self.seed, point[: stage + 1].tolist()))
        noise_std = 0.025 if self.kind == "noisy" else 0.005
        convergence_gap = 0.3 * rng.uniform(0.8, 1.2) * np.exp(-np.arange(STAGE_EPOCHS) / 2)
        noise = rng.normal(0, noise_std, STAGE_EPOCHS)
        return np.maximum.accumulate(self.compute_score(point, stage) - convergence_gap + noise)


def build_point(params: dict[str, float]) -> np.ndarray:
    return np.reshape([params[name] for name in DISTRIBUTIONS], SHAPE)


def run_trial(study: optuna.Study, pipeline: SyntheticPipeline, trained_prefixes: set) -> int:
    """Return the epoch count of one new trial, which skips and extends `trained_prefixes`."""
    trial = study.ask(DISTRIBUTIONS)
    point = build_point(trial.params)
    epoch_count = 0
    for stage in range(STAGE_COUNT):
        curve = pipeline.compute_learning_curve(point, stage)
        prefix = point[: stage + 1].tobytes()
        if prefix in trained_prefixes:
            continue
        for epoch, value in enumerate(curve, 1):
            epoch_count += 1
            trial.report(value, PRUNER.get_step(stage, epoch))
            is_last_step = (stage, epoch) == (STAGE_COUNT - 1, STAGE_EPOCHS)
            if not is_last_step and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                return epoch_count
        trained_prefixes.add(prefix)
    study.tell(trial, curve[-1])
    return epoch_count


def run_search(
    kind: str, seed: int, is_prefix_aware: bool, max_trials: int, max_epochs: float
) -> np.ndarray:
    """Return a row for each trial: the stage-epochs so far, and the best trial's regret."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pipeline = SyntheticPipeline(kind, seed)
    if is_prefix_aware:
        stage_epochs = [STAGE_EPOCHS] * STAGE_COUNT
        sampler = PrefixAwareSampler(DISTRIBUTIONS, STAGE_INDICES, stage_epochs, seed=seed)
    else:
        sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=PRUNER)
    study.enqueue_trial(dict.fromkeys(DISTRIBUTIONS, 0.5))
    trained_prefixes = set()
    epoch_count = 0
    rows = []
    while len(rows) < max_trials and epoch_count < max_epochs:
        if not is_prefix_aware:
            trained_prefixes.clear()
        epoch_count += run_trial(study, pipeline, trained_prefixes)
        rows.append((epoch_count, 1 - pipeline.compute_score(build_point(study.best_params))))
    return np.array(rows)


def run_search_pair(kind: str, seed: int, trial_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the peer, and of stagesweep with 60% of the peer's epochs."""
    peer_rows = run_search(kind, seed, False, trial_count, np.inf)
    return peer_rows, run_search(kind, seed, True, 10 * trial_count, 0.6 * peer_rows[-1, 0])


def format_table_row(kind: str, peer_runs: Sequence[np.ndarray], runs: Sequence[np.ndarray]) -> str:
    peer_epochs, peer_regret = np.mean([rows[-1] for rows in peer_runs], 0)
    budgets = np.arange(STAGE_COUNT * STAGE_EPOCHS, int(peer_epochs))
    trial_counts = np.array([np.searchsorted(rows[:, 0], budgets, "right") for rows in runs])
    regrets = [rows[counts - 1, 1] for rows, counts in zip(runs, trial_counts, strict=True)]
    matching_indices = np.flatnonzero(np.mean(regrets, 0) <= peer_regret)
    cells = "not matched | – | –"
    if len(matching_indices):
        index = matching_indices[0]
        mean_trial_count = trial_counts[:, index].mean()
        cells = f"{budgets[index]} | {budgets[index] / peer_epochs:.2f} | {mean_trial_count:.0f}"
    return f"| {kind} | {peer_regret:.4f} | {peer_epochs:.0f} | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    with ProcessPoolExecutor() as pool:
        futures = {
            (kind, seed): pool.submit(run_search_pair, kind, seed, options.trials)
            for kind, seed in product(OBJECTIVE_KINDS, seeds)
        }
        print("| Objective | Peer's regret | Peer's epochs | Ours to match | Share | Our trials |")
        print("|---|---:|---:|---:|---:|---:|")
        for kind in OBJECTIVE_KINDS:
            peer_runs, runs = zip(*(futures[kind, seed].result() for seed in seeds), strict=True)
            print(format_table_row(kind, peer_runs, runs), flush=True)


if __name__ == "__main__":
    main()

"""The population verdict's false positives, power and coverage, in seeded simulated studies.

.venv/bin/python benchmarks/population.py [null] [power] [calibrate]
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.simulated_learners import NETWORK, PIXEL_CLASSIFIER
from helpers.simulated_studies import Scenario, is_different

from stagesweep.analysis.statistics import population

CLASS_METRICS = ("accuracy", "macro_f1", "macro_auc")
SCENARIOS = {
    "one split, network": Scenario(NETWORK, CLASS_METRICS, 100, 7, seed_count=6),
    "one split, pixel classifier": Scenario(PIXEL_CLASSIFIER, ["dice"], 100, 7, seed_count=6),
    "10 folds, network": Scenario(NETWORK, CLASS_METRICS, 300, 21, has_folds=True),
    "10 folds, pixel classifier": Scenario(PIXEL_CLASSIFIER, ["dice"], 300, 21, has_folds=True),
}
TRAINING_SET_COUNT = 10
TRUTH_MODEL_COUNT = 100
SIGNAL_LOSS = 0.25
# Each command has its own random stream, so the limits are not calibrated on the null studies.
NULL_SEED, POWER_SEED, CALIBRATION_SEED = range(3)


def format_rate(flags: Iterable[bool]) -> str:
    flags = list(flags)
    return f"{fmean(flags):.2%}" if flags else "-"


def run_studies(
    name: str, scenario: Scenario, study_count: int, seed: int, has_coverage: bool = False
) -> None:
    """Print, for each metric, how often each test finds a difference."""
    rng = np.random.default_rng([seed, *name.encode()])
    comparisons = defaultdict(list)
    is_covered = defaultdict(list)
    true_scores = {}
    for _ in range(TRAINING_SET_COUNT):
        training_set = scenario.draw_training_set(rng)
        if has_coverage and not (scenario.has_folds and true_scores):
            true_scores = scenario.measure_true_scores(rng, training_set, TRUTH_MODEL_COUNT)
        for _ in range(study_count // TRAINING_SET_COUNT):
            for metric, (comparison, interval) in scenario.run_study(rng, training_set).items():
                comparisons[metric].append(comparison)
                if has_coverage and interval.low is not None and interval.high is not None:
                    is_covered[metric].append(interval.low <= true_scores[metric] <= interval.high)
    for metric, rows in comparisons.items():
        verdicts = [row.population_verdict for row in rows]
        print(
            f"{name}, {metric}, {len(rows)} studies: "
            f"mean difference {fmean(row.population_effect for row in rows):+.4f}, "
            f"population {format_rate(map(is_different, filter(None, verdicts)))}, "
            f"no verdict {format_rate(verdict is None for verdict in verdicts)}, "
            f"Wilcoxon {format_rate(is_different(row.verdict) for row in rows)}, "
            f"coverage of an arm's interval {format_rate(is_covered[metric])}",
            flush=True,
        )


def measure_false_positives() -> None:
    for name, scenario in SCENARIOS.items():
        run_studies(name, scenario, 2000, NULL_SEED, has_coverage=True)


def measure_power() -> None:
    for name, scenario in SCENARIOS.items():
        run_studies(name, replace(scenario, signal_loss=SIGNAL_LOSS), 200, POWER_SEED)


def calibrate_group_limits() -> None:
    """Measure the false positives with few groups, without the limits that refuse a verdict."""
    limits = {"MIN_GROUP_COUNT": 2, "MIN_CLASS_GROUP_COUNT": 2, "_MAX_UNDEFINED_SHARE": 1}
    with mock.patch.multiple(population, **limits):
        # A class of one group has no degree of freedom, and so no test at any limit.
        for count in (2, 3, 4, 5, 7, 10, 15):
            metrics = ("macro_f1", "macro_auc", "recall.rare")
            scenario = Scenario(NETWORK, metrics, 60, count, seed_count=3, draw_count=200)
            run_studies(f"{count} rare groups", scenario, 500, CALIBRATION_SEED)
        for count in (5, 10):
            for learner, metric in ((NETWORK, "accuracy"), (PIXEL_CLASSIFIER, "dice")):
                scenario = Scenario(learner, [metric], count, 1, seed_count=3)
                run_studies(f"{count} groups", scenario, 1000, CALIBRATION_SEED)


if __name__ == "__main__":
    torch.set_num_threads(1)
    commands = {
        "null": measure_false_positives,
        "power": measure_power,
        "calibrate": calibrate_group_limits,
    }
    for command in sys.argv[1:] or commands:
        commands[command]()

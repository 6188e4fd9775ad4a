"""Pairs two arms' scores by seed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...data.common.formatting import format_list
from .family import Hypothesis, Scores
from .folds import FoldDesign, average_by_fold
from .wilcoxon import compute_paired_differences


def list_common_seeds(scores: Scores, hypothesis: Hypothesis) -> list[Any]:
    """Return the seeds at which both arms of `hypothesis` have a score."""
    a, b = _get_pair_scores(scores, hypothesis)
    return [seed for seed in a if seed in b]


def compute_differences(
    scores: Scores, hypothesis: Hypothesis, seeds: Sequence[Any], folds: FoldDesign | None = None
) -> np.ndarray:
    """Return a minus b at each of `seeds` or, with `folds`, its mean in each of their folds."""
    a, b = (
        average_by_fold({seed: by_seed[seed] for seed in seeds}, folds)
        for by_seed in _get_pair_scores(scores, hypothesis)
    )
    return compute_paired_differences(a, b)


def describe_unmatched_seeds(
    scores: Scores, hypotheses: Sequence[Hypothesis], folds: FoldDesign | None
) -> list[str]:
    """Return a note for each arm that lacks a seed which another arm has, or a whole metric."""
    is_keyed_by_fold = folds and all(key == fold for key, fold in folds.fold_by_seed.items())
    unit = "fold" if is_keyed_by_fold else "seed"
    notes = []
    for metric in dict.fromkeys(hypothesis.metric for hypothesis in hypotheses):
        by_arm = scores.get(metric, {})
        if not by_arm:
            notes.append(f"{metric}: no run has this score, so no pair is compared.")
        seeds = dict.fromkeys(seed for by_seed in by_arm.values() for seed in by_seed)
        for arm, by_seed in by_arm.items():
            missing_seeds = [seed for seed in seeds if seed not in by_seed]
            if missing_seeds:
                notes.append(
                    f"{metric}: {arm} has no score for {unit} {format_list(missing_seeds, 50)}; "
                    "its pairs leave that out."
                )
    return notes


def _get_pair_scores(
    scores: Scores, hypothesis: Hypothesis
) -> tuple[Mapping[Any, float], Mapping[Any, float]]:
    by_arm = scores.get(hypothesis.metric, {})
    return by_arm.get(hypothesis.a, {}), by_arm.get(hypothesis.b, {})

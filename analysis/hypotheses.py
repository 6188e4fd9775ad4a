"""The family of hypotheses that a sweep plans to test."""

from collections.abc import Iterable, Sequence

from ..data.common.formatting import format_list
from ..trainables.store.manifest import RunRecord
from .config import CompareSettings
from .statistics.family import Hypothesis

_MAX_NAMED_PAIRS = 10


def plan_hypotheses(
    runs: Sequence[RunRecord], settings: CompareSettings
) -> tuple[list[Hypothesis], list[str]]:
    """Return the hypotheses, and a note for each metric and cause that leaves pairs out.

    Only the `runs` of the first seed, and so of one fold, are read.
    Raises `InputError` for an unknown baseline.
    """
    first_runs = {run.arm: run for run in runs if run.seed == runs[0].seed}
    split = settings.compared_split
    hypotheses = []
    notes = []
    for metric in settings.metrics:
        score_ids = {arm: run.find_score(metric, split) for arm, run in first_runs.items()}
        base_splits = {arm: run.find_base_split(metric, split) for arm, run in first_runs.items()}
        unscored_arms = [arm for arm, score_id in score_ids.items() if score_id is None]
        shared_pairs = []
        unpaired_pairs = []
        for a, b in settings.list_pairs(list(first_runs)):
            if a in unscored_arms or b in unscored_arms:
                continue
            if score_ids[a] == score_ids[b]:
                shared_pairs.append((a, b))
            elif base_splits[a] != base_splits[b]:
                unpaired_pairs.append((a, b))
            else:
                hypotheses.append(Hypothesis(metric, a, b))
        if unscored_arms:
            verbs = ("has", "is") if len(unscored_arms) == 1 else ("have", "are")
            notes.append(
                f"{metric}: {format_list(unscored_arms, len(unscored_arms))} {verbs[0]} no such "
                f"score, and {verbs[1]} not compared."
            )
        for pairs, reason in (
            (shared_pairs, "share the stage that is scored"),
            (unpaired_pairs, "are scored on different data"),
        ):
            if pairs:
                notes.append(f"{metric}: {format_pairs(pairs)} {reason}, and are not compared.")
    return hypotheses, notes


def format_pairs(pairs: Iterable[tuple[str, str]]) -> str:
    """Return `a and b` for one pair, and `the pairs a and b, a and c` for several."""
    names = [f"{a} and {b}" for a, b in pairs]
    return names[0] if len(names) == 1 else f"the pairs {format_list(names, _MAX_NAMED_PAIRS)}"

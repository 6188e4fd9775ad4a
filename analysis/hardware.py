"""Finds compared arms whose weights were trained on different devices or precisions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

from ..data.common.formatting import format_list
from ..trainables.store.manifest import RunRecord
from ..trainables.store.records import StageResult
from .hypotheses import format_pairs
from .statistics.family import Hypothesis


def describe_hardware_differences(
    runs: Sequence[RunRecord],
    stage_results: Mapping[str, StageResult],
    hypotheses: Sequence[Hypothesis],
) -> list[str]:
    """Return a note for each two devices or precisions in which paired weights differ."""
    hardware = {
        (metric, run.arm, run.seed): _describe_hardware(run, metric, stage_results)
        for metric, run in product({hypothesis.metric for hypothesis in hypotheses}, runs)
    }
    seeds = dict.fromkeys(run.seed for run in runs)
    mismatches = defaultdict(list)
    for (metric, a, b), seed in product(hypotheses, seeds):
        a_hardware, b_hardware = hardware[metric, a, seed], hardware[metric, b, seed]
        if a_hardware and b_hardware and a_hardware != b_hardware:
            mismatches[a_hardware, b_hardware].append((seed, (a, b)))
    notes = []
    for (a_hardware, b_hardware), cases in mismatches.items():
        mismatched_seeds, pairs = map(dict.fromkeys, zip(*cases, strict=True))
        notes.append(
            f"At seed {format_list(mismatched_seeds, 20)}, {format_pairs(pairs)} differ in device "
            f"or precision, which is confounded with the arm: {a_hardware} against {b_hardware}."
        )
    return notes


def _describe_hardware(
    run: RunRecord, metric: str, stage_results: Mapping[str, StageResult]
) -> str | None:
    """Return the devices and precisions up to `metric`'s stage, or `None` if it is incomplete."""
    stage = run.find_weights_stage(metric)
    if stage is None or stage.directory_name not in stage_results:
        return None
    directory_names = run.directory_names[: run.stages.index(stage) + 1]
    lineage = (stage_results[name] for name in directory_names)
    return " and ".join(sorted({f"{result.device} in {result.precision}" for result in lineage}))

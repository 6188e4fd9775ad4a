"""The "Answer" section: the finding, its limits, and the clearest comparisons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ....data.common.formatting import format_list, pluralize
from ....data.targets import TargetType
from ....trainables.metrics import SampleOutputs
from ....trainables.metrics.confusion import compute_confusion_matrix
from ....trainables.store.manifest import RunRecord
from ...answer import build_sweep_answer
from ..document import Block, Summary, WarningList
from ..report_data import ReportData

_MAX_LISTED_ARMS = 4


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the answer, the warnings from the most important one, and the overview."""
    answer = build_sweep_answer(data.results)
    yield Summary(answer.sentence, answer.details)
    source_names = [source["name"] for source in data.sources]
    warnings = [
        *_describe_unfinished_runs(data),
        *_describe_trivial_classifiers(data),
        *answer.limits,
        *(_remove_file_names(note, source_names) for note in data.results.manifest.data["notes"]),
    ]
    yield WarningList(list(dict.fromkeys(warnings)))
    if answer.overview:
        yield answer.overview


def _describe_unfinished_runs(data: ReportData) -> Iterator[str]:
    """Yield a warning for each cause, with the arms and seeds that it affects."""
    runs_by_cause = defaultdict(list)
    for run in data.results.unfinished_runs:
        runs_by_cause[_describe_unfinished_run_cause(data, run)].append((run.arm, run.seed))
    total = pluralize(len(data.results.manifest.runs), "run")
    for cause, runs in runs_by_cause.items():
        yield f"{len(runs)} of {total} ({_format_runs(runs)}): {cause}"


def _describe_unfinished_run_cause(data: ReportData, run: RunRecord) -> str:
    for stage in run.stages:
        failure = data.read_stage(stage).failure
        if failure:
            return f"failed in {stage.name}: {failure.cause}"
    return "not finished."


def _format_runs(runs: Sequence[tuple[str, int]]) -> str:
    """Format arms and seeds as `a, b at seed 0, 1; c at seed 2`, or only the arms if many."""
    seeds_by_arm = defaultdict(list)
    for arm, seed in runs:
        seeds_by_arm[arm].append(seed)
    arms_by_seeds = defaultdict(list)
    for arm, seeds in seeds_by_arm.items():
        arms_by_seeds[format_list(seeds, 10)].append(arm)
    if len(arms_by_seeds) > _MAX_LISTED_ARMS:
        return format_list(seeds_by_arm, _MAX_LISTED_ARMS)
    return "; ".join(
        f"{format_list(arms, _MAX_LISTED_ARMS)} at seed {seeds}"
        for seeds, arms in arms_by_seeds.items()
    )


def _describe_trivial_classifiers(data: ReportData) -> Iterator[str]:
    for prefix, by_arm in data.read_outputs(TargetType.CLASS_LABEL).items():
        outputs = {(arm, seed): each for arm in by_arm for seed, each in by_arm[arm].items()}
        yield from _describe_trivial_runs(data, prefix, outputs)


def _describe_trivial_runs(
    data: ReportData, prefix: str, outputs: Mapping[tuple[str, int], SampleOutputs]
) -> Iterator[str]:
    """Yield a warning if some runs' accuracy does not exceed the majority class's share."""
    matrices = {run: compute_confusion_matrix(each) for run, each in outputs.items()}
    trivial_runs = [run for run, each in matrices.items() if each.trace() <= each.sum(1).max()]
    if not trivial_runs:
        return
    info = data.results.describe_metric(f"{prefix}.accuracy")
    support = matrices[trivial_runs[0]].sum(1)
    majority_class = outputs[trivial_runs[0]].classes[int(support.argmax())]
    if not data.is_cross_validated:  # else each fold has its own share
        majority_class += f", {info.format_value(support.max() / support.sum(), with_unit=True)}"
    warning = (
        f"{info.label} is no better than the majority class ({majority_class}) in "
        f"{len(trivial_runs)} of {pluralize(len(matrices), 'run')}: {_format_runs(trivial_runs)}."
    )
    constant_count = sum((matrices[run].sum(0) > 0).sum() == 1 for run in trivial_runs)
    if constant_count:
        warning += f" In {constant_count} of them, every image gets the same answer."
    yield warning


def _remove_file_names(note: str, source_names: Sequence[str]) -> str:
    """Drop the file list after a data note's colon, as the names may identify patients."""
    prefix = next((f"{name}: " for name in source_names if note.startswith(f"{name}: ")), "")
    statement, colon, _ = note.removeprefix(prefix).partition(": ")
    return f"{prefix}{statement}. The command stagesweep plan has the details." if colon else note

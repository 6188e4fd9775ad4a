"""The output of `plan`."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass, field

from rich.console import Console

from ....analysis.tables import Table
from ....analysis.terminal import create_console, print_notes, print_table
from ....data.common.formatting import format_bytes, pluralize
from ...api.plan import Plan
from ...probe_result import ProbeResult
from ...spec.schema import ResolvedStage
from ...sweep_plan import SweepPlan
from .detectable_differences import print_detectable_differences

_DEVICE_COUNTS = (1, 2, 4, 8, 16, 32)


@dataclass
class _TreeNode:
    """A stage of the first seed, which all arms with the same prefix share."""

    stage: ResolvedStage
    done_seed_count: int
    ending_arms: list[str] = field(default_factory=list)


def print_plan(plan: Plan) -> None:
    """Print the data, the stage tree, the pending work, the search, the power and the notes."""
    console = create_console()
    _print_sources(plan.sweep, console)
    done_names = {stage.directory_name for stage in plan.status.stages} - plan.pending_stages
    print_table(_build_tree_table(plan.sweep, done_names), console)
    console.print(_describe_stage_counts(plan, len(done_names)))
    console.print(f"They need about {format_bytes(plan.disk_bytes)} of disk.")
    if plan.searches:
        print_table(_build_search_table(plan), console)
    if plan.sweep.family_size and _count_pairs(plan.sweep) >= plan.min_seed_count:
        console.print(_describe_seeds(plan))
    if plan.detectable_differences:
        print_detectable_differences(plan.detectable_differences, console)
    if plan.probe:
        print_table(_build_timing_table(plan.probe), console)
        print_table(_build_duration_table(plan.probe), console)
    print_notes(plan.notes, console)


def print_plan_json(plan: Plan) -> None:
    """Print the output of `plan --json`, and the notes also to stderr."""
    sweep = plan.sweep
    print_notes(plan.notes, create_console(stderr=True))
    probe = plan.probe
    output = {
        "sources": sweep.collection.summarize_sources(),
        "arms": {arm: [stage.name for stage in stages] for arm, stages in sweep.arms.items()},
        "seeds": sweep.seeds,
        "fold_count": sweep.fold_count,
        "folds": list(map(sweep.get_fold, sweep.seeds)) if sweep.fold_count else None,
        "stage_count": len(plan.status.stages),
        "pending_stage_count": len(plan.pending_stages),
        "disk_bytes": plan.disk_bytes,
        "search_trials": {space.arm: space.trial_count for space in plan.searches},
        "hypotheses": [hypothesis._asdict() for hypothesis in plan.hypotheses],
        "min_seed_count": plan.min_seed_count,
        "detectable_differences": list(map(asdict, plan.detectable_differences)),
        "hours": {n: probe.estimate_hours(n) for n in _DEVICE_COUNTS} if probe else None,
        "notes": plan.notes,
    }
    print(json.dumps(output))


def _print_sources(sweep: SweepPlan, console: Console) -> None:
    for source in sweep.collection.summarize_sources():
        folds = source.get("folds", [source["splits"]])
        sizes = ", ".join(
            f"{name} {_format_range([fold[name]['images'] for fold in folds if name in fold])}"
            for name in source["splits"]
        )
        console.print(
            f"{source['name']}: {source['layout']}, grouped by {source['grouping']}: {sizes} images"
        )
    if sweep.fold_count:
        console.print(_describe_folds(sweep, sweep.fold_count))
    console.print()


def _describe_folds(sweep: SweepPlan, fold_count: int) -> str:
    seed_counts = Counter(map(sweep.get_fold, sweep.seeds))
    used = f"{len(seed_counts)} of {fold_count}" if len(seed_counts) < fold_count else fold_count
    seeds = "seed" if len(seed_counts) == len(sweep.seeds) else "seeds"
    text = f"{used} folds, with {_format_range(seed_counts.values())} {seeds} on each."
    if sweep.collection.tests_on_folds:
        return f"{text} Each tests its own groups."
    return f"{text} They differ in validation, and share the given test split."


def _format_range(counts: Collection[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _count_pairs(sweep: SweepPlan) -> int:
    """Return the sample size of the Wilcoxon test, which averages the seeds of one fold."""
    return min(len(sweep.seeds), sweep.fold_count or len(sweep.seeds))


def _build_tree_table(sweep: SweepPlan, done_names: set[str]) -> Table:
    nodes = _build_tree_nodes(sweep, done_names)
    indices = {path: index for index, path in enumerate(nodes)}

    def get_preorder_key(path: tuple[str, ...]) -> list[int]:
        return [indices[path[:length]] for length in range(1, len(path) + 1)]

    rows = []
    for path in sorted(nodes, key=get_preorder_key):
        node = nodes[path]
        depth = len(path) - 1
        indent = "   " * (depth - 1) + "└─ " if depth else ""
        rows.append(
            [
                indent + node.stage.name,
                ", ".join(node.ending_arms),
                node.stage.model.backbone,
                str(node.stage.train.epochs),
                f"{node.done_seed_count}/{len(sweep.seeds)}",
            ]
        )
    header = ["stage", "ends arm", "backbone", "epochs", "seeds done"]
    return Table("Stage tree", header, rows, label_column_count=3)


def _build_tree_nodes(sweep: SweepPlan, done_names: set[str]) -> dict[tuple[str, ...], _TreeNode]:
    """Return the nodes, each by the directory names from its root down to it."""
    nodes: dict[tuple[str, ...], _TreeNode] = {}
    for arm, stages in sweep.arms.items():
        names_by_seed = [sweep.build_run_record(arm, seed).directory_names for seed in sweep.seeds]
        arm_path = tuple(names_by_seed[0])
        for index, stage in enumerate(stages):
            done_seed_count = sum(names[index] in done_names for names in names_by_seed)
            nodes.setdefault(arm_path[: index + 1], _TreeNode(stage, done_seed_count))
        nodes[arm_path].ending_arms.append(arm)
    return nodes


def _describe_stage_counts(plan: Plan, done_count: int) -> str:
    stage_count = len(plan.status.stages)
    total = f"{stage_count} stages"
    if plan.unshared_stage_count > stage_count:
        total += f" ({plan.unshared_stage_count} without sharing)"
    return f"{total}: {done_count} done, {stage_count - done_count} to train."


def _describe_seeds(plan: Plan) -> str:
    sweep = plan.sweep
    pair_count = _count_pairs(sweep)
    counts = _format_range([sweep.min_seeds or pair_count, pair_count])
    unit = "folds" if sweep.fold_count else "seeds"
    return (
        f"{counts} {unit} can reach a Wilcoxon verdict on "
        f"{pluralize(sweep.family_size, 'planned test')} (the fewest that can is "
        f"{plan.min_seed_count})."
    )


def _build_search_table(plan: Plan) -> Table:
    rows = [
        [
            space.arm,
            ", ".join(space.distributions) or "nothing",
            str(space.trial_count),
            str(space.shared_stage_count),
            str(space.depth - space.shared_stage_count),
        ]
        for space in plan.searches
    ]
    caption = "\nA search comes first, and its winners replace the settings above"
    header = ["arm", "searches", "trials", "stages trained once", "stages in a trial"]
    return Table(caption, header, rows, label_column_count=2)


def _build_timing_table(probe: ProbeResult) -> Table:
    rows = [
        [
            timing.stage.name,
            timing.stage.model.backbone,
            timing.step,
            str(timing.stage.train.micro_batch_size),
            f"{timing.setup_seconds:,.0f}",
            f"{timing.epoch_seconds:,.1f}",
            format_bytes(timing.peak_bytes),
        ]
        for timing in probe.timings
    ]
    header = ["stage", "backbone", "step", "images at once"]
    header += ["setup seconds", "seconds an epoch", "peak memory"]
    return Table(f"\nA few steps on {probe.device}", header, rows, label_column_count=3)


def _build_duration_table(probe: ProbeResult) -> Table:
    row = ["hours", *(f"{probe.estimate_hours(count):,.2f}" for count in _DEVICE_COUNTS)]
    caption = f"Remaining time by device count ({probe.device} each), without early stopping"
    return Table(caption, ["devices", *map(str, _DEVICE_COUNTS)], [row])

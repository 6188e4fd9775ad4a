"""The "Cost" section: each stage's size, training time and epochs."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from ....trainables.store.manifest import RunRecord, StageRecord
from ....trainables.store.records import StageResult
from ...formatting import format_percent
from ...tables import Table
from ..document import Block
from ..report_data import ReportData
from .stage_descriptions import describe_freezing, list_replayed_tasks

_HEADER = (
    "Arm",
    "Stage",
    "Settings",
    "Parameters (M)",
    "MACs (G)",
    "Training (s)",
    "Epochs run",
    "Epochs before score",
)


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield a table with a row for each arm's stage that some seed has completed."""
    rows = []
    for arm, runs in data.runs_by_arm.items():
        for position, stage in enumerate(runs[0].stages, 1):
            lineages = _list_done_lineages(data, runs, position)
            if not lineages:
                continue
            results = [lineage[-1] for lineage in lineages]
            total_epochs = (sum(result.best_epoch for result in lineage) for lineage in lineages)
            rows.append(
                [
                    arm,
                    f"{position}. {stage.name}",
                    ", ".join(_describe_settings(data, arm, stage)),
                    f"{results[0].parameters / 1e6:.2f}",
                    f"{results[0].macs / 1e9:.3g}",
                    f"{fmean(result.seconds for result in results):,.1f}",
                    f"{fmean(result.epochs for result in results):.1f}",
                    f"{fmean(total_epochs):.1f}",
                ]
            )
    caption = (
        "Cost, as means over seeds. Parameters and MACs count the backbone and the stage's heads, "
        "frozen and replayed ones included. The last column counts the epochs in the scored "
        "weights, over all stages so far."
    )
    if any(settings for _, _, settings, *_ in rows):
        yield Table(caption, _HEADER, rows, label_column_count=3)
    else:
        header, *rows = ([arm, stage, *cells] for arm, stage, _, *cells in (_HEADER, *rows))
        yield Table(caption, header, rows, label_column_count=2)


def _describe_settings(data: ReportData, arm: str, stage: StageRecord) -> Iterator[str]:
    """Yield the stage's optional settings that change its cost."""
    arm_data = data.results.manifest.arm_data
    if len({record["image_size"] for record in arm_data.values()}) > 1:
        yield f"{arm_data[arm]['image_size']} px"
    if len({record["train_fraction"] for record in arm_data.values()}) > 1:
        yield f"{format_percent(arm_data[arm]['train_fraction'])} of groups"
    identity = data.read_stage(stage).identity
    if identity is None:
        return
    if decoder := identity["model"].get("decoder"):
        yield decoder
    yield from describe_freezing(identity["train"])
    if list_replayed_tasks(identity["train"]):
        yield "replay"
    if identity["train"].get("ema_decay"):
        yield "EMA"


def _list_done_lineages(
    data: ReportData, runs: Sequence[RunRecord], stage_count: int
) -> list[list[StageResult]]:
    """Return the results of the first `stage_count` stages, for each run that has all of them."""
    stage_results = data.results.stage_results
    name_lists = (run.directory_names[:stage_count] for run in runs)
    return [
        [stage_results[name] for name in names]
        for names in name_lists
        if all(name in stage_results for name in names)
    ]

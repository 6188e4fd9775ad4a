"""The "Transfer" section: each task's primary metric after its own stage and every later one."""

from collections.abc import Iterator

import pandas

from ...stored_scores import TransferRow
from ...tables import Table, describe_directions
from ..document import Block
from ..report_data import ReportData


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield a table with a row for each arm's stage, on the compared split."""
    infos = {name: data.results.describe_metric(name) for name in data.results.primary_metrics}
    scores = pandas.DataFrame(data.results.transfer_rows, columns=list(TransferRow._fields))
    scores = scores[scores["split"] == data.results.split]
    rows = []
    for (arm, position, stage_name), group in scores.groupby(
        ["arm", "position", "after"], sort=False
    ):
        values = group.groupby("metric")["value"].agg(list).to_dict()
        cells = (info.format_mean_sd(values.get(metric, [])) for metric, info in infos.items())
        rows.append([arm, f"{position}. {stage_name}", *cells])
    caption = (
        "Each task's score after its own stage and every later one: mean ± SD over seeds. "
        "A score that gets worse shows forgetting."
    ) + describe_directions(infos.values())
    titles = (info.axis_label for info in infos.values())
    yield Table(caption, ["Arm", "After stage", *titles], rows, label_column_count=2)

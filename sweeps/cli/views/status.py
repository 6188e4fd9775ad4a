"""The output of `status`."""

import json
from collections.abc import Mapping
from typing import Any

from ....analysis.answer import UNFINISHED_SENTENCE, Answer, build_sweep_answer
from ....analysis.terminal import create_console, print_answer
from ....trainables.store.manifest import format_seed
from ...api.status import StageState, Status


def format_status(status: Status) -> str:
    """Return the answer, the counts by state, and a line for each stage that has details."""
    lines = [_format_counts(status.counts)]
    lines += [f"Trials of {arm}: {_format_counts(counts)}" for arm, counts in status.trials.items()]
    for stage in status.stages:
        if stage.detail:
            title = f"{stage.arms[0]}, {format_seed(stage.seed)}, {stage.position}. {stage.stage}"
            lines.append(f"{stage.state:8} {title}: {stage.detail}")
    return _format_answer(status) + "\n".join(lines)


def format_status_json(status: Status) -> str:
    """Return the output of `status --json`."""
    stages = [_dump_stage(stage) for stage in status.stages]
    return json.dumps({**status.counts, "trials": status.trials, "stages": stages})


def _format_answer(status: Status) -> str:
    # While stages remain, `status` is polled, and so reads no predictions.
    if status.results and all(stage.state == "done" for stage in status.stages):
        answer = build_sweep_answer(status.results)
    else:
        answer = Answer(UNFINISHED_SENTENCE)
    console = create_console()
    with console.capture() as capture:
        print_answer(answer, console)
    return capture.get()


def _dump_stage(stage: StageState) -> dict[str, Any]:
    """Return the stage's fields under their released JSON keys."""
    values = dict(vars(stage))
    return {"folder": values.pop("directory_name"), **values}


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items())

"""What a stage freezes and replays, for the methods and the cost table."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....data.common.formatting import pluralize
from ....trainables.stage_parts import EarlierTask


def describe_freezing(train: Mapping[str, Any]) -> Iterator[str]:
    """Yield what the stage froze and for how long, if anything."""
    if freeze := train.get("freeze"):
        part = "the backbone"
        if freeze["levels"]:
            part = f"the first {pluralize(freeze['levels'], 'level')} of the backbone"
        duration = f" for {pluralize(freeze['epochs'], 'epoch')}" if freeze["epochs"] else ""
        yield f"{part} frozen{duration}"


def list_replayed_tasks(train: Mapping[str, Any]) -> list[EarlierTask]:
    earlier_tasks = (EarlierTask(**values) for values in train.get("earlier_tasks", ()))
    return [earlier for earlier in earlier_tasks if earlier.replay_weight]

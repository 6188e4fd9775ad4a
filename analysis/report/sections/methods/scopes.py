"""States a setting once if all stages share it, and otherwise says where each value applies."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .....data.common.formatting import join_words
from .....trainables.store.manifest import RunRecord
from .....trainables.store.records import StageIdentity
from ...report_data import ReportData


class ArmStage(NamedTuple):
    """The stage at `position` of an arm, with the settings that all its seeds share."""

    run: RunRecord
    position: int
    identity: StageIdentity

    @property
    def name(self) -> str:
        return self.run.stages[self.position].name

    @property
    def key(self) -> tuple[str, int]:
        return self.run.arm, self.position


type ValueGetter = Callable[[ArmStage], str | None]
"""Returns a setting in words, or `None` if it does not apply to the stage."""


def list_arm_stages(data: ReportData) -> list[ArmStage]:
    """Return each stage of each arm that has started at some seed."""
    stages = []
    for runs in data.runs_by_arm.values():
        for position in range(len(runs[0].stages)):
            identities = (data.read_stage(run.stages[position]).identity for run in runs)
            if identity := next(filter(None, identities), None):
                stages.append(ArmStage(runs[0], position, identity))
    return stages


def find_shared_value(stages: Sequence[ArmStage], get_value: ValueGetter) -> str | None:
    """Return the value that all `stages` have, or `None` if they differ."""
    values = set(map(get_value, stages))
    return values.pop() if len(values) == 1 else None


def describe_setting(
    template: str, stages: Sequence[ArmStage], get_value: ValueGetter
) -> Iterator[str]:
    """Yield `template` filled with each value and its scope, unless no stage has a value."""
    members: defaultdict[str | None, list[ArmStage]] = defaultdict(list)
    for stage in stages:
        members[get_value(stage)].append(stage)
    scopes = {value: _describe_scope(each, stages) for value, each in members.items() if value}
    if not scopes:
        return
    if len(members) == 1:
        yield template.format(*scopes)
        return
    longest_value = max(scopes, key=lambda value: len(scopes[value]))
    if None not in members and scopes[longest_value].count(",") > 1:
        del scopes[longest_value]
        scopes[longest_value] = "otherwise"
    clauses = [f"{value} {scope}" for value, scope in scopes.items()]
    separator = "; " if any("," in clause for clause in clauses) else ", "
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    yield template.format(separator.join(clauses))


def _describe_scope(members: Sequence[ArmStage], stages: Sequence[ArmStage]) -> str:
    """Return the shortest phrase that selects `members` from `stages`."""
    keys = {stage.key for stage in members}
    others = [stage for stage in stages if stage.key not in keys]
    names = list(dict.fromkeys(stage.name for stage in members))
    if not any(stage.name in names for stage in others):
        return f"in the {join_words(names)} {'stages' if names[1:] else 'stage'}"
    arms = list(dict.fromkeys(stage.run.arm for stage in members))
    if not any(stage.run.arm in arms for stage in others):
        return f"in {join_words(arms)}"
    arms_by_title = defaultdict(list)
    for stage in members:
        arms_by_title[_get_title(stage, others)].append(stage.run.arm)
    return " and ".join(_iter_stage_scopes(arms_by_title))


def _get_title(stage: ArmStage, others: Sequence[ArmStage]) -> str:
    """Name the stage's position if its arm has a namesake among `others`."""
    if any((each.run.arm, each.name) == (stage.run.arm, stage.name) for each in others):
        return f"stage {stage.position + 1} ({stage.name})"
    return f"the {stage.name} stage"


def _iter_stage_scopes(arms_by_title: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for title, arms in arms_by_title.items():
        yield f"in {title} of {join_words(dict.fromkeys(arms))}"

"""The `compare` section of a spec: the analysis plan, which is fixed before any result exists."""

from collections.abc import Sequence
from itertools import combinations
from typing import Annotated, Literal

from pydantic import Field

from ..data.common.config import Config, Names
from ..data.common.errors import InputError
from ..data.common.formatting import suggest_name

Side = Literal["two-sided", "greater", "less"]
Margin = Annotated[float, Field(gt=0)]
MAX_SEEDS = 500
MAX_SUBGROUP_VALUES = 12
"""A column's less frequent values are pooled."""
MIN_NAMED_GROUPS = 5
"""A value of fewer groups is pooled, so that a report names nothing that identifies a patient."""


class CompareSettings(Config):
    """The metrics, pairs and split to compare, and the test's side, alpha and margins."""

    metrics: Names = ()
    baseline: str | None = None
    split: str | None = None
    side: Side = "two-sided"
    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    margin: Margin | dict[str, Margin] | None = None
    subgroups: Names | None = None
    """The columns to break the scores down by. They are exploratory, and no part of the plan."""

    @property
    def compared_split(self) -> str:
        """The name of the split that a sweep's verdicts refer to."""
        return self.split or "test"

    def list_pairs(self, arms: Sequence[str]) -> list[tuple[str, str]]:
        """Return the pairs to compare, each in the order of `arms`.

        Raises `InputError` if `baseline` is not in `arms`, unless that is empty, as in a search.
        """
        if arms and self.baseline is not None and self.baseline not in arms:
            raise InputError(
                f"The baseline '{self.baseline}' is no arm. {suggest_name(self.baseline, arms)}"
            )
        pairs = combinations(arms, 2)
        return [pair for pair in pairs if self.baseline is None or self.baseline in pair]

    def get_side(self, a: str) -> Side:
        """Return the alternative for a minus b. With a baseline, `side` refers to the other arm."""
        if a != self.baseline or self.side == "two-sided":
            return self.side
        return "less" if self.side == "greater" else "greater"

    def get_margin(self, metric: str) -> float | None:
        """Return the equivalence margin of `metric`, or `None` if it has none."""
        return self.margin.get(metric) if isinstance(self.margin, dict) else self.margin

"""Each metric's one name, its direction and its unit, and how its numbers are formatted."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from ..data.common.errors import InputError
from ..trainables.metric_names import split_final_suffix
from ..trainables.metrics.base import COEFFICIENT, FEATURE_DISTANCE, FRACTION, PIXELS
from ..trainables.metrics.regression import TARGET_UNIT, UNITLESS
from ..trainables.tasks import Task
from .config import CompareSettings
from .formatting import MISSING_VALUE

PERCENT = "percent"
TABLE_UNIT = "as in the table"
_MAX_EXTRA_DECIMALS = 4

type Estimate = tuple[float, float | None, float | None]
"""A value and the bounds of its interval, which are `None` if it has none."""


@dataclass(frozen=True)
class MetricInfo:
    """A metric's name, direction and unit. The `format_` methods take stored, unscaled values."""

    lower_is_better: bool = False
    unit: str = FRACTION
    is_assumed: bool = False
    """Whether the direction was neither given nor recognized from the name."""
    name: str = ""
    """The name inside a sentence, such as `segmentation IoU`."""
    label: str = ""
    """The name at the start of a sentence or a cell, such as `Segmentation IoU`."""
    is_proportion: bool = True
    """If `False`, a fraction is shown as it is, because it may be a coefficient."""

    @property
    def scale(self) -> int:
        """The factor from a stored value to a shown one."""
        return 100 if self.unit == FRACTION and self.is_proportion else 1

    @property
    def value_unit(self) -> str:
        """The unit of a shown value, or "" for a plain number."""
        if self.scale == 100 or self.unit == PERCENT:
            return "%"
        return "" if self.unit in (FRACTION, COEFFICIENT, UNITLESS, TABLE_UNIT) else self.unit

    @property
    def difference_unit(self) -> str:
        """The unit of a shown difference, or "" for a plain number."""
        return "points" if self.value_unit == "%" else self.value_unit

    @property
    def axis_label(self) -> str:
        """The label with the unit of a value, for an axis or a column."""
        return _append_unit(self.label, self.value_unit)

    @property
    def difference_label(self) -> str:
        """The label of an axis or a column of differences, with their unit."""
        return _append_unit(f"Difference in {self.name}", self.difference_unit)

    @property
    def difference_title(self) -> str:
        """The label with the unit of a difference, for a row of a table of differences."""
        return _append_unit(self.label, self.difference_unit)

    @property
    def direction(self) -> str:
        """`higher is better` or `lower is better`, marked if that is an assumption."""
        direction = "lower is better" if self.lower_is_better else "higher is better"
        return f"{direction} (assumed)" if self.is_assumed else direction

    @property
    def is_scale_dependent(self) -> bool:
        """Whether the metric grows with the scale of the backbone's features."""
        return self.unit == FEATURE_DISTANCE

    def format_value(self, value: float, with_unit: bool = False) -> str:
        """Format a score as `78.1`, or for a sentence `with_unit` as `78.1%`."""
        text = self._format_number(value, self._count_decimals(value))
        return _format_quantity(text, self.value_unit) if with_unit else text

    def format_bounds(self, bounds: Sequence[float]) -> list[str]:
        """Format the magnitude of each bound for a sentence, rounded as in `format_effect`."""
        decimals = self._count_decimals(max(map(abs, bounds)), bounds)
        texts = (self._format_number(abs(bound), decimals) for bound in bounds)
        return [_format_quantity(text, self.difference_unit) for text in texts]

    def format_margin(self, margin: float) -> str:
        """Format an equivalence margin for a sentence, as `2 points`."""
        text = f"{self.scale * margin:g}"
        if text == "1" and self.difference_unit in ("points", PIXELS):
            return f"1 {self.difference_unit.removesuffix('s')}"
        return _format_quantity(text, self.difference_unit)

    def format_mean_sd(self, values: Collection[float]) -> str:
        """Format the mean and, for two or more `values`, the standard deviation."""
        if len(values) < 2:
            return self.format_value(fmean(values)) if len(values) else MISSING_VALUE
        mean, deviation = fmean(values), stdev(values)
        decimals = self._count_decimals(mean, [deviation])
        return " ± ".join(self._format_number(each, decimals) for each in (mean, deviation))

    def format_estimate(self, estimate: Estimate, level: str = "") -> str:
        """Format a score with its interval, as `78.1 (75.2 to 80.9)`.

        With a confidence `level` it suits a sentence: `78.1% (95% CI 75.2 to 80.9)`.
        """
        mean, low, high = estimate
        bounds = [] if low is None or high is None else [low, high]
        decimals = self._count_decimals(mean, [bound - mean for bound in bounds[1:]])
        texts = [self._format_number(each, decimals) for each in (mean, *bounds)]
        return _format_interval(texts, self.value_unit, level)

    def format_effect(self, estimate: Estimate, level: str = "") -> str:
        """Format a difference with its interval, as `+2.1 (+0.4 to +3.8)`.

        With a confidence `level` it suits a sentence: `2.1 points (95% CI 0.4 to 3.8)`.
        """
        effect, low, high = estimate
        bounds = [] if low is None or high is None else [low, high]
        decimals = self._count_decimals(max(map(abs, [effect, *bounds])), bounds or [effect])
        texts = [self._format_number(x, decimals, is_signed=not level) for x in (effect, *bounds)]
        return _format_interval(texts, self.difference_unit, level)

    def _count_decimals(self, magnitude: float, nonzero_values: Iterable[float] = ()) -> int:
        """Return the unit's decimals, or more where one of `nonzero_values` would round to 0."""
        if self.value_unit in ("%", PIXELS):
            decimals = 1
        elif self.unit == COEFFICIENT or not magnitude or not math.isfinite(magnitude):
            decimals = 3
        else:
            decimals = max(2 - math.floor(math.log10(abs(magnitude))), 1)
        shown_values = [self.scale * value for value in nonzero_values]
        limit = decimals + _MAX_EXTRA_DECIMALS
        # A value that is 0 at the limit too is float noise.
        shown_values = [value for value in shown_values if round(value, limit)]
        while not all(round(value, decimals) for value in shown_values):
            decimals += 1
        return decimals

    def _format_number(self, value: float, decimals: int, is_signed: bool = False) -> str:
        if not math.isfinite(value):
            return MISSING_VALUE
        shown_value = self.scale * value
        sign_option = "+" if is_signed and round(shown_value, decimals) else ""
        return f"{shown_value:{sign_option}z.{decimals}f}"


def _append_unit(label: str, unit: str) -> str:
    # A table's column name may state its unit already.
    return f"{label} ({unit})" if unit and f"({unit})" not in label else label


def _format_interval(numbers: Sequence[str], unit: str, level: str) -> str:
    """Join a value and its bounds, if it has any. Only with a `level` is `unit` shown."""
    value, *bounds = numbers
    interval = " to ".join(bounds)
    if level:
        value = _format_quantity(value, unit)
        interval = f"{level} CI {interval}"
    return f"{value} ({interval})" if bounds else value


def _format_quantity(number: str, unit: str) -> str:
    if unit == "%":
        return f"{number}%"
    # These describe the number, and cannot follow it.
    return number if unit in ("", FEATURE_DISTANCE, TARGET_UNIT) else f"{number} {unit}"


def find_task_metric(name: str, task: Task) -> MetricInfo | None:
    """Describe `<prefix>.<metric>[.<class>][@final]`, or return `None` unless `task` has it."""
    prefix, metric_name, class_name = split_metric_name(name)
    metric = task.metrics.get(metric_name)
    full_name = f"{metric_name}.{class_name}" if class_name else metric_name
    if metric is None or full_name not in metric.expand_name(metric_name, [class_name]):
        return None
    return describe_sweep_metric(name, {prefix: task})


def describe_sweep_metric(name: str, tasks: Mapping[str, Task]) -> MetricInfo:
    """Describe a sweep's metric, with defaults for an unknown `name`. `tasks` is by prefix.

    A per-class metric may be named without its class, for a column of all classes.
    """
    prefix, metric_name, class_name = split_metric_name(name)
    metric = tasks[prefix].metrics.get(metric_name) if prefix in tasks else None
    parts = [f"{prefix} {metric.display_name if metric else metric_name}"]
    if class_name:
        parts.append(class_name)
    if split_final_suffix(name)[1]:
        parts.append("final model")
    text = ", ".join(parts)
    # A stage's name such as `isic_2018` or `mNet` is an identifier, and keeps its case.
    label = text[0].upper() + text[1:] if prefix.isalpha() and prefix.islower() else text
    if metric is None:
        return MetricInfo(name=text, label=label, is_proportion=prefix in tasks)
    return MetricInfo(not metric.higher_is_better, metric.unit, name=text, label=label)


def split_metric_name(name: str) -> tuple[str, str, str]:
    """Return the prefix, the metric and the class, which may be "", without `@final`."""
    prefix, _, remainder = split_final_suffix(name)[0].partition(".")
    metric_name, _, class_name = remainder.partition(".")
    return prefix, metric_name, class_name


def validate_margins(settings: CompareSettings, metrics: Mapping[str, MetricInfo]) -> None:
    """Raise `InputError` for a margin that cannot be in its metric's unit."""
    names_by_unit = {info.unit: name for name, info in metrics.items()}
    if isinstance(settings.margin, float) and len(names_by_unit) > 1:
        first, second, *_ = (f"{name} ({unit})" for unit, name in names_by_unit.items())
        raise InputError(
            f"One margin cannot serve {first} and {second}. Give one for each metric: "
            "`margin: {METRIC: VALUE}` in a spec, or --margin METRIC=VALUE."
        )
    for name, info in metrics.items():
        margin = settings.get_margin(name)
        if margin and margin >= 1 and info.unit == FRACTION:
            raise InputError(
                f"The margin of {name} is {margin:g}, and its values are fractions, so any two "
                f"arms would be equivalent. For {margin:g} in percent, write {margin / 100:g}."
            )

"""The lines of `plan` on the size of difference that can be detected."""

from collections.abc import Sequence

from rich.console import Console

from ....data.common.formatting import pluralize
from ...detectable_differences import STANDARD_DEVIATIONS, DetectableDifference


def print_detectable_differences(
    differences: Sequence[DetectableDifference], console: Console
) -> None:
    """Print a line for each metric, and then the assumptions of those that have a range."""
    console.print(
        "\nSmallest true difference that the population test finds with 80% power, at a corrected "
        f"alpha of {differences[0].alpha:.3g}:",
        style="bold",
    )
    for difference in differences:
        console.print(f"  {difference.label}: {_describe_difference(difference)}")
    labels_by_assumption: dict[str, list[str]] = {}
    for difference in differences:
        if difference.range or difference.range_with_folds:
            labels_by_assumption.setdefault(difference.assumptions[0], []).append(difference.label)
    if not labels_by_assumption:
        return
    console.print(f"The ranges assume that {differences[0].assumptions[1]}, and:")
    for assumption, labels in labels_by_assumption.items():
        console.print(f"  {'; '.join(labels)}: {assumption}.")


def _describe_difference(difference: DetectableDifference) -> str:
    if difference.range:
        groups = pluralize(difference.group_count, "group")
        limit = f", limited by {difference.rarest_class}" if difference.rarest_class else ""
        text = f"{_format_range(difference.range, difference.unit)}, from {groups}{limit}."
    else:
        text = f"no population verdict, because {difference.note}."
    if difference.range_with_folds:
        count = difference.proposed_fold_count
        bounds = _format_range(difference.range_with_folds, difference.unit)
        text += f" With data.split.folds: {count} and as many seeds, {bounds}."
    return text


def _format_range(bounds: tuple[float, float], unit: str) -> str:
    low, high = bounds
    if unit == STANDARD_DEVIATIONS:
        return f"{low:.2f} to {high:.2f} SD"
    if low > 1:
        return "more than 100 points"
    texts = [f"{100 * bound:.{1 if bound < 0.0995 else 0}f}" for bound in bounds]
    return f"{texts[0]} to {'more than 100' if high > 1 else texts[1]} points"

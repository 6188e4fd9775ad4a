"""The `compare` command, which needs no store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...data.common.errors import InputError
from .options import JsonOption


def compare_table(
    file: Annotated[
        Path, Argument(help="Long (arm, seed, value) or wide (seed, one column per arm).")
    ],
    side: Annotated[
        str,
        Option(
            help="two-sided, or greater or less: the first arm against the second, or each "
            "arm against the baseline."
        ),
    ] = "two-sided",
    baseline: Annotated[str | None, Option(help="Compare each arm with this one only.")] = None,
    margin: Annotated[
        list[str] | None,
        Option(
            metavar="[METRIC=]VALUE",
            help="The smallest difference that matters, in the table's unit.",
        ),
    ] = None,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="Treat lower values of every metric as better.")
    ] = False,
    lower_is_better_for: Annotated[
        list[str] | None, Option(metavar="METRIC", help="Treat lower values of METRIC as better.")
    ] = None,
    higher_is_better_for: Annotated[
        list[str] | None, Option(metavar="METRIC", help="Treat higher values of METRIC as better.")
    ] = None,
    alpha: Annotated[float, Option(help="The family-wise significance level.")] = 0.05,
    metric: Annotated[list[str] | None, Option(help="Test only this metric.")] = None,
    split: Annotated[str | None, Option(help="Which split to use; by default test.")] = None,
    folds: Annotated[
        int | None,
        Option(metavar="K", help="The number of folds, if the fold column has only some of them."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compute the same statistics for any table of scores by seed or by fold."""
    from ...analysis.config import CompareSettings
    from ...analysis.score_table.comparison import compare_file
    from ...data.common.validation import validate_config
    from .views.comparison import print_comparison, print_comparison_json

    values = {
        "side": side,
        "baseline": baseline,
        "alpha": alpha,
        "split": split,
        "margin": _parse_margins(margin or ()),
        "metrics": metric or (),
    }
    family = compare_file(
        file,
        validate_config(CompareSettings, values, "The command"),
        lower_is_better,
        lower_is_better_for=lower_is_better_for or (),
        higher_is_better_for=higher_is_better_for or (),
        folds=folds,
    )
    if as_json:
        print_comparison_json(family)
    else:
        print_comparison(family)


def _parse_margins(texts: Sequence[str]) -> str | dict[str, str] | None:
    """Convert `--margin VALUE`, or any number of `--margin METRIC=VALUE`, to the spec's form."""
    margins = {}
    for text in texts:
        metric, _, value = text.rpartition("=")
        margins[metric] = value
    if "" not in margins:
        return margins or None
    if len(margins) > 1:
        raise InputError("--margin takes one VALUE for all metrics, or METRIC=VALUE for each.")
    return margins[""]

"""The output of `compare`."""

import json
from dataclasses import asdict

from ....analysis.statistics.family import Family
from ....analysis.terminal import create_console, print_family, print_notes

_METRIC_KEYS = ("lower_is_better", "unit", "is_assumed")


def print_comparison(family: Family) -> None:
    """Print the answer, each arm's mean scores and the hypothesis tests."""
    print_family(family, create_console())


def print_comparison_json(family: Family) -> None:
    """Print the output of `compare --json`, and the notes also to stderr."""
    print_notes(family.notes, create_console(stderr=True))
    output = {
        "comparisons": [asdict(comparison) for comparison in family.comparisons],
        "scores": family.scores,
        "metrics": {
            name: {key: getattr(info, key) for key in _METRIC_KEYS}
            for name, info in family.metrics.items()
        },
        "fold_count": family.folds.fold_count if family.folds else None,
        "notes": family.notes,
    }
    print(json.dumps(output))

"""Formats the numbers that are not a metric's values, which `MetricInfo` formats."""

import math

from .config import CompareSettings

MISSING_VALUE = "–"


def format_p_value(p: float) -> str:
    """Format with three significant digits, or as `<0.0001`."""
    return f"{p:.3g}" if p >= 1e-4 else "<0.0001"


def format_percent(fraction: float) -> str:
    """Format `fraction` in percent, with four significant digits."""
    return f"{100 * fraction:.4g}%"


def format_level(level: float) -> str:
    """Format a confidence level in percent, rounded down because it is a lower bound."""
    return format_percent(math.floor(level * 10_000 + 1e-6) / 10_000)


def describe_sidedness(settings: CompareSettings) -> str:
    """Return `two-sided`, or `one-sided` for the sides `greater` and `less`."""
    return "two-sided" if settings.side == "two-sided" else "one-sided"

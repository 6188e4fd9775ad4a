"""Heuristics that separate score columns from those with text, hyperparameters or summaries."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from ...data.common.table_io import normalize_cell
from ..metric_inference import split_words
from .cells import is_text_cell, parse_numbers

_SETTING_WORDS = re.compile(
    r"epochs?|steps?|iter(ation)?s?|lr|learning|wd|decay|momentum|dropout|batch|bs|date|timestamp"
    r"|index|id|run|gpus?|unnamed|sd|std|stdev|sem?|ci"
)
# These can be metrics in a long table, but not arms in a wide one.
_COST_AND_SUMMARY_WORDS = re.compile(
    r"(run)?time|seconds|minutes|hours|duration|n|diff(erence)?|delta|gain|mean|average|avg"
)

type Columns = Mapping[str, Sequence[str]]


def find_non_metrics(columns: Columns, arms: Sequence[str]) -> list[str]:
    """Return the columns that hold text or settings, or are constant within each arm.

    `arms` is the table's arm column. Constant columns count as metrics if no others remain.
    """
    excluded_names = {
        name
        for name, texts in columns.items()
        if _is_text_column(texts) or _has_word(name, _SETTING_WORDS)
    }
    constant_names = {name for name, texts in columns.items() if _is_constant_per_arm(texts, arms)}
    if columns.keys() - excluded_names - constant_names:
        excluded_names |= constant_names
    return [name for name in columns if name in excluded_names]


def find_non_arms(columns: Columns, baseline: str | None) -> list[str]:
    """Return the columns of a wide table that are not arms.

    The name is insufficient, as `LR` or `avg` may be an arm: the values must be atypical too.
    """
    text_names = {name for name, texts in columns.items() if _is_text_column(texts)}
    numeric_columns = {}
    for name, texts in columns.items():
        values = parse_numbers(texts)
        if values and name not in text_names:
            numeric_columns[name] = values
    candidate_names = {
        name
        for name in numeric_columns
        if _has_word(name, _SETTING_WORDS) or _has_word(name, _COST_AND_SUMMARY_WORDS)
    }
    excluded_names = set()
    for name, values in numeric_columns.items():
        score_columns = [
            other_values
            for other_name, other_values in numeric_columns.items()
            if other_name != name and other_name not in candidate_names
        ]
        if name == baseline or not score_columns:
            continue
        is_non_arm = _is_atypical if name in candidate_names else _is_off_scale
        if is_non_arm(values, score_columns):
            excluded_names.add(name)
    # A comparison needs two arms, so keep the columns and let the parser report the invalid cell.
    if len(numeric_columns) - len(excluded_names) < 2:
        excluded_names.clear()
    if len(columns) > 2:
        excluded_names |= text_names
    return [name for name in columns if name in excluded_names]


def _is_atypical(values: list[float], score_columns: Sequence[list[float]]) -> bool:
    """Return whether `values` are row means, counts, constant, or off by a factor above 2."""
    scale = median(abs(score) for column in score_columns for score in column)
    is_row_mean = len(score_columns) > 1 and all(
        abs(value - fmean(row)) <= 1e-3 * scale
        for value, *row in zip(values, *score_columns, strict=False)
    )
    is_count = _is_integer_column(values) and not any(map(_is_integer_column, score_columns))
    has_same_scale = 0.5 * scale <= median(map(abs, values)) <= 2 * scale
    return is_row_mean or is_count or _is_constant(values) or not has_same_scale


def _is_off_scale(values: list[float], score_columns: Sequence[list[float]]) -> bool:
    """Return whether `values` are counts among fractions, or a constant far from the scores."""
    if len(score_columns) < 2:
        return False
    magnitudes = [abs(score) for column in score_columns for score in column]
    is_count = _is_integer_column(values) and max(magnitudes) <= 1 < max(values)
    is_in_range = values[0] == 0 or min(magnitudes) / 10 <= abs(values[0]) <= max(magnitudes) * 10
    return is_count or (_is_constant(values) and not is_in_range)


def _is_constant(values: Sequence[float]) -> bool:
    return len(values) > 1 and len(set(values)) == 1


def _is_constant_per_arm(texts: Sequence[str], arms: Sequence[str]) -> bool:
    arm_count = len(set(arms))
    return arm_count < len(arms) and len(set(zip(arms, texts, strict=True))) == arm_count


def _is_integer_column(values: Sequence[float]) -> bool:
    return all(value.is_integer() for value in values)


def _is_text_column(texts: Sequence[str]) -> bool:
    nonempty_texts = [text for text in texts if normalize_cell(text)]
    # By majority, because a commit hash may consist of digits.
    return sum(map(is_text_cell, nonempty_texts)) > len(nonempty_texts) / 2


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, split_words(name)))

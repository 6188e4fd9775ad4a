"""Applies a sweep's statistics to any table of per-seed scores."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...data.common.errors import InputError
from ...data.common.formatting import format_list
from ...data.common.table_io import normalize_cell
from ...trainables.metrics.base import FRACTION
from ..config import MAX_SEEDS, CompareSettings
from ..metric_inference import infer_metrics
from ..metric_info import PERCENT, MetricInfo, validate_margins
from ..statistics.comparisons import compare_scores
from ..statistics.family import Family
from .cells import ScoreCell, find_percent_metrics, parse_scores
from .folds import describe_seed_averaging, resolve_pairing
from .reader import match_name, read_score_cells

_MAX_ARMS = 50


def compare_file(
    path: str | Path,
    settings: CompareSettings | None = None,
    lower_is_better: bool = False,
    *,
    lower_is_better_for: Collection[str] = (),
    higher_is_better_for: Collection[str] = (),
    folds: int | None = None,
) -> Family:
    """Compare the arms of a long or wide table. Raises `InputError` if it is ambiguous.

    A metric's direction is inferred from its name. `lower_is_better` sets it for all metrics,
    and `lower_is_better_for` and `higher_is_better_for` for the named metrics. A margin is in
    the table's own unit. A fold column gives population verdicts, and `folds` is the number of
    folds that exist, if the table has only some.
    """
    path = Path(path)
    settings = settings or CompareSettings()
    cells, notes, tests_on_folds = read_score_cells(path, settings)
    # Listed before empty cells are dropped, so that an empty first cell does not swap a and b.
    listed_arms = list(dict.fromkeys(cell.arm for cell in cells))
    notes += _describe_empty_cells(cells)
    pairing = resolve_pairing(cells, folds, path)  # a fold of empty cells counts as missing
    cells = [cell for cell in cells if normalize_cell(cell.text)]
    _validate_unique_cells(cells, path)
    scores = pairing.group_scores(cells, parse_scores(cells, path), listed_arms)
    arms = [arm for arm in listed_arms if any(arm in by_arm for by_arm in scores.values())]
    seed_count = len({cell.seed for cell in cells})
    if not 2 <= len(arms) <= _MAX_ARMS or seed_count > MAX_SEEDS:
        raise InputError(
            f"{path} has scores of {len(arms)} arms and {seed_count} seeds. A comparison takes "
            f"2 to {_MAX_ARMS} arms and at most {MAX_SEEDS} seeds."
        )

    directions = dict.fromkeys(scores, True) if lower_is_better else {}
    directions |= {match_name(name, scores, "metric"): True for name in lower_is_better_for}
    directions |= {match_name(name, scores, "metric"): False for name in higher_is_better_for}
    metrics = infer_metrics(scores, directions)
    percent_metrics = find_percent_metrics(cells)
    settings, margin_notes = _convert_margins(settings, metrics, percent_metrics)
    for metric in percent_metrics:
        metrics[metric] = replace(metrics[metric], unit=FRACTION, is_proportion=True)

    family = compare_scores(
        scores,
        settings,
        arms=arms,
        metrics=metrics,
        folds=pairing.folds,
        population_estimates=None if tests_on_folds else {},
    )
    if not family.comparisons:
        key = "fold" if pairing.folds else "seed"
        raise InputError(f"{path}: no two arms share a {key}, so nothing can be paired.")
    if pairing.folds:
        notes += describe_seed_averaging(cells)
    if pairing.folds and tests_on_folds and folds is None:
        notes.append(
            f"The table's {pairing.folds.fold_count} folds are taken to be all that exist. If "
            "there are more, give their number with --folds."
        )
    if not tests_on_folds:
        family = replace(family, folds=None)
    notes += [*margin_notes, *_describe_assumed_directions(metrics)]
    return replace(family, notes=notes + family.notes)


def _format_cell_name(cell: ScoreCell) -> str:
    if cell.fold in ("", cell.seed):
        return f"fold {cell.fold}" if cell.fold else f"seed {cell.seed}"
    return f"seed {cell.seed} in fold {cell.fold}"


def _describe_empty_cells(cells: Sequence[ScoreCell]) -> list[str]:
    locations = [
        f"line {cell.line_number} ({cell.arm}, {_format_cell_name(cell)})"
        for cell in cells
        if not normalize_cell(cell.text)
    ]
    return [f"Empty cells, left out: {format_list(locations, 50)}."] if locations else []


def _describe_assumed_directions(metrics: Mapping[str, MetricInfo]) -> list[str]:
    notes = []
    for metric, info in metrics.items():
        if info.is_assumed:
            assumed, opposite = ("Lower", "higher") if info.lower_is_better else ("Higher", "lower")
            notes.append(
                f"{assumed} is taken to be better for {metric}. If {opposite} is, add "
                f"--{opposite}-is-better-for {shlex.quote(metric)}."
            )
    return notes


def _validate_unique_cells(cells: Sequence[ScoreCell], path: Path) -> None:
    line_numbers = {}
    for cell in cells:
        key = (cell.metric, cell.arm, cell.seed, cell.fold)
        if key in line_numbers:
            raise InputError(
                f"{path}, lines {line_numbers[key]} and {cell.line_number}: {cell.arm} has "
                f"{_format_cell_name(cell)} twice. Keep one score for each arm and seed."
            )
        line_numbers[key] = cell.line_number


def _convert_margins(
    settings: CompareSettings, metrics: Mapping[str, MetricInfo], percent_metrics: Collection[str]
) -> tuple[CompareSettings, list[str]]:
    """Return the settings with the margins of `percent_metrics` as fractions, and notes on them."""
    if isinstance(settings.margin, dict):
        margins = {
            match_name(name, metrics, "metric"): margin for name, margin in settings.margin.items()
        }
        settings = settings.model_copy(update={"margin": margins})
    percent_infos = {metric: MetricInfo(unit=PERCENT) for metric in percent_metrics}
    validate_margins(settings, {**metrics, **percent_infos})
    margins = {}
    notes = []
    for metric in metrics:
        margin = settings.get_margin(metric)
        if margin is None:
            continue
        if metric in percent_metrics:
            notes.append(
                f"{metric}: the margin is {margin:g} in the table's percent, which is the "
                f"fraction {margin / 100:g} in --json, as for the scores."
            )
            margin /= 100
        margins[metric] = margin
    if notes:
        settings = settings.model_copy(update={"margin": margins})
    return settings, notes

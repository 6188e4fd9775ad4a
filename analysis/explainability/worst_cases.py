"""The test images that a model gets most wrong, and the arrays that `explain` stores for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data.common.hashing import hash_value
from ...data.targets import TargetType
from ...trainables.metric_names import FINAL_SUFFIX
from ...trainables.metrics import SampleOutputs
from ...trainables.metrics.classes import LABEL_TYPES
from ...trainables.metrics.regression import PREDICTED_OUTPUT, TRUE_OUTPUT
from ...trainables.store.manifest import RunRecord, get_metric_prefix
from ...trainables.tasks import Task
from ..results import Results
from .cases import CASE_COUNT, list_errors
from .explanation import ArrayRecord, find_test_split

MASK_METRIC = "dice"


@dataclass(frozen=True)
class WorstCases(ArrayRecord):
    """The n worst cases of one task, the worst first. Field names are the `.npz` file's keys."""

    images: np.ndarray
    """[n, D, D, 3] uint8."""
    names: np.ndarray
    """[n] image names."""
    folds: np.ndarray
    """[n]: the fold that tested each image, or -1 if all seeds share the split."""
    truths: np.ndarray
    """[n] classes or values, as text. Empty for a mask task, like `predictions`."""
    predictions: np.ndarray
    scores: np.ndarray
    """[n]: Dice, the probability of the prediction, or the signed error."""
    true_masks: np.ndarray
    """[n, mask classes, S, S] bool at the model's image size, or empty, like `predicted_masks`."""
    predicted_masks: np.ndarray
    mask_classes: np.ndarray
    """Empty unless there are several."""


class WorstCaseSource(NamedTuple):
    """The saved predictions from which one file of `WorstCases` is chosen."""

    arms: list[str]
    """The arms that share these models."""
    prefix: str
    is_final: bool
    """Whether the models are the arms' last checkpoints, rather than the task's own."""
    split: str
    runs: list[RunRecord]
    """Runs of the first arm, with disjoint test images."""
    path: Path
    """The file, which may not exist yet."""

    @property
    def checkpoint_metric(self) -> str:
        """The name by which a `RunRecord` finds these models' scores."""
        return self.prefix + FINAL_SUFFIX if self.is_final else self.prefix


class WorstCase(NamedTuple):
    """One image's prediction by `run`, which was neither trained nor selected on it."""

    run: RunRecord
    image: str
    truth: str
    prediction: str
    score: float


def list_worst_case_sources(results: Results) -> list[WorstCaseSource]:
    """Return a source for each task and arm with a finished run, merging arms that share models.

    It has the first seed or, in cross-validation, the first seed of each fold. The path depends on
    the weights and the splits, so a stale file is never shown.
    """
    unfinished = {(run.arm, run.seed) for run in results.unfinished_runs}
    runs_by_arm: dict[str, list[RunRecord]] = {}
    for run in results.manifest.runs:
        if (run.arm, run.seed) not in unfinished:
            runs_by_arm.setdefault(run.arm, []).append(run)
    sources: dict[Path, WorstCaseSource] = {}
    for prefix in results.tasks:
        for arm, runs in runs_by_arm.items():
            if source := _create_source(prefix, runs, results):
                sources.setdefault(source.path, source).arms.append(arm)
    return list(sources.values())


def select_worst_cases(source: WorstCaseSource, results: Results) -> list[WorstCase]:
    """Return up to `CASE_COUNT` distinct images, by the predictions that their scores came from."""
    task = results.tasks[source.prefix]
    candidates = []
    for run in source.runs:
        predictions = results.read_predictions(run, source.checkpoint_metric, source.split)
        assert predictions is not None, "`_create_source` keeps only scored runs"
        outputs = predictions.outputs[task.name]
        for index, severity, truth, prediction, score in _list_candidates(task, outputs):
            image = predictions.images[index]
            case = WorstCase(run, image, truth, prediction, score)
            # The digest keeps ties, such as missed masks, from all being in one class or fold.
            candidates.append(((-severity, hash_value(image)), case))
    cases: dict[str, WorstCase] = {}
    for _, case in sorted(candidates, key=lambda candidate: candidate[0]):
        cases.setdefault(case.image, case)
    return list(cases.values())[:CASE_COUNT]


def _create_source(
    prefix: str, runs: Sequence[RunRecord], results: Results
) -> WorstCaseSource | None:
    split = find_test_split(runs[0], prefix, results)
    if split is None:
        return None
    planned_metrics = [m for m in results.settings.metrics if get_metric_prefix(m) == prefix]
    is_final = bool(planned_metrics) and planned_metrics[0].endswith(FINAL_SUFFIX)
    is_cross_validated = results.manifest.is_cross_validated(split)
    first_runs: dict[int | None, RunRecord] = {}
    inputs: list[object] = [prefix]
    for run in runs:
        fold = run.fold if is_cross_validated else None
        score_id = run.find_score(prefix + FINAL_SUFFIX if is_final else prefix, split)
        if fold not in first_runs and score_id and results.read_score(*score_id):
            first_runs[fold] = run
            inputs.append([*score_id, results.stage_results[score_id.directory_name].checksum])
    if not first_runs:
        return None
    path = results.store.get_explanation_path(hash_value(inputs))
    return WorstCaseSource([], prefix, is_final, split, list(first_runs.values()), path)


def _list_candidates(
    task: Task, outputs: SampleOutputs
) -> list[tuple[int, float, str, str, float]]:
    """Return the sample index, severity, truth, prediction and score of each imperfect output."""
    if task.target_type in LABEL_TYPES:
        return [
            (index, confidence, *_format_error_classes(outputs, index, class_index), confidence)
            for index, class_index, confidence in list_errors(outputs)
        ]
    # An unannotated sample has NaN, which fails each comparison.
    if task.target_type == TargetType.MASK:
        scores = outputs.arrays[MASK_METRIC].tolist()
        return [(index, -score, "", "", score) for index, score in enumerate(scores) if score < 1]
    pairs = zip(outputs.arrays[TRUE_OUTPUT], outputs.arrays[PREDICTED_OUTPUT], strict=True)
    return [
        (index, abs(predicted - true), f"{true:.4g}", f"{predicted:.4g}", predicted - true)
        for index, (true, predicted) in enumerate(pairs)
        if abs(predicted - true) > 0
    ]


def _format_error_classes(outputs: SampleOutputs, index: int, class_index: int) -> tuple[str, str]:
    """Return the truth and the prediction of an error of `list_errors`."""
    name = outputs.classes[class_index]
    if outputs.labels.ndim == 1:
        return outputs.classes[outputs.labels[index]], name
    states = (f"{name} present", f"{name} absent")
    return states if outputs.labels[index, class_index] else (states[1], states[0])

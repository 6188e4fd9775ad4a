"""A scoring job: a done stage's per-image predictions and metrics on held-out splits."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np
from torch import Tensor

from ...data.common.atomic_io import write_json
from ...data.dataset_split import DatasetSplit
from ...data.targets import BINARY_LABEL, TargetType
from ..metrics import SampleOutputs
from ..metrics.operating_point import THRESHOLD_OUTPUT, select_threshold
from ..model_builder import read_source_result
from ..stage import Stage
from ..store import CorruptFileError, Store
from ..store.records import METRIC_SET_VERSION, ScoreRecord
from ..tasks import Task
from ..tasks.segmentation import EMPTY_OUTPUT
from .evaluator import evaluate_split, is_center_cropped, iterate_split_batches, load_stage_model
from .native_scorer import NativeScorer
from .predictions import Predictions, read_predictions, write_predictions
from .thresholds import select_validation_split


def score_stage(
    stage: Stage,
    splits: Sequence[DatasetSplit],
    store: Store,
    thread_count: int = 1,
    planned_splits: Sequence[DatasetSplit] | None = None,
) -> None:
    """Write a done stage's per-image predictions and metrics on each of `splits`.

    Thresholds come from the validation splits among `planned_splits`, by default `splits`.
    """
    validation_splits = [each for each in planned_splits or splits if each.name == "validation"]
    scorer = _StageScorer(stage, store, thread_count, validation_splits)
    for split in sorted(splits, key=lambda each: each.name != "validation"):
        scorer.score_split(split)


class _StageScorer:
    def __init__(
        self,
        stage: Stage,
        store: Store,
        thread_count: int,
        validation_splits: Sequence[DatasetSplit],
    ) -> None:
        self._stage = stage
        self._store = store
        self._thread_count = thread_count
        self._validation_splits = validation_splits
        self._result = read_source_result(stage, store)
        weights_path = store.get_stage_files(stage.directory_name).weights_path
        self._model, self._context = load_stage_model(stage, weights_path, thread_count)

    def score_split(self, split: DatasetSplit) -> Predictions:
        """Write the split's files, and return its predictions.

        A stored score that only lacks newer metrics keeps its values, as another device or
        thread count would round them differently.
        """
        predictions = self._predict_split(split)
        files = self._store.get_score_files(self._stage.directory_name, split.id)
        stored_metrics = {}
        score = files.read_score(self._result, self._stage.plugins)
        if score and score.lacks_metrics and (stored := self._read_predictions(split)):
            stored_metrics = score.metrics
            stored_arrays = {name: outputs.arrays for name, outputs in stored.outputs.items()}
            predictions = _update_arrays(predictions, stored_arrays)
        else:
            # The metrics file marks the pair as complete, so it is removed first and written last.
            files.metrics_path.unlink(missing_ok=True)
        predictions = _update_arrays(predictions, self._select_thresholds(split, predictions))
        write_predictions(predictions, files.predictions_path)
        metrics = predictions.compute_metrics() | stored_metrics
        score = ScoreRecord(
            images=len(split),
            empty_masks=_count_empty_masks(predictions),
            metrics=metrics,
            weights_checksum=self._result.checksum,
            metrics_digest=self._stage.plugins.hash_metrics(metrics),
            metric_set_version=METRIC_SET_VERSION,
        )
        write_json(files.metrics_path, asdict(score))
        return predictions

    def _predict_split(self, split: DatasetSplit) -> Predictions:
        stage, context = self._stage, self._context
        scorers: dict[str, NativeScorer] = {}

        def score_masks(task: Task, logits: Tensor) -> None:
            # The prediction for a crop does not cover the original mask.
            if task.target_type != TargetType.MASK or is_center_cropped(split, stage.train):
                return
            if task.name not in scorers:
                head = stage.checkpoint_heads[task.get_head_name(split.target_schema)]
                scorers[task.name] = NativeScorer(task, head.schema, split, executor)
            scorers[task.name].submit_batch(logits)

        with context.apply_settings(), ThreadPoolExecutor(self._thread_count) as executor:
            batches = iterate_split_batches(split, stage.train, context)
            tasks = stage.task_table.values()
            evaluation = evaluate_split(
                self._model, split, batches, context, tasks, observe_logits=score_masks
            )
            arrays = {name: scorer.collect_outputs() for name, scorer in scorers.items()}
        return _update_arrays(evaluation.predictions, arrays)

    def _select_thresholds(
        self, split: DatasetSplit, predictions: Predictions
    ) -> dict[str, dict[str, np.ndarray]]:
        """Return the threshold output of each task with a binary target, by task name."""
        arrays = {}
        for task in predictions.list_tasks():
            if task.target != BINARY_LABEL:
                continue
            if split.name == "validation":
                source = predictions
            elif other := select_validation_split(
                self._stage, task, split, self._validation_splits
            ):
                source = self._read_predictions(other) or self.score_split(other)
            else:
                continue
            threshold = select_threshold(source.outputs[task.name])
            if threshold is not None:
                arrays[task.name] = {THRESHOLD_OUTPUT: np.full(len(split), threshold)}
        return arrays

    def _read_predictions(self, split: DatasetSplit) -> Predictions | None:
        """Return the stored predictions of the present weights, unless they are corrupt."""
        files = self._store.get_score_files(self._stage.directory_name, split.id)
        with suppress(CorruptFileError):
            if score := files.read_score(self._result, self._stage.plugins):
                files.validate_predictions(score)
                return read_predictions(files.predictions_path, self._stage.task_table)
        return None


def _update_arrays(
    predictions: Predictions, arrays_by_task: Mapping[str, Mapping[str, np.ndarray]]
) -> Predictions:
    outputs = {
        name: SampleOutputs({**each.arrays, **arrays_by_task.get(name, {})}, each.classes)
        for name, each in predictions.outputs.items()
    }
    return replace(predictions, outputs=outputs)


def _count_empty_masks(predictions: Predictions) -> int:
    arrays = (outputs.arrays for outputs in predictions.outputs.values())
    counts = (int((each[EMPTY_OUTPUT] == 1).sum()) for each in arrays if EMPTY_OUTPUT in each)
    return max(counts, default=0)

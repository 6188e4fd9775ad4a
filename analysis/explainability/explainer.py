"""Computes an `Explanation` from a stage's checkpoints and its data."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data.common.parallel import get_cpu_count
from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType
from ...trainables.evaluation.evaluator import (
    evaluate_split,
    iterate_split_batches,
    load_stage_model,
)
from ...trainables.metrics import SampleOutputs
from ...trainables.metrics.centroids import FEATURES_OUTPUT, compute_centroid_distances
from ...trainables.stage import Stage
from ...trainables.tasks import Task
from .cases import Cases, find_confident_errors
from .explanation import Explanation
from .saliency import compute_smoothed_cam

DISPLAY_SIZE = 160
_MAX_EMBEDDED_SAMPLES = 2000


class Checkpoint(NamedTuple):
    """The weights file of a stage after `epoch`."""

    epoch: int
    path: Path
    is_other_run: bool = False
    """Whether it is from a repetition of the stage that did not reproduce the scored weights."""


class PredictedMasks(NamedTuple):
    """The fields `masks` and `mask_classes` of an `Explanation`."""

    masks: np.ndarray
    classes: Sequence[str] = ()


class _CheckpointExplainer:
    """A loaded checkpoint of a stage, applied to one of its tasks."""

    def __init__(self, stage: Stage, task: Task, weights_path: Path) -> None:
        self._stage = stage
        self._task = task
        self._model, self._context = load_stage_model(stage, weights_path, get_cpu_count())

    def compute_outputs(self, split: DatasetSplit) -> SampleOutputs:
        """Return the task's per-sample outputs on `split`."""
        # Without masks, no Grad-CAM of every sample is computed as a diagnostic.
        split = replace(split, samples=tuple(sample._replace(masks=()) for sample in split.samples))
        with self._context.apply_settings():
            batches = iterate_split_batches(split, self._stage.train, self._context)
            evaluation = evaluate_split(self._model, split, batches, self._context, [self._task])
        return evaluation.predictions.outputs[self._task.name]

    def compute_cams(self, split: DatasetSplit, cases: Cases) -> np.ndarray:
        """Return an [H, H] map for each of `cases`, which index `split`."""
        head_name = self._task.get_head_name(split.target_schema)
        image_size = self._stage.data.image_size
        images = split.cache.load_images()
        cams = []
        with self._context.apply_settings():
            for index, target_class in zip(*cases, strict=True):
                image = images[split.cache.rows[split.samples[index].image]]
                cam = compute_smoothed_cam(
                    self._model, self._task, head_name, image, image_size, target_class
                )
                cams.append(cam)
        return np.array(cams, np.float16)


def explain_stage(
    stage: Stage,
    task: Task,
    checkpoints: Sequence[Checkpoint],
    held_out: DatasetSplit,
    validation: DatasetSplit,
    cases: Cases,
    predicted: PredictedMasks,
) -> Explanation:
    """Return the Grad-CAMs, embeddings and centroid distances of `task` at `checkpoints`.

    The last checkpoint is the best one. `held_out` has only labelled samples, which `cases` index.
    """
    is_label_set = task.target_type == TargetType.LABEL_SET
    embedded_indices = np.random.default_rng(0).permutation(len(held_out))[:_MAX_EMBEDDED_SAMPLES]
    cams = []
    embeddings = []
    distances = []

    def append_checkpoint(checkpoint: Checkpoint) -> tuple[_CheckpointExplainer, SampleOutputs]:
        explainer = _CheckpointExplainer(stage, task, checkpoint.path)
        outputs = explainer.compute_outputs(held_out)
        cams.append(explainer.compute_cams(held_out, cases))
        embeddings.append(_compute_tsne(outputs.arrays[FEATURES_OUTPUT][embedded_indices]))
        if not is_label_set:
            distances.append(_compute_distance_matrix(explainer.compute_outputs(validation)))
        return explainer, outputs

    for checkpoint in checkpoints[:-1]:
        append_checkpoint(checkpoint)
    best_explainer, best_outputs = append_checkpoint(checkpoints[-1])
    labels = best_outputs.labels
    probabilities = best_outputs.probabilities
    errors = find_confident_errors(best_outputs)
    if is_label_set:
        case_answers = probabilities[cases.sample_indices, cases.class_indices]
        error_labels = np.array(errors.class_indices, int)
        labels = _group_label_sets(labels)
    else:
        case_answers = probabilities[cases.sample_indices].argmax(1)
        error_labels = labels[errors.sample_indices]
    case_images, true_masks = _render_samples(held_out, cases.sample_indices)
    error_images, _ = _render_samples(held_out, errors.sample_indices)
    mask_classes = held_out.cache.mask_coding.class_names
    return Explanation(
        epochs=np.array([checkpoint.epoch for checkpoint in checkpoints]),
        classes=np.array(best_outputs.classes),
        cases=case_images,
        case_labels=np.array(cases.class_indices, int),
        case_answers=case_answers,
        cams=np.array(cams),
        masks=predicted.masks,
        errors=error_images,
        error_labels=error_labels,
        error_probabilities=probabilities[errors.sample_indices],
        error_cams=best_explainer.compute_cams(held_out, errors),
        embeddings=np.array(embeddings),
        embedded_labels=labels[embedded_indices],
        distances=np.array(distances),
        other_run_epochs=np.array([c.epoch for c in checkpoints if c.is_other_run], int),
        mask_classes=np.array(predicted.classes, str),
        true_mask_classes=np.array(mask_classes if len(mask_classes) > 1 else (), str),
        true_masks=true_masks,
        is_label_set=np.array(is_label_set),
    )


def _group_label_sets(labels: np.ndarray) -> np.ndarray:
    """Return [N] indices of `Explanation.embedded_classes` for [N, findings] labels."""
    counts = labels.sum(1)
    finding_count = labels.shape[1]
    return np.where(counts == 1, labels.argmax(1), finding_count + (counts > 1))


def _compute_distance_matrix(outputs: SampleOutputs) -> np.ndarray:
    class_count = len(outputs.classes)
    matrix = np.full((class_count, class_count), np.nan)
    distances = compute_centroid_distances(outputs.arrays[FEATURES_OUTPUT], outputs.labels)
    for pair, distance in distances.items():
        matrix[pair] = distance
    return matrix


def _render_samples(split: DatasetSplit, indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return [n, D, D, 4] images with the union of their masks, and the [n, K, D, D] masks."""
    rendered = [split.cache.render_sample(split.samples[index], DISPLAY_SIZE) for index in indices]
    images = [np.dstack([image, 255 * masks.any(0)]) for image, masks in rendered]
    return np.array(images, np.uint8), np.array([masks for _, masks in rendered], bool)


def _compute_tsne(features: np.ndarray) -> np.ndarray:
    """Return [N, 2] coordinates, all zero if there are too few or only identical features."""
    with warnings.catch_warnings():  # the import is slow, and adds warnings filters
        from sklearn.manifold import TSNE

    if len(features) < 4 or not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2), np.float32)
    perplexity = min(30, (len(features) - 1) // 3)
    return TSNE(perplexity=perplexity, random_state=0).fit_transform(features)

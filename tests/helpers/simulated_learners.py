"""Simulated patients, and learners that train on them in milliseconds.

Each image exists in two views, one for each arm. Unless `signal_loss` weakens the second, the
views are exchangeable, so the arms are equally good in the population.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, softmax

from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.metrics.overlap import compute_dice

CLASSES = ("common", "frequent", "rare")
_FEATURE_COUNT = 6
_HIDDEN_COUNT = 8
_IMAGE_SIZE = 8
_STEP_COUNT = 40
_BATCH_SIZE = 16


class Images(NamedTuple):
    """[N] patient indices, [N, ...] targets, and their [views, N, ...] inputs."""

    groups: np.ndarray
    targets: np.ndarray
    inputs: np.ndarray


class Learner(NamedTuple):
    task_name: str
    draw_images: Callable[[np.random.Generator, np.ndarray, float], Images]
    train_models: Callable[..., list[Callable[[np.ndarray, np.ndarray], SampleOutputs]]]
    """From a generator, inputs, targets and each model's training rows to the trained models."""


def list_patient_classes(patient_count: int, rare_count: int) -> np.ndarray:
    """Return each patient's class, in fixed proportions as after a stratified split."""
    frequent_count = (patient_count - rare_count) // 3
    counts = [patient_count - rare_count - frequent_count, frequent_count, rare_count]
    return np.repeat(np.arange(len(CLASSES)), counts)


def _draw_groups(rng: np.random.Generator, patient_count: int) -> np.ndarray:
    """A patient has 1 to 10 images, 2.5 on average."""
    return np.repeat(np.arange(patient_count), rng.geometric(0.4, patient_count).clip(max=10))


def _draw_features(rng: np.random.Generator, classes: np.ndarray, signal_loss: float) -> Images:
    groups = _draw_groups(rng, len(classes))
    labels = classes[groups]
    shared_effects = rng.normal(0, 0.6, (len(classes), _FEATURE_COUNT))
    view_effects = rng.normal(0, 0.6, (2, len(classes), _FEATURE_COUNT))
    noise = rng.normal(0, 0.5, (2, len(groups), _FEATURE_COUNT))
    signals = 1.6 * np.eye(len(CLASSES), _FEATURE_COUNT)[labels]
    strengths = np.array([1, 1 - signal_loss])[:, None, None]
    inputs = strengths * signals + (shared_effects + view_effects)[:, groups] + noise
    return Images(groups, labels, inputs)


def _draw_lesions(rng: np.random.Generator, classes: np.ndarray, signal_loss: float) -> Images:
    """Discs in noise. Those of the rare class are small and faint."""
    groups = _draw_groups(rng, len(classes))
    scales = np.where(classes == CLASSES.index("rare"), 0.6, 1)
    radii = (scales * rng.uniform(1.7, 3, len(classes)))[groups, None, None]
    rows, columns = rng.uniform(2.5, _IMAGE_SIZE - 3.5, (2, len(groups), 1, 1))
    grid = np.arange(_IMAGE_SIZE)
    masks = (grid[:, None] - rows) ** 2 + (grid - columns) ** 2 < radii**2
    contrasts = scales * rng.lognormal(0.7, 0.3, (2, len(classes))) * [[1], [1 - signal_loss]]
    brightness = rng.normal(0, 0.3, (2, len(classes)))
    pixels = rng.standard_normal((2, *masks.shape), np.float32)
    pixels += contrasts[:, groups, None, None] * masks + brightness[:, groups, None, None]
    smoothing = np.float32(np.abs(grid[:, None] - grid) <= 1) / 3
    features = [pixels, smoothing @ pixels @ smoothing, np.ones_like(pixels)]
    return Images(groups, masks, np.stack(features, -1))


def _draw_batches(rng: np.random.Generator, model_rows: Sequence[np.ndarray], batch_size: int):
    """Return [steps, models, batch] rows, in an order of each model's own."""
    return np.stack([rng.choice(rows, (_STEP_COUNT, batch_size)) for rows in model_rows], 1)


def _train_networks(rng, inputs, labels, model_rows):
    """One hidden layer, by SGD on the class-weighted cross-entropy. All models step together."""
    model_count = len(model_rows)
    first = rng.normal(0, 0.4, (model_count, _FEATURE_COUNT, _HIDDEN_COUNT))
    second = rng.normal(0, 0.4, (model_count, _HIDDEN_COUNT, len(CLASSES)))
    bias = np.zeros((model_count, 1, len(CLASSES)))
    step_sizes = 0.4 / _BATCH_SIZE * np.sqrt(len(labels) / len(CLASSES) / np.bincount(labels))
    one_hot = np.eye(len(CLASSES))
    for rows in _draw_batches(rng, model_rows, _BATCH_SIZE):
        hidden = np.tanh(inputs[rows] @ first)
        errors = softmax(hidden @ second + bias, -1) - one_hot[labels[rows]]
        errors *= step_sizes[labels[rows], None]
        first -= inputs[rows].mT @ (errors @ second.mT * (1 - hidden**2))
        second -= hidden.mT @ errors
        bias -= errors.sum(1, keepdims=True)

    def create_model(index):
        def predict(test_inputs, test_labels):
            logits = np.tanh(test_inputs @ first[index]) @ second[index] + bias[index]
            arrays = {"labels": test_labels, "probabilities": softmax(logits, -1)}
            return SampleOutputs(arrays, CLASSES)

        return predict

    return list(map(create_model, range(model_count)))


def _train_pixel_classifiers(rng, inputs, masks, model_rows):
    """Logistic regression on a pixel's own and smoothed intensity, by SGD."""
    model_count, feature_count = len(model_rows), inputs.shape[-1]
    weights = rng.normal(0, 0.5, (model_count, feature_count, 1)).astype(np.float32)
    for rows in _draw_batches(rng, model_rows, 2):
        pixels = inputs[rows].reshape(model_count, -1, feature_count)
        errors = expit(pixels @ weights) - masks[rows].reshape(model_count, -1, 1)
        weights -= pixels.mT @ errors / pixels.shape[1]

    def create_model(model_weights):
        def predict(test_inputs, test_masks):
            logits = test_inputs.reshape(-1, feature_count) @ model_weights
            predicted = torch.from_numpy(logits.reshape(test_masks.shape) > 0)
            scores = compute_dice(predicted[:, None], torch.from_numpy(test_masks)[:, None])
            return SampleOutputs({"dice": scores[:, 0].numpy()})

        return predict

    return list(map(create_model, weights))


NETWORK = Learner("multiclass", _draw_features, _train_networks)
PIXEL_CLASSIFIER = Learner("segmentation", _draw_lesions, _train_pixel_classifiers)

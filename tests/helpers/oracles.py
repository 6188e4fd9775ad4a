"""The values that scikit-learn and MONAI give for stagesweep's metrics."""

import functools
import importlib
import warnings
from unittest import mock

import numpy as np
import torch
from sklearn import metrics as sklearn_metrics


@functools.cache
def import_monai_metrics():
    """MONAI 1.6 decorates some networks for TorchScript, which torch 2.16 no longer has."""
    decorators = dict.fromkeys(("interface", "script"), lambda definition: definition)
    # MONAI also replaces `warnings.showwarning`, which this restores.
    with warnings.catch_warnings(), mock.patch.multiple(torch.jit, create=True, **decorators):
        return importlib.import_module("monai.metrics")


def compute_monai_mask_scores(predicted, true):
    """Return each metric's [classes] scores of [classes, H, W] bool masks, none of them empty."""
    monai = import_monai_metrics()
    masks = [torch.tensor(each)[None].float() for each in (predicted, true)]
    scores = {
        "native_iou": monai.compute_iou(*masks),
        "native_dice": monai.compute_dice(*masks),
        "hd95": monai.compute_hausdorff_distance(*masks, include_background=True, percentile=95),
        "nsd": monai.compute_surface_dice(*masks, [2] * len(true), include_background=True),
    }
    return {name: values[0].numpy() for name, values in scores.items()}


def compute_monai_ece(probabilities, outcomes, counts):
    """Return the calibration error in 15 bins, with each row repeated `counts` times."""
    arrays = (np.repeat(each, counts.astype(int), axis=0) for each in (probabilities, outcomes))
    tensors = (torch.tensor(each).float().reshape(1, 1, -1) for each in arrays)
    return import_monai_metrics().CalibrationErrorMetric(num_bins=15)(*tensors).item()


def compute_class_label_scores(outputs, weights):
    """Return metrics by name for labelled `outputs` that have every class, under [N] `weights`."""
    labels, probabilities = outputs.labels, outputs.probabilities
    predicted = probabilities.argmax(1)
    one_hot = np.eye(len(outputs.classes))[labels]
    weighting = {"sample_weight": weights}
    matrices = sklearn_metrics.multilabel_confusion_matrix(labels, predicted, **weighting)
    aucs = sklearn_metrics.roc_auc_score(one_hot, probabilities, average=None, **weighting)
    aps = sklearn_metrics.average_precision_score(one_hot, probabilities, average=None, **weighting)
    if len(outputs.classes) == 2:
        ece = compute_monai_ece(probabilities[:, 1], labels, weights)
    else:
        ece = compute_monai_ece(probabilities.max(1), predicted == labels, weights)
    return {
        "mcc": sklearn_metrics.matthews_corrcoef(labels, predicted, **weighting),
        "brier": sklearn_metrics.brier_score_loss(labels, probabilities, **weighting),
        "ece": ece,
        "macro_specificity": (matrices[:, 0, 0] / matrices[:, 0].sum(1)).mean(),
        "macro_auc": aucs.mean(),
        "macro_ap": aps.mean(),
        **{f"auc.{name}": value for name, value in zip(outputs.classes, aucs, strict=True)},
        **{f"ap.{name}": value for name, value in zip(outputs.classes, aps, strict=True)},
    }

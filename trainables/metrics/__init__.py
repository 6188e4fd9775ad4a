"""The table of metrics, in the order in which results list them. Nothing here imports torch."""

from ...data.targets import TargetType
from ..parts import import_part
from .base import Metric, SampleOutputs

METRICS: dict[str, Metric] = {
    "iou": import_part(__name__, "overlap:IOU"),
    "dice": import_part(__name__, "overlap:DICE"),
    "dice_nonempty": import_part(__name__, "overlap:DICE_NONEMPTY"),
    "native_iou": import_part(__name__, "native:NATIVE_IOU"),
    "native_dice": import_part(__name__, "native:NATIVE_DICE"),
    "hd95": import_part(__name__, "native:HD95"),
    "nsd": import_part(__name__, "native:NSD"),
    "cam_in_mask": import_part(__name__, "cam_in_mask:CAM_IN_MASK"),
    "accuracy": import_part(__name__, "confusion:ACCURACY"),
    "balanced_accuracy": import_part(__name__, "confusion:BALANCED_ACCURACY"),
    "macro_precision": import_part(__name__, "confusion:MACRO_PRECISION"),
    "macro_recall": import_part(__name__, "confusion:MACRO_RECALL"),
    "macro_specificity": import_part(__name__, "confusion:MACRO_SPECIFICITY"),
    "macro_f1": import_part(__name__, "confusion:MACRO_F1"),
    "macro_auc": import_part(__name__, "auc:MACRO_AUC"),
    "weighted_auc": import_part(__name__, "auc:WEIGHTED_AUC"),
    "macro_ap": import_part(__name__, "average_precision:MACRO_AP"),
    "mcc": import_part(__name__, "confusion:MCC"),
    "brier": import_part(__name__, "calibration:BRIER"),
    "ece": import_part(__name__, "calibration:ECE"),
    "micro_precision": import_part(__name__, "confusion:MICRO_PRECISION"),
    "micro_recall": import_part(__name__, "confusion:MICRO_RECALL"),
    "micro_f1": import_part(__name__, "confusion:MICRO_F1"),
    "subset_accuracy": import_part(__name__, "label_errors:SUBSET_ACCURACY"),
    "hamming_loss": import_part(__name__, "label_errors:HAMMING_LOSS"),
    "sensitivity": import_part(__name__, "confusion:SENSITIVITY"),
    "specificity": import_part(__name__, "confusion:SPECIFICITY"),
    "sensitivity_at_95_specificity": import_part(__name__, "operating_point:SENSITIVITY"),
    "specificity_at_95_specificity": import_part(__name__, "operating_point:SPECIFICITY"),
    "auc": import_part(__name__, "auc:AUC"),
    "ap": import_part(__name__, "average_precision:AP"),
    "precision": import_part(__name__, "confusion:PRECISION"),
    "recall": import_part(__name__, "confusion:RECALL"),
    "f1": import_part(__name__, "confusion:F1"),
    "mae": import_part(__name__, "regression:MAE"),
    "rmse": import_part(__name__, "regression:RMSE"),
    "r2": import_part(__name__, "regression:R2"),
    "centroid_mean_distance": import_part(__name__, "centroids:CENTROID_MEAN_DISTANCE"),
    "centroid_min_distance": import_part(__name__, "centroids:CENTROID_MIN_DISTANCE"),
}

_SECONDARY_LABEL_METRICS = ("macro_specificity", "brier", "ece")
SECONDARY_METRICS: dict[TargetType, tuple[str, ...]] = {
    TargetType.MASK: ("dice_nonempty", "native_iou", "native_dice", "hd95", "nsd"),
    TargetType.CLASS_LABEL: (
        *_SECONDARY_LABEL_METRICS,
        *("macro_ap", "mcc", "auc", "ap"),
        *("sensitivity_at_95_specificity", "specificity_at_95_specificity"),
    ),
    TargetType.LABEL_SET: _SECONDARY_LABEL_METRICS,
    TargetType.SCALAR: (),
}
"""The metrics that stored histories may lack, and whose names existing plug-ins may have.

An epoch validates one only if its stage selects on it, and a plug-in of its name replaces it.
"""

__all__ = ["METRICS", "SECONDARY_METRICS", "Metric", "SampleOutputs"]

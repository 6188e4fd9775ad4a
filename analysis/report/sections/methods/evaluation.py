"""The paragraphs that define each reported metric."""

from collections.abc import Iterable, Iterator

from .....data.common.formatting import join_words
from .....data.targets import TargetType
from .....trainables.metrics.calibration import BIN_COUNT
from .....trainables.metrics.native import NSD_TOLERANCE, NativeScores
from .....trainables.plugins.references import get_part_name
from .....trainables.tasks import Task
from ....metric_info import split_metric_name
from ...report_data import ReportData
from ..scores import list_main_metrics

_SENSITIVITY = "Sensitivity is the share of a class's images that were predicted as that class."
_SPECIFICITY = (
    "Specificity is the share of the images outside a class that were not assigned to it."
)
_POSITIVE_CLASS = "With two classes, sensitivity and specificity refer to the positive one."
_PRECISION = (
    "Precision is the share of a class's predictions that were correct, and 0 if it had none."
)
_F1 = "F1 is the harmonic mean of precision and sensitivity."
_AUC = (
    "AUC is the area under the ROC curve of one class against the rest, or the unweighted mean "
    "of those of all classes."
)
_AP = "AP is the average precision, the area under the stepwise precision-recall curve."
_MACRO = "A macro score is the unweighted mean over the classes that occur in the scored images."
_MICRO = "A micro score counts all pairs of an image and a finding together."
_IOU = "IoU is the intersection of the predicted and the true mask over their union."
_DICE = "Dice is twice the intersection of the predicted and the true mask over their total area."
_OPERATING_POINT = (
    "For the scores at 95% validation specificity, each model's threshold was the lowest that "
    "gave at least that specificity on its validation split."
)
_CENTROIDS = "Centroid distances are between the classes' means of the pooled features."
DEFINITIONS: dict[str, tuple[str, ...]] = {
    "iou": (_IOU,),
    "dice": (_DICE,),
    "dice_nonempty": (_DICE, "Dice on non-empty masks omits the images whose true mask is empty."),
    "native_iou": (_IOU,),
    "native_dice": (_DICE,),
    "hd95": (
        "HD95 is the larger of the two directed 95th percentiles of the distances between the "
        "masks' borders, in pixels: 0 if both masks are empty, and the image's diagonal if one is.",
    ),
    "nsd": (
        f"NSD, the normalized surface Dice, is the share of both borders within {NSD_TOLERANCE} "
        "pixels of the other: 1 if both masks are empty, and 0 if one is.",
    ),
    "cam_in_mask": ("The share of the true class's Grad-CAM inside the true mask was averaged.",),
    "accuracy": ("Accuracy is the share of images whose predicted class was the true one.",),
    "balanced_accuracy": (_SENSITIVITY, "Balanced accuracy is the classes' mean sensitivity."),
    "macro_precision": (_PRECISION, _MACRO),
    "macro_recall": (_SENSITIVITY, _MACRO),
    "macro_specificity": (_SPECIFICITY, _MACRO),
    "macro_f1": (_PRECISION, _SENSITIVITY, _F1, _MACRO),
    "macro_auc": (_AUC,),
    "weighted_auc": (_AUC, "The weighted AUC weights each class by its number of images."),
    "macro_ap": (_AP, _MACRO),
    "mcc": ("MCC is the Matthews correlation coefficient of the predicted and the true classes.",),
    "brier": (
        "The Brier score is the mean squared error of the predicted probabilities, summed over "
        "the classes if an image has one of three or more.",
    ),
    "ece": (
        "ECE, the expected calibration error, is the gap between the mean probability and the "
        f"observed frequency in {BIN_COUNT} bins of equal width, weighted by their sizes.",
    ),
    "micro_precision": (_PRECISION, _MICRO),
    "micro_recall": (_SENSITIVITY, _MICRO),
    "micro_f1": (_PRECISION, _SENSITIVITY, _F1, _MICRO),
    "subset_accuracy": ("Subset accuracy is the share of images with exactly the true findings.",),
    "hamming_loss": ("The Hamming loss is the share of wrong pairs of an image and a finding.",),
    "sensitivity": (_SENSITIVITY, _POSITIVE_CLASS),
    "specificity": (_SPECIFICITY, _POSITIVE_CLASS),
    "sensitivity_at_95_specificity": (_SENSITIVITY, _SPECIFICITY, _OPERATING_POINT),
    "specificity_at_95_specificity": (_SPECIFICITY, _OPERATING_POINT),
    "auc": (_AUC,),
    "ap": (_AP,),
    "precision": (_PRECISION,),
    "recall": (_SENSITIVITY,),
    "f1": (_PRECISION, _SENSITIVITY, _F1),
    "mae": ("MAE is the mean absolute error, in the unit of the target.",),
    "rmse": ("RMSE is the root of the mean squared error, in the unit of the target.",),
    "r2": ("R² is one minus the mean squared error over the variance of the true values.",),
    "centroid_mean_distance": (_CENTROIDS,),
    "centroid_min_distance": (_CENTROIDS,),
}
_DECISION_RULES = {
    TargetType.CLASS_LABEL: "An image's predicted class was its most probable one.",
    TargetType.LABEL_SET: "A finding, or class, was predicted if its probability exceeded 0.5.",
}


def describe_metrics(data: ReportData) -> tuple[list[str], list[str]]:
    """Return the sentences on the main tables' metrics, and those on the further ones."""
    results = data.results
    scored = [metric for split in results.reported_splits for metric in results.get_scores(split)]
    main_metrics = [metric for metric in list_main_metrics(data) if metric in scored]
    if not main_metrics:
        return [], []
    checkpoints = "the selected checkpoint of its own stage"
    if any(map(results.has_later_stage, main_metrics)):
        checkpoints += ", and as final model at that of the arm's last stage"
    sentences = [
        f"On the images that had its annotation, each task was scored at {checkpoints}.",
        "Models were not ensembled.",
    ]
    for prefix, task in results.tasks.items():
        names = [parts[1] for parts in map(split_metric_name, scored) if parts[0] == prefix]
        if names:
            sentences += _describe_task(data, task, names)
    sentences = list(dict.fromkeys([*sentences, *_define_metrics(data, main_metrics)]))
    definitions = _define_metrics(
        data, [each for each in scored if not _is_explanatory(data, each)]
    )
    further_sentences = [each for each in dict.fromkeys(definitions) if each not in sentences]
    if further_sentences:
        further_sentences.insert(0, "We also report these exploratory measures.")
    return sentences, further_sentences


def _is_explanatory(data: ReportData, metric: str) -> bool:
    prefix, name, _ = split_metric_name(metric)
    definition = data.results.tasks[prefix].metrics.get(name)
    return definition is None or definition.is_explanatory


def _define_metrics(data: ReportData, metrics: Iterable[str]) -> Iterator[str]:
    results = data.results
    for prefix, name, _ in map(split_metric_name, metrics):
        references = results.manifest.plugins.metrics.get(results.tasks[prefix].name, ())
        if name in DEFINITIONS and name not in map(get_part_name, references):
            yield from DEFINITIONS[name]
        else:
            yield f"Custom code computed the {results.describe_metric(f'{prefix}.{name}').name}."


def _describe_task(data: ReportData, task: Task, names: list[str]) -> Iterator[str]:
    if task.target_type in _DECISION_RULES:
        yield _DECISION_RULES[task.target_type]
    if task.target_type != TargetType.MASK:
        return
    native_names = [task.metrics[n].display_name for n in names if n in NativeScores._fields]
    sentence = "Masks were scored image by image at the input size"
    if native_names:
        sentence += f" (for {join_words(dict.fromkeys(native_names))}, at the image's own size)"
    yield f"{sentence}, and the scores averaged."
    if any("mask_classes" in each for source in data.sources for each in source["splits"].values()):
        yield "An image's score is the mean over the classes in its true or its predicted mask."
    yield "An empty prediction of an empty mask has an overlap of 1."

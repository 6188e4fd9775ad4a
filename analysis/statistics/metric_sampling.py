"""How a metric's sampling variance follows from a split's groups, before any prediction exists."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...data.dataset_split import DatasetSplit
from ...data.targets import TargetType, get_target_type
from ...trainables.metrics.classes import encode_one_hot
from .detectable import RATE, SCORE, STANDARDIZED, Assumption
from .population import GroupSupport

# Precision and F1 are treated like recall, as the errors on a rare class drive all three.
_CLASS_RATES = {"balanced_accuracy", "macro_recall", "macro_precision", "macro_f1"}
_CLASS_RATES |= {"recall", "precision", "f1", "sensitivity", "specificity"}
_RATES = {"accuracy", "subset_accuracy", *_CLASS_RATES}
_RANK_SCORES = {"auc", "macro_auc", "weighted_auc"}
_SCORES = {"iou", "dice", "dice_nonempty", "native_iou", "native_dice", "nsd", *_RANK_SCORES}
_BINARY_CLASS_INDICES = {"specificity": 0, "sensitivity": 1}


class MetricSampling(NamedTuple):
    """A metric's dependence on the groups of one split."""

    variance_factor: float
    """The metric's variance if each group's own is 1, or NaN if the metric is undefined."""
    support: GroupSupport


def get_assumption(name: str) -> Assumption:
    """Return the assumption for a metric without its prefix and class, such as `recall`."""
    if name in _RATES:
        return RATE
    return SCORE if name in _SCORES else STANDARDIZED


def compute_sampling(
    split: DatasetSplit, target: str, name: str, class_name: str
) -> MetricSampling:
    """Return the sampling of the metric `name`, of one class if `class_name` is not empty.

    The images of a group are assumed to agree, so that they count as one patient.
    """
    is_valid = split.get_valid(target)
    groups = [sample.group for sample in compress(split.samples, is_valid)]
    classes = _select_classes(split, target, name, class_name)
    members = {each: mask[is_valid] for each, mask in classes.items() if mask[is_valid].any()}
    if not groups or (classes and not members):
        return MetricSampling(math.nan, GroupSupport(len(set(groups)), 0))

    def compute_factor(mask: np.ndarray) -> float:
        return _compute_mean_variance(compress(groups, mask))

    factor = _compute_mean_variance(groups)
    if name in _RANK_SCORES or name in _CLASS_RATES or name == "dice_nonempty":
        masks = list(members.values())
        factors = np.array([compute_factor(mask) for mask in masks])
        if name in _RANK_SCORES:
            factors += [compute_factor(~mask) for mask in masks]
        weights = [mask.sum() if name == "weighted_auc" else 1 for mask in masks]
        if name in _RANK_SCORES and len(masks) == 2 and np.all(masks[0] != masks[1]):
            factor = float(factors[0])  # both classes have the same AUC
        else:
            factor = float(factors @ np.square(weights) / sum(weights) ** 2)

    support = GroupSupport(len(set(groups)), len(set(groups)))
    if name != "weighted_auc":
        for description, mask in members.items():
            count = len(set(compress(groups, mask)))
            if count < support.class_count:
                support = GroupSupport(support.total_count, count, description)
    return MetricSampling(factor, support)


def _select_classes(
    split: DatasetSplit, target: str, name: str, class_name: str
) -> dict[str, np.ndarray]:
    """Return the [N] bool members of each class that the metric depends on, by its description."""
    if get_target_type(target) == TargetType.MASK:
        if class_name:
            has_class = [class_name in sample.mask_classes for sample in split.samples]
            return {f"the class {class_name}": np.array(has_class, bool)}
        has_mask = np.array([bool(sample.mask_classes) for sample in split.samples], bool)
        return {"the non-empty masks": has_mask} if name == "dice_nonempty" else {}
    names = split.get_classes(target)
    side = name.partition("_at_")[0]
    if side in _BINARY_CLASS_INDICES:
        class_name = names[_BINARY_CLASS_INDICES[side]]
    if not (class_name or name in _RANK_SCORES or name.startswith(("macro_", "balanced_"))):
        return {}
    labels = split.get_labels(target)
    memberships = encode_one_hot(labels, len(names)) > 0 if labels.ndim == 1 else labels
    return {
        f"the class {each}": mask
        for each, mask in zip(names, memberships.T, strict=True)
        if class_name in ("", each)
    }


def _compute_mean_variance(groups: Iterable[str]) -> float:
    """Return 1 over Kish's effective sample size of a mean over images in these `groups`."""
    sizes = Counter(groups).values()
    return sum(size**2 for size in sizes) / sum(sizes) ** 2 if sizes else math.nan

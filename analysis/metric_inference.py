"""Infers the direction and the unit of an arbitrary metric from its name and its values."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..trainables.metrics.base import FRACTION
from ..trainables.tasks import TASKS
from .metric_info import PERCENT, TABLE_UNIT, MetricInfo, find_task_metric

_CAMEL_CASE_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_UNIT_SUFFIX = re.compile(
    r"[(\[]\s*(%|[µucm]?m[²³23]?|ml|px|pixels?|voxels?|m?s|sec|min|h|db|[kmg]b?|years?)\s*[)\]]",
    re.I,
)
_COMPLEMENT = re.compile(r"\s*(1\s*[-−–]|neg[\W_])|.*[\W_]neg[\W_](?!pred)", re.I)
_OPERATING_POINT = re.compile(r"@|[\W_]at[\W_]", re.I)
_SURFACE_DICE = re.compile(r"normali[sz]ed[\W_]*surface[\W_]*dist[a-z]*", re.I)
_LOWER_IS_BETTER_WORDS = re.compile(
    r"loss(es)?|logloss|err(ors?)?|[acm]?hd|hausdorff|as?sd|masd|msd|dist(ance)?|r?mse|ma[dep]e?|rmsd"
    r"|[em]ce|brier|nll|b?ce|entropy|perplexity|f[pnd]r|fp|fn|[cwe]er|voe|r?avd|rvd|fid|lpips"
    r"|(run)?time|latency|seconds|minutes|hours|duration|param(eter)?s|g?flops|g?macs|memory"
    r"|false|miss(ed)?|forgetting|cost|misclassification"
)
_HIGHER_IS_BETTER_WORDS = re.compile(
    r"b?acc(uracy)?|m?dice|dsc|m?iou|jaccard|auc|auroc|au?prc|roc|m?ap|f|precision|recall"
    r"|sens(itivity)?|spec(ificity)?|t[pn]r|[pn]pv|mcc|kappa|qwk|nsd|ssim|psnr|fps|throughput"
)
_ERROR_RATE_WORDS = re.compile("err.*|rate|ece|brier|f[pnd]r")
_UNBOUNDED_WORDS = {"psnr", "fps", "throughput"}
_COEFFICIENT_WORDS = {"mcc", "kappa", "qwk", "ssim", "brier", *_UNBOUNDED_WORDS}


def split_words(name: str) -> list[str]:
    """Return a name's lowercase words, split both by case (`valLoss`) and without it (`mIoU`)."""
    camel_case_words = map(str.casefold, _CAMEL_CASE_WORD.findall(name))
    return [*camel_case_words, *re.findall(r"[a-z]+", name.casefold())]


def infer_metrics(
    scores: Mapping[str, Mapping[str, Mapping[Any, float]]], lower_is_better: Mapping[str, bool]
) -> dict[str, MetricInfo]:
    """Describe each metric of `scores[metric][arm][seed]`. `lower_is_better` sets directions."""
    metrics = {}
    for name, by_arm in scores.items():
        values = [value for by_seed in by_arm.values() for value in by_seed.values()]
        info = _infer_metric_info(name, max(map(abs, values), default=0))
        if name in lower_is_better:
            info = replace(info, lower_is_better=lower_is_better[name], is_assumed=False)
        metrics[name] = replace(info, name=info.name or name, label=info.label or name)
    return metrics


def _infer_metric_info(name: str, max_magnitude: float) -> MetricInfo:
    # A table has no task table, and a prefix may be any stage's name.
    built_in_infos = (find_task_metric(name, task) for task in TASKS.values())
    if info := next(filter(None, built_in_infos), None):
        return replace(info, unit=PERCENT) if info.unit == FRACTION and max_magnitude > 1 else info
    normalized_name = _SURFACE_DICE.sub("nsd", _UNIT_SUFFIX.sub(" ", name))
    # `FPR@95TPR` is a false-positive rate.
    base_name = _OPERATING_POINT.split(normalized_name)[0]
    words = split_words(base_name)
    known_words = [
        word
        for word in words
        if _LOWER_IS_BETTER_WORDS.fullmatch(word) or _HIGHER_IS_BETTER_WORDS.fullmatch(word)
    ]
    is_lower_better, is_assumed = _infer_direction(known_words)
    unit = _infer_unit(name, words, is_lower_better, max_magnitude)
    if known_words and _COMPLEMENT.match(base_name):
        # `neg_log_loss` is negated, while `neg_recall` is the recall of the negative class.
        is_lower_better = not is_lower_better and "neg" not in words
    if "↑" in name or "↓" in name:
        is_lower_better, is_assumed = "↓" in name, False
    is_proportion = bool(known_words) and _COEFFICIENT_WORDS.isdisjoint(words)
    return MetricInfo(is_lower_better, unit, is_assumed, is_proportion=is_proportion)


def _infer_direction(known_words: Sequence[str]) -> tuple[bool, bool]:
    """Return whether lower is better, and whether that is only an assumption."""
    if not known_words:
        return False, True
    directions = [bool(_LOWER_IS_BETTER_WORDS.fullmatch(word)) for word in known_words]
    # The last word decides a conflict, which is reliable only for names such as `dice_loss`.
    has_conflict = len(set(directions)) > 1
    return directions[-1], has_conflict and not known_words[-1].startswith(("loss", "err"))


def _infer_unit(
    name: str, words: Collection[str], is_lower_better: bool, max_magnitude: float
) -> str:
    suffix = _UNIT_SUFFIX.search(name)
    if suffix:
        return PERCENT if suffix[1] == "%" else suffix[1]
    if is_lower_better and not any(map(_ERROR_RATE_WORDS.fullmatch, words)):
        return TABLE_UNIT
    if max_magnitude <= 1:
        return FRACTION
    is_proportion = any(map(_HIGHER_IS_BETTER_WORDS.fullmatch, set(words) - _UNBOUNDED_WORDS))
    return PERCENT if is_proportion and max_magnitude <= 100 else TABLE_UNIT

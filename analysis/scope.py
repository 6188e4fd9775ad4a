"""What a sweep's verdicts cover: the population, the models, and the limits of the claim."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..data.common.formatting import format_list
from ..data.config import SPLITS
from .results import Results
from .statistics.family import Family

_PATIENT_GROUPING = re.compile("patient|lesion|subject|participant", re.I)
_PLAN_PART_DESCRIPTIONS = {
    "compare": "the planned comparison",
    "seeds": "the seeds",
    "min_seeds": "the stopping rule",
    "arms": "the arms' settings or data",
    "search": "the search",
}


@dataclass(frozen=True)
class Scope:
    """The phrases that say what a verdict covers."""

    noun: str
    """What the population consists of: `patients`, `images` or `cases`."""
    sample: str
    """What the Wilcoxon test holds fixed, such as `this test set`."""
    models: str
    """The models that are covered, such as `models trained on this training set`."""
    size: str = ""
    """The counts of the sample, such as `268 images in 200 groups`, if they are known."""
    limits: Sequence[str] = ()
    """Sentences that weaken every verdict, the most important first."""

    @property
    def population(self) -> str:
        return f"new {self.noun}"

    def describe_claim(self, is_population: bool) -> str:
        """Return a sentence on what a population verdict covers, or else a Wilcoxon verdict."""
        sample = f"{self.sample} ({self.size})" if self.size else self.sample
        if is_population:
            return f"The claim covers {self.noun} like those in {sample}, and {self.models}."
        return f"The claim covers {self.models}, on {sample} only, not on {self.population}."


def build_table_scope(family: Family) -> Scope:
    """Return the scope of a table of scores, whose data are unknown."""
    if family.folds:
        return Scope("cases", "these folds", "models trained on a training set of this size")
    return Scope("cases", "this test set", "models trained on this training set")


def build_sweep_scope(results: Results) -> Scope:
    """Return the scope of the verdicts on the compared split."""
    manifest = results.manifest
    sources = [source for source in manifest.data["sources"] if results.split in source["splits"]]
    nouns = {_select_noun(source["grouping"]) for source in sources}
    noun = nouns.pop() if len(nouns) == 1 else "cases"
    training_set = "a training set of this size" if manifest.fold_count else "this training set"
    if manifest.is_cross_validated(results.split):
        run_fold_count = len({run.fold for run in manifest.runs})
        share = "" if run_fold_count == manifest.fold_count else f"{run_fold_count} of "
        noun_phrase = "folds" if results.split == "test" else "validation folds"
        pronoun = "this" if run_fold_count == 1 else "these"
        sample = f"{pronoun} {share}{manifest.fold_count} {noun_phrase}"
    else:
        is_external = results.split not in SPLITS
        sample = f"the external set {results.split}" if is_external else f"this {results.split} set"
        if manifest.fold_count:
            training_set = "folds of this training set"
    models = f"models trained on {training_set}"
    if results.search:
        models += " with the settings that the search chose"
    size = _describe_size(results, sources[0]) if len(sources) == 1 else ""
    return Scope(noun, sample, models, size, list(_iter_limits(results)))


def _select_noun(grouping: str) -> str:
    if grouping == "image":
        return "images"
    return "patients" if _PATIENT_GROUPING.search(grouping) else "cases"


def _describe_size(results: Results, source: dict[str, Any]) -> str:
    manifest = results.manifest
    splits = [source["splits"][results.split]]
    if manifest.is_cross_validated(results.split):
        if results.split == "validation":  # these can overlap, so their counts do not add up
            return ""
        folds = {run.fold for run in manifest.runs}
        splits = [source["folds"][fold][results.split] for fold in folds]
    image_count, group_count = (sum(each[key] for each in splits) for key in ("images", "groups"))
    grouping = source["grouping"]
    if _PATIENT_GROUPING.fullmatch(grouping):
        return f"{image_count:,} images of {group_count:,} {grouping}s"
    groups_clause = f" in {group_count:,} groups" if group_count < image_count else ""
    return f"{image_count:,} images{groups_clause}"


def _iter_limits(results: Results) -> Iterator[str]:
    manifest = results.manifest
    if results.split == "validation":
        yield "The comparison uses the validation split, on which the checkpoints were chosen."
    if manifest.plan_changes:
        parts = (_PLAN_PART_DESCRIPTIONS.get(part, part) for part in manifest.plan_changes)
        yield (
            f"The plan was changed after test results existed: {' and '.join(parts)}. If those "
            "results prompted the change, the p-values are too small."
        )
    sources = manifest.data["sources"]
    ungrouped_names = [
        source["name"]
        for source in sources
        if source["grouping"] == "image" and {"train", results.split} & set(source["splits"])
    ]
    if ungrouped_names:
        subject = f"The data ({format_list(ungrouped_names)})" if len(sources) > 1 else "The data"
        yield (
            f"{subject} is split by image, not by patient. If several images show one patient, "
            "the scores are too high and the intervals too narrow."
        )
    if results.design and not results.unfinished_runs:
        yield (
            "The stopping rule gives the verdicts of the Wilcoxon test. Because it chose the "
            "number of seeds, the p-values and the intervals are descriptive only."
        )

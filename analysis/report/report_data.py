"""The scores, predictions and stage records that a report shows, each read once."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...data.common.formatting import pluralize
from ...data.targets import TargetType
from ...trainables.evaluation.predictions import Predictions
from ...trainables.metrics import SampleOutputs
from ...trainables.metrics.classes import encode_true_classes
from ...trainables.store.manifest import RunRecord, StageRecord, get_metric_prefix
from ...trainables.store.records import EpochRecord, FailureRecord, StageIdentity
from ...trainables.tasks import Task
from ..results import Results
from ..statistics.family import Scores
from ..statistics.folds import average_by_fold

type ArmOutputs = dict[str, dict[int, SampleOutputs]]
"""A task's outputs on the compared split, as `[arm][seed]`. Folds differ in their samples."""


class StageDetails(NamedTuple):
    """A stage's hashed settings, its epoch records, and its failure if it has one."""

    identity: StageIdentity | None
    history: list[EpochRecord]
    failure: FailureRecord | None


class TrainSubset(NamedTuple):
    """The training split of the `arms` that set their own `train_fraction`."""

    fraction: float
    arms: list[str]
    counts: dict[str, Any]


@dataclass(frozen=True)
class ReportData:
    """The cached views of `results` that several sections share."""

    results: Results
    _stage_cache: dict[str, StageDetails] = field(default_factory=dict, repr=False)
    _base_split_cache: dict[tuple[str, str, str], frozenset[tuple[int | None, str]]] = field(
        default_factory=dict, repr=False
    )

    @property
    def split_scores(self) -> Scores:
        """`[metric][arm][seed]` on the compared split."""
        return self.results.get_scores(self.results.split)

    @cached_property
    def runs_by_arm(self) -> dict[str, list[RunRecord]]:
        """Each arm's runs, in the manifest's order."""
        manifest = self.results.manifest
        return {arm: [run for run in manifest.runs if run.arm == arm] for arm in manifest.arms}

    @cached_property
    def arm_indices(self) -> dict[str, int]:
        """Each arm's index into the styles of `style.py`, which is the same in every figure."""
        search = self.results.search
        searched_arms = [arm["arm"] for arm in search["arms"]] if search else []
        arms = dict.fromkeys([*self.runs_by_arm, *searched_arms])
        return {arm: index for index, arm in enumerate(arms)}

    @property
    def is_cross_validated(self) -> bool:
        """Whether each fold has its own samples in the compared split."""
        return self.results.manifest.is_cross_validated(self.results.split)

    @cached_property
    def fold_by_seed(self) -> dict[int, int | None]:
        """Each seed's fold, or `None` throughout if all seeds share the compared split."""
        runs = self.results.manifest.runs
        return {run.seed: run.fold if self.is_cross_validated else None for run in runs}

    @cached_property
    def seeds(self) -> list[int]:
        """The distinct seeds, in the manifest's order."""
        return list(dict.fromkeys(run.seed for run in self.results.manifest.runs))

    @property
    def sources(self) -> list[dict[str, Any]]:
        """Each data set's layout, grouping, classes and counts."""
        return self.results.manifest.data["sources"]

    @cached_property
    def held_out_source(self) -> dict[str, Any] | None:
        """The entry of `sources` that has the compared split, unless several have it."""
        sources = [source for source in self.sources if self.results.split in source["splits"]]
        return sources[0] if len(sources) == 1 else None

    def list_prefixes(self, task: Task) -> list[str]:
        """Return the metric prefixes under which `task` is reported."""
        return [prefix for prefix, each in self.results.tasks.items() if each == task]

    def list_train_subsets(self, source: dict[str, Any]) -> list[TrainSubset]:
        """Return the arms' training splits of `source` that differ from its own, by size."""
        subsets: dict[float, TrainSubset] = {}
        for arm, record in self.results.manifest.arm_data.items():
            counts = record.get("train_counts", {}).get(source["name"])
            if counts and counts != source["splits"]["train"]:
                fraction = record["train_fraction"]
                subsets.setdefault(fraction, TrainSubset(fraction, [], counts)).arms.append(arm)
        return [subsets[fraction] for fraction in sorted(subsets)]

    def read_outputs(self, target_type: TargetType) -> dict[str, ArmOutputs]:
        """Return, by prefix, the outputs of the tasks with `target_type`, finest task first."""
        outputs: dict[str, ArmOutputs] = {}
        for task in reversed(self.results.task_table.values()):
            if task.target_type != target_type:
                continue
            for prefix in self.list_prefixes(task):
                for arm, by_seed in self._read_predictions(prefix).items():
                    outputs.setdefault(prefix, {})[arm] = {
                        seed: predictions.outputs[task.name]
                        for seed, predictions in by_seed.items()
                    }
        return outputs

    def read_stage(self, stage: StageRecord) -> StageDetails:
        """Return a stage's records, without a history if it descends from replaced weights."""
        name = stage.directory_name
        if name not in self._stage_cache:
            files = self.results.store.get_stage_files(name)
            is_stale = name not in self.results.stage_results and files.result_path.exists()
            history = [] if is_stale else files.read_history()
            details = StageDetails(files.read_identity(), history, files.read_failure())
            self._stage_cache[name] = details
        return self._stage_cache[name]

    def compute_seed_weights(self, seeds: Collection[int]) -> list[float]:
        """Return a weight for each of `seeds`, such that those on the same samples add up to 1."""
        seed_counts = Counter(self.fold_by_seed[seed] for seed in seeds)
        return [1 / seed_counts[self.fold_by_seed[seed]] for seed in seeds]

    def average_seeds(self, values: Mapping[int, float | np.ndarray]) -> np.ndarray:
        """Return the mean of `values[seed]` as the tables take it: with folds, of their means."""
        return average_by_fold(values, self.results.folds).mean(axis=0)

    def count_class_images(self, by_seed: Mapping[int, SampleOutputs]) -> dict[str, int]:
        """Return the number of tested images with each class, in all folds of `by_seed`."""
        by_fold = {self.fold_by_seed[seed]: outputs for seed, outputs in by_seed.items()}
        counts = sum(encode_true_classes(outputs).sum(0) for outputs in by_fold.values())
        classes = next(iter(by_seed.values())).classes
        return dict(zip(classes, np.asarray(counts, int).tolist(), strict=True))

    def format_arm_labels(self, metric: str) -> dict[str, str]:
        """Return each arm's entry in a legend: its name, and its mean `metric` if it has one."""
        info = self.results.describe_metric(metric)
        labels = {arm: arm for arm in self.runs_by_arm}
        for arm, by_seed in self.split_scores.get(metric, {}).items():
            mean = self.average_seeds(by_seed)
            labels[arm] = f"{arm} ({info.format_value(float(mean), with_unit=True)})"
        return labels

    def is_comparable(self, metric: str, split: str, arms: Collection[str]) -> bool:
        """Return whether the arms have `metric` on the same data, fold by fold, and one scale."""
        base_splits = {self._find_base_splits(metric, split, arm) for arm in arms}
        if len(base_splits - {frozenset()}) != 1:
            return False
        if not self.results.describe_metric(metric).is_scale_dependent:
            return True
        first_stages = (self.runs_by_arm[arm][0].stages[0] for arm in arms)
        identities = filter(None, (self.read_stage(stage).identity for stage in first_stages))
        return len({identity["model"]["backbone"] for identity in identities}) <= 1

    def describe_split(self) -> str:
        """Return a noun phrase for the compared split, with its image and group counts."""
        split = self.results.split
        source = self.held_out_source
        if self.is_cross_validated:
            return self._describe_folds()
        is_external = split not in ("test", "validation")
        name = f"the external set {split}" if is_external else f"the {split} split"
        return f"{name} ({_describe_counts([source['splits'][split]])})" if source else name

    def describe_pooling(self, by_arm: ArmOutputs) -> str:
        """Return a sentence on what an image count means under `compute_seed_weights`."""
        weights = (w for by_seed in by_arm.values() for w in self.compute_seed_weights(by_seed))
        is_averaged = min(weights) < 1
        if self.is_cross_validated:
            seeds = ", as a mean over its fold's seeds" if is_averaged else ""
            if self.results.split == "validation":
                return (
                    f"The folds are pooled: an image counts once a fold that it validates{seeds}."
                )
            return f"The folds are pooled, and each tested image counts once{seeds}."
        if is_averaged:
            return "Every seed scores the same images, and a count is the mean over the seeds."
        return "The counts are those of one seed."

    def _describe_folds(self) -> str:
        manifest = self.results.manifest
        split = self.results.split
        source = self.held_out_source
        folds = {run.fold for run in manifest.runs}
        name = f"{manifest.fold_count}-fold cross-validation"
        is_partial = len(folds) != manifest.fold_count
        if is_partial:
            name = f"{pluralize(len(folds), 'fold')} of a {name}"
        if split == "validation":  # these can overlap, so their counts do not add up
            return f"the validation splits of {name}"
        if source is None or "folds" not in source:
            return name
        counts = _describe_counts([source["folds"][fold][split] for fold in folds])
        return f"{name} ({counts})" if is_partial else f"{name} of {counts}"

    def _find_base_splits(
        self, metric: str, split: str, arm: str
    ) -> frozenset[tuple[int | None, str]]:
        """Return each fold with the ID of the samples on which `arm` scores `metric` there."""
        key = (get_metric_prefix(metric), split, arm)
        if key not in self._base_split_cache:
            ids = ((run.fold, run.find_base_split(metric, split)) for run in self.runs_by_arm[arm])
            self._base_split_cache[key] = frozenset((fold, each) for fold, each in ids if each)
        return self._base_split_cache[key]

    def _read_predictions(self, metric: str) -> dict[str, dict[int, Predictions]]:
        """Return `[arm][seed]` on the compared split, at the checkpoint that `metric` scores."""
        by_arm: dict[str, dict[int, Predictions]] = {}
        for run in self.results.manifest.runs:
            if predictions := self.results.read_predictions(run, metric):
                by_arm.setdefault(run.arm, {})[run.seed] = predictions
        return by_arm


def _describe_counts(splits: Collection[dict[str, Any]]) -> str:
    """Return the total image count of disjoint `splits`, and the group count if it is smaller."""
    image_count = sum(counts["images"] for counts in splits)
    group_count = sum(counts["groups"] for counts in splits)
    if group_count < image_count:
        return f"{image_count:,} images in {group_count:,} groups"
    return f"{image_count:,} images"

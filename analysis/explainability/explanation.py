"""The arrays that `explain` stores for one run, so that the report needs neither torch nor data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ...data.common.atomic_io import write_atomically
from ...data.common.hashing import hash_value
from ...trainables.metrics.classes import LABEL_TYPES
from ...trainables.store.manifest import RunRecord
from ...trainables.store.repair import validate_array_file
from ..results import Results

_FINDING_GROUPS = ("(none)", "(several)")


class ArrayRecord:
    """The base of dataclasses whose fields are the arrays of one `.npz` file."""

    def write(self, path: Path) -> None:
        """Write the arrays to `path` atomically, as a compressed `.npz` file."""
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Load the `.npz` file at `path`. Raises `CorruptFileError` if it is incomplete."""
        validate_array_file(path)
        with np.load(path, allow_pickle=False) as arrays:
            return cls(**arrays)


@dataclass(frozen=True)
class Explanation(ArrayRecord):
    """K checkpoints, of which the last is the best; n cases; e errors; N embedded images.

    The field names are the keys of the `.npz` file. With a label set, a case is one finding that
    its image has, and an error is one wrongly predicted finding.
    """

    epochs: np.ndarray
    """[K]"""
    classes: np.ndarray
    cases: np.ndarray
    """[n, D, D, 4] uint8: RGB and the true mask."""
    case_labels: np.ndarray
    """[n] true class indices."""
    case_answers: np.ndarray
    """[n] class indices that the best checkpoint predicts, or the findings' probabilities."""
    cams: np.ndarray
    """[K, n, H, H] in [0, 1], for the true class."""
    masks: np.ndarray
    """From the run's mask task, if any: [n, H, H] in [0, 1], or [n, mask_classes, D, D] bool."""
    errors: np.ndarray
    """[e, D, D, 4] as `cases`: the most confidently misclassified images."""
    error_labels: np.ndarray
    """[e] true class indices, or the findings' indices."""
    error_probabilities: np.ndarray
    """[e, classes]"""
    error_cams: np.ndarray
    """[e, H, H], for the predicted class or the finding."""
    embeddings: np.ndarray
    """[K, N, 2]"""
    embedded_labels: np.ndarray
    """[N] indices of `embedded_classes`."""
    distances: np.ndarray
    """[K, classes, classes] between validation centroids, above the diagonal; otherwise NaN."""
    other_run_epochs: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The snapshots from a repetition of the stage that did not reproduce the scored weights."""
    mask_classes: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    """The classes of `masks`, if there are several."""
    true_mask_classes: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    """The mask classes of the cases' own data, if there are several."""
    true_masks: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """[n, mask classes, D, D] bool."""
    is_label_set: np.ndarray = field(default_factory=lambda: np.array(False))

    @property
    def embedded_classes(self) -> list[str]:
        """`classes`; with a label set, followed by the groups with no finding and with several."""
        return [*self.classes, *(_FINDING_GROUPS if self.is_label_set else ())]

    def list_checkpoint_labels(self) -> list[str]:
        *snapshot_epochs, best_epoch = self.epochs
        labels = []
        for epoch in snapshot_epochs:
            is_other_run = epoch in self.other_run_epochs
            labels.append(f"epoch {epoch}\n(another run)" if is_other_run else f"epoch {epoch}")
        return [*labels, f"best (epoch {best_epoch})"]


class ExplainedRun(NamedTuple):
    """A run that `explain` covers, with the task and the file of its explanation."""

    run: RunRecord
    prefix: str
    """The metric prefix of the task to explain."""
    split: str
    path: Path
    """The explanation's file, which may not exist yet."""


def list_explained_runs(results: Results) -> list[ExplainedRun]:
    """Return each arm's run at the first seed, if it has an explainable task.

    The path depends on the stages, their weights and the split, so a stale file is never shown.
    """
    runs = results.manifest.runs
    explained_runs = []
    for run in runs:
        prefix = _select_prefix(run, results) if run.seed == runs[0].seed else None
        split = find_test_split(run, prefix, results) if prefix else None
        if prefix is None or split is None:
            continue
        lineage = results.store.read_lineage(run.directory_names)
        checksums = [result.checksum for result in lineage if result.checksum]
        digest = hash_value([run.directory_names, run.find_score(prefix, split), *checksums])
        path = results.store.get_explanation_path(digest)
        explained_runs.append(ExplainedRun(run, prefix, split, path))
    return explained_runs


def find_test_split(run: RunRecord, prefix: str, results: Results) -> str | None:
    """Return the split whose images show the task `prefix` of `run`, if it has one.

    It is the compared split where possible, but never validation, which selected the checkpoint.
    """
    stage = run.find_metric_stage(prefix)
    names = (
        [name for name in stage.get_metric_splits(prefix) if name != "validation"] if stage else []
    )
    return results.split if results.split in names else next(iter(names), None)


def format_seed_and_fold(run: RunRecord) -> str:
    """Return `seed 3`, or with folds `seed 3 (fold 3)`."""
    return f"seed {run.seed}" if run.fold is None else f"seed {run.seed} (fold {run.fold})"


def _select_prefix(run: RunRecord, results: Results) -> str | None:
    """Return the first explainable task with a planned metric, or else the run's last one."""
    tasks = {
        prefix: results.task_table[task_name]
        for stage in run.stages
        for prefix, task_name in stage.task_names.items()
    }
    prefixes = [
        prefix
        for prefix, task in tasks.items()
        if task.is_explainable and task.target_type in LABEL_TYPES
    ]
    for metric in results.settings.metrics:
        planned_prefix = metric.partition(".")[0]
        if planned_prefix in prefixes:
            return planned_prefix
    return prefixes[-1] if prefixes else None

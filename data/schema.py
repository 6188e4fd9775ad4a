"""The sample table that every layout is read into."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from random import Random
from typing import NamedTuple, Self


class MaskSource(NamedTuple):
    """A mask file, or a mask that a table or COCO file at `path` holds in encoded form."""

    path: str
    encoding: str = ""
    """JSON for `decoding.encoded_masks`. Empty for a mask file."""
    value: int = 255
    """What the foreground of an encoded mask or a class file stands for, or 0 if it has none."""
    digest: str = ""
    is_class_file: bool = False
    """The file's name, and not its values, says which class it holds."""


class Sample(NamedTuple):
    """One 2D image. An empty field is unknown. Paths are strings, as `Path` is slow at scale."""

    image: str
    """The sample's name, unique in its data set."""
    path: str
    masks: tuple[MaskSource, ...] = ()
    label: str = ""
    findings: tuple[str, ...] | None = None
    """The labels of a multi-label table. `None` if the sample has no such annotation."""
    has_unknown_findings: bool = False
    """Its row has an uncertain or empty cell, so `findings` may be incomplete."""
    group: str = ""
    linked_groups: tuple[tuple[str, str], ...] = ()
    """Further (kind, ID) pairs, such as a lesion beside a patient, that join groups."""
    split: str = ""
    metadata: tuple[str, ...] = ()
    """The values of `Dataset.metadata_columns`."""
    frame: int | None = None
    """The slice's index, if `path` is a volume."""
    size: tuple[int, int] = (0, 0)
    """Upright width and height."""
    is_deep: bool = False
    """Whether an intensity range can affect its pixels."""
    is_blank: bool = False
    mask_classes: tuple[str, ...] = ()
    """The classes that its masks contain. Empty for an empty mask."""
    file_digest: str = ""
    image_digest: str = ""
    mask_digest: str = ""
    fold: int | None = None
    """Its cross-validation fold, from 0. `None` without folds, and in a given test split."""

    @property
    def paths(self) -> list[str]:
        """The files that hold the image and its masks."""
        return [self.path, *(mask.path for mask in self.masks)]


class IntensityRange(NamedTuple):
    """The values of a deep image that become 0 and 255."""

    low: float
    high: float
    is_explicit: bool = False
    """Set by `data.window`, so it also replaces a DICOM file's own display window."""


class MaskCoding(NamedTuple):
    """How stored mask values map to classes. A class of `None` is all but the background."""

    background: int = 0
    classes: tuple[tuple[str, tuple[int, ...] | None], ...] = (("foreground", None),)
    has_layers: bool = False
    """An image may have several masks, so its classes can overlap whatever their values."""
    stored_values: tuple[int, ...] = ()
    """What predictions are written in: a value for each combination of classes that has one."""
    palette: tuple[int, ...] = ()
    """The palette index of each of `stored_values`, if the masks are indexed."""

    @property
    def class_names(self) -> list[str]:
        return [name for name, _ in self.classes]

    @property
    def is_exclusive(self) -> bool:
        """Whether there are several classes, and no pixel can be in two."""
        if len(self.classes) < 2 or self.has_layers:
            return False
        if any(members is None for _, members in self.classes):
            # The classes that an external set lacks have no values.
            return sum(members != () for _, members in self.classes) == 1
        values = [value for _, members in self.classes for value in members or ()]
        return len(values) == len(set(values))

    @property
    def has_separate_masks(self) -> bool:
        """Whether no single image can hold all classes, so that each needs its own."""
        return len(self.classes) > 1 and not self.stored_values

    @property
    def hash_inputs(self) -> list[object]:
        """What determines the decoded classes."""
        return [self.background, self.classes, self.is_exclusive]

    def select_foreground(self, values: Iterable[int]) -> list[int]:
        """Return those of `values` that belong to any class, sorted."""
        members = {value for _, class_values in self.classes for value in class_values or ()}
        has_any = any(class_values is None for _, class_values in self.classes)
        return sorted(v for v in values if v in members or (has_any and v != self.background))

    def find_classes(self, values: Iterable[int]) -> tuple[str, ...]:
        """Return the classes that any of `values` belongs to."""
        values = set(values)
        return tuple(
            name
            for name, members in self.classes
            if (values - {self.background} if members is None else values.intersection(members))
        )


class Exclusion(StrEnum):
    """Why images of a data set are not used. The values are stored in `sweep.json`."""

    UNANNOTATED = "unannotated"
    NOT_SKIN = "not_skin"
    CONFLICTING_LABELS = "conflicting_labels"
    HELD_OUT_COPY = "held_out_copy"
    SEEN_IN_TRAINING = "seen_in_training"


@dataclass(frozen=True)
class Dataset:
    """A data set as it was read."""

    layout: str
    samples: tuple[Sample, ...]
    classes: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    metadata_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    """The columns that hold each sample's class, or its list of findings, in one cell."""
    given_splits: tuple[str, ...] = ()
    """The splits that the data itself assigns samples to."""
    conflicting_cells: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each of `metadata_columns`, the images whose rows disagree. The first row is kept."""
    grouping: str = ""
    """What a group is: `patient`, `lesion`, `image` and so on. Empty if the data does not say."""
    group_table: str = ""
    """For a published data set that lacks groups here, the name of the file that has them."""
    is_published: bool = False
    """Its splits are fixed and its flaws are known, so they are noted rather than refused."""
    image_templates: tuple[str, ...] = ()
    mask_templates: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()
    """The tables, sheets and COCO files that were read."""
    table_files: tuple[str, ...] = ()
    ignored_files: Mapping[str, int] = field(default_factory=dict)
    """The number of unused files for each pattern."""
    mask_value_names: Mapping[int, str] = field(default_factory=dict)
    """The names that COCO categories or a class column give to mask values."""
    mask_coding: MaskCoding = field(default_factory=MaskCoding)
    has_named_mask_classes: bool = False
    """The spec or the data names them. Otherwise each stored value is taken for a class."""
    intensity_range: IntensityRange | None = None
    fold_column: str = ""
    fold_names: tuple[str, ...] = ()
    """What `fold_column` calls each fold. Empty unless the folds are the user's."""
    subsamples: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For `limit` and `train_fraction`, where they drop any: the kept and the total groups."""
    exclusions: Mapping[Exclusion, int] = field(default_factory=dict)
    """The number of images that each cause removed."""
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def has_test_split(self) -> bool:
        """Before the data set is split, this says whether the data gives a test split."""
        return any(sample.split == "test" for sample in self.samples)

    def get_fold_name(self, fold: int) -> str:
        return self.fold_names[fold] if self.fold_names else str(fold)

    def add_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def add_problems(self, *problems: str) -> Self:
        return replace(self, problems=(*self.problems, *problems))

    def replace_samples(self, samples: Iterable[Sample]) -> Self:
        return replace(self, samples=tuple(samples))

    def count_exclusion(self, cause: Exclusion, image_count: int) -> Self:
        total_count = self.exclusions.get(cause, 0) + image_count
        return replace(self, exclusions={**self.exclusions, cause: total_count})


class Batch[Array](NamedTuple):
    images: Array
    """[B, S, S, 3] uint8."""
    targets: Mapping[str, Array]
    """By target name; see `TargetType`. Masks, findings and columns only if the split has them."""
    valid: Mapping[str, Array]
    """[B] bool for each target: whether the sample has that annotation."""

    def map_arrays[Result](self, function: Callable[[Array], Result]) -> "Batch[Result]":
        """Return a batch with `function` applied to each array."""
        return Batch(
            function(self.images),
            {name: function(array) for name, array in self.targets.items()},
            {name: function(array) for name, array in self.valid.items()},
        )


def format_sample_name(file_name: str, frame: int | None) -> str:
    return file_name if frame is None else f"{file_name}#{frame:04}"


def interleave_classes(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffle `samples` with a fixed seed, round-robin over classes, for figures."""
    counts: Counter[str] = Counter()
    ranked = []
    for sample in Random(0).sample(samples, len(samples)):
        counts[sample.label] += 1
        ranked.append((counts[sample.label], sample))
    return [sample for _, sample in sorted(ranked, key=lambda pair: pair[0])]

"""The samples that one job trains or is scored on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from .common.errors import InputError
from .common.formatting import format_setting, slugify
from .common.hashing import hash_value
from .scalar_columns import ScalarColumns
from .schema import MaskCoding, Sample
from .targets import BINARY_LABEL, FINDINGS, LABEL, MASK, TargetSchema

if TYPE_CHECKING:
    from .cache import ImageCache  # imports the image decoders, which `compare` does not need

_MAX_UNKNOWN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class DatasetSplit:
    """One split of one data set, or an external test set."""

    name: str
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    positive: tuple[str, ...]
    cache: "ImageCache"
    findings: tuple[str, ...] = ()
    mask_coding: MaskCoding = field(default_factory=MaskCoding)
    columns: ScalarColumns = field(default_factory=ScalarColumns)
    extra_targets: tuple[str, ...] = ()
    """The findings and columns that it carries. Labels and masks are always carried."""
    hashes_mask_classes: bool = False
    """Whether the digest covers several mask classes. Stored IDs cover only their union."""
    allows_unknown_findings: bool = False
    """Whether `data.finding_cells` says to exclude rows, however many they are."""
    is_scored: bool = True
    """Saved predictions name their groups, so those are in the digest. Training ignores them."""

    def __len__(self) -> int:
        return len(self.samples)

    def include_targets(self, targets: Collection[str]) -> Self:
        """Return a split that carries `targets` too, or this one if it does already.

        Raises `InputError` for a column that is missing or not numeric.
        """
        extra_targets = tuple(sorted({*self.extra_targets, *targets} - {LABEL, BINARY_LABEL, MASK}))
        hashes_classes = self.hashes_mask_classes or (
            MASK in targets and len(self.mask_coding.classes) > 1
        )
        if (extra_targets, hashes_classes) == (self.extra_targets, self.hashes_mask_classes):
            return self
        for target in extra_targets:
            if target != FINDINGS:
                self.columns.validate_target(target)
        return replace(self, extra_targets=extra_targets, hashes_mask_classes=hashes_classes)

    def select_annotated(self, targets: Collection[str]) -> Self:
        """Keep the samples annotated for any of `targets`, and drop their other annotations.

        Raises `InputError` for a column that is missing or not numeric, and for the findings of
        a training split if too many are unknown.
        """
        if FINDINGS in targets and self.name == "train" and not self.allows_unknown_findings:
            _validate_known_findings(self.samples)
        split = replace(self, extra_targets=(), hashes_mask_classes=False, is_scored=False)
        split = split.include_targets(targets)
        is_annotated = np.zeros(len(self), bool)
        for target in targets:
            is_annotated |= split.get_valid(target)
        samples = (self.samples[index] for index in np.flatnonzero(is_annotated).tolist())
        if MASK not in targets:
            samples = (s._replace(masks=(), mask_classes=(), mask_digest="") for s in samples)
            split = replace(split, mask_coding=MaskCoding())
        if LABEL not in targets and BINARY_LABEL not in targets:
            samples = (sample._replace(label="") for sample in samples)
            split = replace(split, classes=(), positive=())
        findings = self.findings if FINDINGS in targets else ()
        return replace(split, samples=tuple(samples), findings=findings)

    @cached_property
    def digest(self) -> str:
        """Changes with any decoded image, target or member, and not with the data's path."""
        contents = [(s.image, s.image_digest, s.mask_digest, s.label) for s in self.samples]
        inputs: list[object] = [contents, self.classes, self.positive, self.cache.image_size]
        if self.is_scored:
            inputs.append([sample.group for sample in self.samples])
        if any(sample.is_deep for sample in self.samples):
            inputs.append(self.cache.intensity_range)
        if self.hashes_mask_classes:
            inputs.append([self.mask_coding.hash_inputs, self.has_mask.tolist()])
        schema = self.target_schema
        for target in self.extra_targets:
            values, valid = self._extra_arrays[target]
            inputs.append([target, schema.get_classes(target), values.tolist(), valid.tolist()])
        return hash_value([*inputs, *schema.scalar_moments])

    @property
    def id(self) -> str:
        return f"{slugify(self.name)}-{self.digest}"

    @cached_property
    def target_schema(self) -> TargetSchema:
        """The moments are those of the training split, so that all splits share one scale."""
        columns = [target for target in self.extra_targets if target != FINDINGS]
        moments = tuple(self.columns.compute_moments(target) for target in columns)
        return TargetSchema(self.classes, self.findings, self.mask_coding, moments)

    @cached_property
    def labels(self) -> np.ndarray:
        """Class indices, -1 where there is no label."""
        indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([indices.get(sample.label, -1) for sample in self.samples], np.int64)

    @cached_property
    def binary_labels(self) -> np.ndarray:
        """1 for a positive class, 0 for another, -1 where there is no label."""
        lookup = np.array([*(name in self.positive for name in self.classes), -1], np.int64)
        return lookup[self.labels]

    @cached_property
    def has_mask(self) -> np.ndarray:
        return np.array([bool(sample.masks) for sample in self.samples], bool)

    def get_classes(self, target: str) -> tuple[str, ...]:
        return self.target_schema.get_classes(target)

    def get_labels(self, target: str) -> np.ndarray:
        """Return the values of any `target` but the mask, as `TargetType` describes them."""
        if target in (LABEL, BINARY_LABEL):
            return self.binary_labels if target == BINARY_LABEL else self.labels
        if target in self.extra_targets:
            return self._extra_arrays[target][0]
        if target == FINDINGS:
            return np.zeros((len(self), len(self.findings)), bool)
        return np.zeros(len(self), np.float32)

    def get_valid(self, target: str) -> np.ndarray:
        """Return [N] bool: whether each sample has an annotation for `target`."""
        if target in (LABEL, BINARY_LABEL):
            return self.labels >= 0
        if target in self.extra_targets:
            return self._extra_arrays[target][1]
        return self.has_mask if target == MASK else np.zeros(len(self), bool)

    def list_present_classes(self, target: str) -> list[str]:
        """Return the classes of `target` that some sample has."""
        is_present = self._get_memberships(target).any(axis=0)
        return [name for index, name in enumerate(self.get_classes(target)) if is_present[index]]

    def compute_balanced_weights(self, target: str) -> np.ndarray:
        """Return [N] sampling weights that draw a class uniformly, and then one of its samples.

        Samples with no finding, or with an empty mask, are a class of their own. Samples without
        an annotation for `target` keep their share of the draws.
        """
        valid = self.get_valid(target)
        memberships = self._get_memberships(target)[valid]
        memberships = np.column_stack([memberships, ~memberships.any(axis=1)])
        shares = (memberships / memberships.sum(axis=0).clip(1)).sum(axis=1)
        weights = np.ones(len(self))
        weights[valid] = shares * len(shares) / max(shares.sum(), 1)
        return weights

    def _get_memberships(self, target: str) -> np.ndarray:
        """Return [N, classes] bool: the classes of `target` that each sample has."""
        if target == MASK:
            mask_classes = [sample.mask_classes for sample in self.samples]
            return _encode_multi_hot(mask_classes, self.mask_coding.class_names)
        if target == FINDINGS:
            return self.get_labels(target)
        return self.get_labels(target)[:, None] == np.arange(len(self.get_classes(target)))

    @cached_property
    def _extra_arrays(self) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        """The values and the validity of each extra target."""
        arrays = {}
        for target in self.extra_targets:
            if target == FINDINGS:
                rows = [None if s.has_unknown_findings else s.findings for s in self.samples]
                values = _encode_multi_hot([row or () for row in rows], self.findings)
                arrays[target] = values, np.array([row is not None for row in rows], bool)
            else:
                values = np.array(self.columns.read_values(self.samples, target), np.float32)
                arrays[target] = np.nan_to_num(values), ~np.isnan(values)
        return arrays


def _validate_known_findings(samples: Sequence[Sample]) -> None:
    """Complete rows are mostly those without findings, so excluding many biases the rest."""
    unknown_count = sum(sample.has_unknown_findings for sample in samples)
    if unknown_count > _MAX_UNKNOWN_SHARE * len(samples):
        setting = format_setting("finding_cells", {"uncertain": "negative", "empty": "negative"})
        raise InputError(
            f"{unknown_count:,} of {len(samples):,} training images have an uncertain (-1) or "
            f"empty cell among their findings. Say what such cells mean, as in {setting}. "
            "`uncertain` may also be positive, and `exclude` leaves those images out."
        )


def _encode_multi_hot(rows: Sequence[Sequence[str]], names: Sequence[str]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(names)}
    encoded = np.zeros((len(rows), len(names)), bool)
    for row_index, row in enumerate(rows):
        for name in row:
            encoded[row_index, indices[name]] = True
    return encoded

"""Matching of classes, findings and mask classes by name, across data sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from .common.errors import InputError
from .common.formatting import format_list
from .readers.labels import is_finding
from .schema import Dataset, MaskCoding, Sample


def unify_classes(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Data sets with the same classes take the first one's order, and so share its head."""

    def find_reference(dataset: Dataset, get_names: Callable[[Dataset], Sequence[str]]) -> Dataset:
        keys = casefold_names(get_names(dataset))
        return next(
            other for other in datasets.values() if casefold_names(get_names(other)) == keys
        )

    unified = {}
    for name, original in datasets.items():
        dataset = original
        reference = find_reference(original, lambda d: d.classes)
        positive = casefold_names(dataset.positive or reference.positive)
        if reference is not original:
            dataset = dataset.replace_samples(_translate_labels(dataset, reference))
        positive = tuple(label for label in reference.classes if label.casefold() in positive)
        dataset = replace(dataset, classes=reference.classes, positive=positive)
        reference = find_reference(original, lambda d: d.findings)
        if reference.findings != dataset.findings:
            dataset = _translate_findings(dataset, reference)
        reference = find_reference(original, lambda d: d.mask_coding.class_names)
        if reference is not original and len(dataset.mask_coding.classes) > 1:
            dataset = _order_mask_classes(dataset, reference.mask_coding.class_names)
        unified[name] = dataset
    return unified


def translate_external_masks(external: Dataset, reference: Dataset) -> Dataset | None:
    """Return `external` with masks that decode as those of `reference` do, or `None`.

    For a `reference` with one class, the mask is the union of all classes.
    """
    coding, expected = external.mask_coding, reference.mask_coding
    if len(expected.classes) == 1:
        return external if len(coding.classes) == 1 else _merge_mask_classes(external)
    if not _is_subset(coding.class_names, expected.class_names):
        return None
    translated = _order_mask_classes(external, expected.class_names)
    coding = translated.mask_coding._replace(has_layers=not expected.is_exclusive)
    if coding.is_exclusive != expected.is_exclusive:
        return None
    return replace(translated, mask_coding=coding)


def translate_external_labels(external: Dataset, reference: Dataset) -> Sequence[Sample]:
    """Spell labels and findings as `reference` does, or drop them if it lacks any of theirs."""
    external = external.replace_samples(_translate_labels(external, reference))
    return _translate_findings(external, reference).samples


def resolve_external_classes(
    name: str, external: Dataset, datasets: Mapping[str, Dataset]
) -> Dataset:
    """Return `external`, with its classes as findings if `datasets` have them only as such.

    A table in which no image has two findings is read as classes. Raises `InputError` unless one
    of `datasets` has all of them.
    """
    if any(_is_subset(external.classes, d.classes) for d in datasets.values()):
        return external
    findings = tuple(filter(is_finding, external.classes))
    if any(d.findings and _is_subset(findings, d.findings) for d in datasets.values()):
        return _convert_classes_to_findings(external, findings)
    known = [label for d in datasets.values() for label in (*d.classes, *d.findings)]
    unknown = [c for c in findings if c.casefold() not in casefold_names(known)]
    remedy = f"Map them to {format_list(known, 16)} with `rename`."
    raise InputError(
        f"data.external.{name} has classes that no stage learns: "
        f"{format_list(unknown or external.classes)}. "
        f"{remedy if known else 'The training data has no labels.'}"
    )


def describe_external_mapping(external: Dataset, reference: Dataset) -> list[str]:
    """Return notes on the findings and mask classes that the two do not share."""
    notes = []
    if external.findings and reference.findings:
        names, expected = external.findings, reference.findings
        is_mapped = _is_subset(names, expected)
        notes += _describe_names("findings", names, expected, is_mapped, "`rename`")
    names, expected = external.mask_coding.class_names, reference.mask_coding.class_names
    if not all(any(s.masks for s in dataset.samples) for dataset in (external, reference)):
        return notes
    if len(expected) > 1:
        is_mapped = translate_external_masks(external, reference) is not None
        remedy = "`mask_classes`, which may overlap only if those do"
        notes += _describe_names("mask classes", names, expected, is_mapped, remedy)
    elif len(names) > 1:
        notes.append(f"Its mask classes ({format_list(names)}) are scored as one, their union.")
    return notes


def _describe_names(
    kind: str, names: Sequence[str], expected: Sequence[str], is_mapped: bool, remedy: str
) -> list[str]:
    if not is_mapped:
        return [
            f"Its {kind} ({format_list(names, 16)}) are not scored, as the training data has "
            f"{format_list(expected, 16)}. Map them with {remedy}."
        ]
    keys = casefold_names(names)
    if missing := [name for name in expected if name.casefold() not in keys]:
        return [f"It lacks these {kind}, which count as absent: {format_list(missing, 16)}."]
    return []


def casefold_names(names: Iterable[str]) -> set[str]:
    """Return the keys by which class names are matched across data sets."""
    return set(map(str.casefold, names))


def _is_subset(names: Iterable[str], other_names: Iterable[str]) -> bool:
    return casefold_names(names) <= casefold_names(other_names)


def _translate_labels(dataset: Dataset, reference: Dataset) -> list[Sample]:
    spellings = {name.casefold(): name for name in reference.classes}
    if not _is_subset(dataset.classes, reference.classes):
        spellings = {}
    return [s._replace(label=spellings.get(s.label.casefold(), "")) for s in dataset.samples]


def _convert_classes_to_findings(dataset: Dataset, findings: tuple[str, ...]) -> Dataset:
    samples = tuple(
        s._replace(label="", findings=(s.label,) if s.label in findings else ()) if s.label else s
        for s in dataset.samples
    )
    return replace(dataset, samples=samples, classes=(), positive=(), findings=findings)


def _translate_findings(dataset: Dataset, reference: Dataset) -> Dataset:
    if not dataset.findings:
        return dataset
    spellings = {name.casefold(): name for name in reference.findings}
    is_mapped = _is_subset(dataset.findings, reference.findings)

    def translate_sample(sample: Sample) -> Sample:
        if sample.findings is None or not is_mapped:
            return sample._replace(findings=None)
        return sample._replace(findings=tuple(spellings[f.casefold()] for f in sample.findings))

    samples = tuple(map(translate_sample, dataset.samples))
    return replace(dataset, samples=samples, findings=reference.findings)


def _order_mask_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Give the coding exactly the classes `names`. One that it lacks has no values."""
    members = {name.casefold(): values for name, values in dataset.mask_coding.classes}
    classes = tuple((name, members.get(name.casefold(), ())) for name in names)
    translations = {
        present: tuple(name for name in names if name.casefold() in keys)
        for present in {sample.mask_classes for sample in dataset.samples}
        for keys in [casefold_names(present)]
    }
    samples = tuple(s._replace(mask_classes=translations[s.mask_classes]) for s in dataset.samples)
    coding = dataset.mask_coding._replace(classes=classes)
    return replace(dataset, samples=samples, mask_coding=coding)


def _merge_mask_classes(dataset: Dataset) -> Dataset:
    members = [values for _, values in dataset.mask_coding.classes]
    union = None if None in members else tuple(v for values in members for v in values or ())
    coding = MaskCoding(dataset.mask_coding.background, (("foreground", union),))
    samples = tuple(
        s._replace(mask_classes=("foreground",)) if s.mask_classes else s for s in dataset.samples
    )
    return replace(dataset, samples=samples, mask_coding=coding)

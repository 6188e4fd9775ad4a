"""Inference of `data.images`: the role of each directory level, and where the ID is in a name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..names import (
    IMAGE_WORDS,
    SPLIT_NAMES,
    find_split_span,
    get_directory,
    get_stem,
    get_words,
    normalize_id,
    parse_split,
    split_suffix,
    split_tokens,
)
from ..templates import PathTemplate, escape_literal

_FILLER_WORDS = IMAGE_WORDS | {"set", "data", "dataset", "input", "split", "dir", "folder"}
_PATIENT_WORDS = frozenset(
    (
        *("patient", "pat", "pt", "p", "subject", "subj", "sub", "case", "participant", "person"),
        *("id", "mrn", "study", "exam", "lesion", "scan", "volume", "vol", "slide", "video"),
    )
)
_CLASS_WORDS = frozenset(
    ("class", "label", "category", "grade", "stage", "type", "level", "score", "birads", "rads")
)
_SHARD_WORDS = IMAGE_WORDS | {
    *("part", "batch", "chunk", "shard", "subset", "fold", "set", "folder", "dir", "data"),
    *("site", "center", "centre", "hospital", "series", "session", "ses", "visit"),
}
_MAX_CLASSES = 10
_MAX_SAMPLED_NAMES = 2000


@dataclass(frozen=True)
class LayoutHints:
    """What is known about a data set apart from its directory names."""

    has_masks: bool = False
    table_classes: Collection[str] | None = None
    """The labels that a table gives, if it gives any."""
    has_groups: bool = False
    has_dicom_ids: bool = False


class _Component(NamedTuple):
    """A directory name as a template, around the text that may vary between directories."""

    prefix: str
    value: str = ""
    suffix: str = ""


def infer_image_templates(
    names: Sequence[str], hints: LayoutHints, name_template: str = "{id}"
) -> list[str]:
    """Return templates that match all of `names`, the most specific first.

    `name_template` is used for the stems that it matches. Raises `InputError` if a directory
    level could hold either classes or patients.
    """
    directory_templates = _infer_directory_templates({get_directory(n) for n in names}, hints)
    suffixes = {split_suffix(name)[1].lower() for name in names}
    suffix = suffixes.pop() if len(suffixes) == 1 else ".*"
    stem_pattern = PathTemplate(name_template)
    templates = set()
    for name in names:
        is_match = name_template == "{id}" or stem_pattern.match_path(get_stem(name)) is not None
        stem = name_template if is_match else "{id}"
        templates.add(directory_templates[get_directory(name)] + stem + suffix)
    return sorted(templates, key=lambda text: (-len(re.sub(r"\{\w+\}", "", text)), text))


def list_name_templates(names: Sequence[str]) -> Iterator[str]:
    """Yield the ways to find an ID in the stems of `names`, the most literal first."""
    step = len(names) // _MAX_SAMPLED_NAMES + 1
    stems = [split_tokens(get_stem(name)) for name in names[::step]]
    prefixes = _find_common_prefixes(stems)
    suffixes = [tokens[::-1] for tokens in _find_common_prefixes([s[::-1] for s in stems])]
    affixes = [(prefix, suffix) for prefix in prefixes for suffix in suffixes]
    longest_stem = max(map(len, stems), default=0)
    for prefix, suffix in sorted(affixes, key=lambda pair: len(pair[0]) + len(pair[1])):
        if len(prefix) + len(suffix) < longest_stem:
            yield f"{escape_literal(''.join(prefix))}{{id}}{escape_literal(''.join(suffix))}"
    infixes = Counter(
        "".join(tokens[index - 1 : index + 2])
        for tokens in stems
        for index in range(2, len(tokens) - 2)
        if tokens[index].isalpha() and not (tokens[index - 1] + tokens[index + 1]).isalnum()
    )
    for infix, count in infixes.most_common(2):
        if count > len(stems) / 2:
            yield f"{{part0}}{escape_literal(infix)}{{id}}"
    for separator in "_-":
        if sum(separator in tokens for tokens in stems) > len(stems) / 2:
            yield f"{{id}}{separator}*"


def _find_common_prefixes(stems: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """Return the token prefixes that most stems share, from the empty one to the longest."""
    prefixes: list[tuple[str, ...]] = [()]
    for length in range(1, max(map(len, stems), default=0) + 1):
        prefix, count = Counter(tuple(tokens[:length]) for tokens in stems).most_common(1)[0]
        if count <= 0.8 * len(stems) or len(prefix) < length:
            break
        # Of `scan` and `scan_`, only the second can be followed by an ID.
        if len(prefixes) > 1 and not prefix[-1].isalnum():
            prefixes.pop()
        prefixes.append(prefix)
    return prefixes if len(prefixes) <= 4 else [*prefixes[:2], *prefixes[-2:]]


def _infer_directory_templates(directories: Collection[str], hints: LayoutHints) -> dict[str, str]:
    parts = {directory: directory.split("/") if directory else [] for directory in directories}
    has_splits = len({parse_split(part) for p in parts.values() for part in p} - {""}) > 1
    # A split word in a directory that all images share, such as `Training_Data`, is no split.
    shared_parts = set.intersection(*map(set, parts.values())) if parts else set()
    components = {d: _parse_components(p, has_splits, shared_parts) for d, p in parts.items()}
    levels: dict[int, list[str]] = defaultdict(list)
    for directory_components in components.values():
        for level, value in enumerate(c.value for c in directory_components if c.value):
            levels[level].append(value)
    fields = _assign_fields([set(values) for values in levels.values()], hints)
    templates = {}
    for directory, directory_components in components.items():
        level_fields, template = iter(fields), ""
        for prefix, value, suffix in directory_components:
            field = next(level_fields) if value else None
            template += f"{prefix}{f'{{{field}}}' if field else escape_literal(value)}{suffix}/"
        templates[directory] = template
    if "?" in fields:
        text = format_setting("images", sorted({f"{t}{{id}}" for t in templates.values()}))
        raise InputError(
            f"The directories {format_list(sorted(set(levels[fields.index('?')])), 5)} could be "
            f"classes or patients. For classes, set {text.replace('{?}', '{label}')}. For "
            f"patients, set {text.replace('{?}', '{group}')}."
        )
    return templates


def _parse_components(
    parts: Sequence[str], has_splits: bool, shared_parts: Collection[str]
) -> list[_Component]:
    components, split = [], ""
    for part in parts:
        span = None if part in shared_parts else find_split_span(part)
        if part.lower() in IMAGE_WORDS or (not has_splits and part.lower() in SPLIT_NAMES):
            components.append(_Component(escape_literal(part)))
        elif span is None or not has_splits:
            components.append(_Component("", part))
        elif split:
            components.append(_Component(escape_literal(part)))
        else:
            split = part
            components.append(_parse_split_component(part[: span[0]], part[span[1] :]))
    return components


def _parse_split_component(before: str, after: str) -> _Component:
    """Keep what is beside the split word as a value if it is informative: `train_benign`."""

    def is_informative(text: str) -> bool:
        words = get_words(text) - _FILLER_WORDS
        return any(len(word) > 1 for word in words) or bool(re.search(r"\d{3}", text))

    if is_informative(after) and (value := after.lstrip("_- .")):
        return _Component(f"{escape_literal(before)}{{split}}{after.removesuffix(value)}", value)
    if is_informative(before) and (value := before.rstrip("_- .")):
        return _Component(
            "", value, f"{before.removeprefix(value)}{{split}}{escape_literal(after)}"
        )
    return _Component(f"{escape_literal(before)}{{split}}{escape_literal(after)}")


def _assign_fields(levels: Sequence[set[str]], hints: LayoutHints) -> list[str | None]:
    """Return each level's field: `None` for a constant, and `?` if it is ambiguous."""
    kinds = [classify_level(values) if len(values) > 1 else None for values in levels]
    table_classes = set(map(normalize_id, hints.table_classes or ()))
    fields: list[str | None] = []
    for level, (values, kind) in enumerate(zip(levels, kinds, strict=True)):
        is_table_label = set(map(normalize_id, values)) <= table_classes
        needs_label = "label" not in fields and (hints.table_classes is None or is_table_label)
        has_later_label = "words" in kinds[level + 1 :]
        is_numerous = len(values) > _MAX_CLASSES
        field = f"part{level + 1}"
        if kind is None:
            field = None
        elif needs_label and is_table_label:
            field = "label"
        elif kind == "patients" or (kind == "ids" and not hints.has_groups):
            field = "group"
        elif kind == "numbers" and needs_label and not has_later_label:
            # With no other annotation they must be classes, unless they number a patient's series.
            is_only_annotation = not (hints.has_masks or hints.has_dicom_ids or "group" in fields)
            if is_only_annotation or (not is_numerous and "0" in values):
                field = "label"
            elif not hints.has_groups and "group" not in fields:
                field = "group" if is_numerous else "?"
        elif kind == "numbers" and is_numerous and not hints.has_groups:
            field = "group"
        elif kind == "words" and needs_label:
            is_ambiguous = is_numerous and hints.has_masks
            field = "?" if is_ambiguous else "label"
        if field in fields and field is not None:
            field = f"part{level + 1}"
        fields.append(field)
    return fields


def classify_level(values: Collection[str]) -> str:
    """Return `patients`, `ids`, `shards`, `numbers` (either classes or IDs) or `words`."""
    numbered = [value for value in values if re.search(r"\d", value)]
    if len(numbered) < 0.8 * len(values):
        is_lettered = all(re.fullmatch(r"(?i)(patient|subject|case)[\W_]*\w+", v) for v in values)
        return "patients" if is_lettered else "words"
    word_counts = Counter(word for value in numbered for word in get_words(value))
    shared_words = {word for word, count in word_counts.items() if count >= 0.8 * len(values)}
    if shared_words & _CLASS_WORDS:
        return "words"
    if "part" in shared_words or shared_words > {"pt"}:
        return "shards"
    if shared_words & _PATIENT_WORDS:
        return "patients"
    if shared_words & _SHARD_WORDS:
        return "shards"
    distinct_words = {get_words(value) - shared_words for value in numbered}
    has_long_words = all(any(len(word) > 2 for word in words) for words in distinct_words)
    if has_long_words and len(distinct_words) == len(numbered) and not _are_hashes(numbered):
        return "words"  # as in `01_tumor` and `02_stroma`
    if shared_words <= {"x"} and all(re.fullmatch(r"(?i)\d+x", value) for value in numbered):
        return "shards"  # magnifications
    if _are_hashes(numbered) or all(len(re.findall(r"\d", value)) >= 3 for value in numbered):
        return "ids"
    return "numbers"


def _are_hashes(values: Collection[str]) -> bool:
    return all(re.fullmatch(r"[0-9a-fA-F-]{8,}", value) for value in values)

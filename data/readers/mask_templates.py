"""Inference of `data.masks`.

Candidates come from replacing, in a few masks' paths, the values that images' fields have. The
candidate that pairs the most images wins, and the search repeats on the masks that are left.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, islice, product
from statistics import fmean

from ..names import get_directory, normalize_id, parse_split, split_suffix, split_tokens
from ..templates import PathTemplate, escape_literal
from .pairing import ImageMatcher

_MAX_TEMPLATES = 32
_MAX_CANDIDATES = 24
_MAX_VARIANTS = 64
_PROPOSING_MASKS = 24
_SCORED_FILES = 500
_TRAILING_NUMBER = re.compile(r"(?<=[^\d}])\d+\)?$")

type _Vocabulary = Mapping[str, Collection[str]]
"""The fields in which some image has each value."""


def infer_mask_templates(
    matcher: ImageMatcher, masks: Sequence[str], photos: Sequence[str]
) -> tuple[list[str], int]:
    """Return templates for `masks` that do not also match `photos`, and how many they pair."""
    vocabulary: dict[str, set[str]] = defaultdict(set)
    for fields in matcher.images.values():
        for field, value in fields.items():
            vocabulary[normalize_id(value)].add(field)
    shared_parts = set.intersection(*({*n.split("/")[:-1]} for n in matcher.images or [""]))
    templates: list[str] = []
    unpaired = list(masks)
    while unpaired and len(templates) < _MAX_TEMPLATES:
        proposals = Counter(
            template
            for name in _sample_evenly(unpaired, _PROPOSING_MASKS)
            for template in _propose_templates(name, vocabulary, shared_parts, matcher)
        )
        scores = {
            template: _score_template(template, templates, matcher, unpaired, photos)
            for template, _ in proposals.most_common(_MAX_CANDIDATES)
        }
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best][0] == 0:
            break
        templates.append(best)
        pairs = matcher.pair_masks(unpaired, [best])
        unpaired = [name for name in unpaired if len(pairs.get(name, ())) != 1]
    suffixes = {split_suffix(name)[1].lower() for name in masks}
    if len(suffixes) > 1:
        templates = _merge_suffixes(templates, photos)
    return _merge_numbered(templates), len(masks) - len(unpaired)


def find_competing_templates(
    templates: Sequence[str], pairs: Mapping[str, Sequence[str]]
) -> list[str]:
    """Return the templates that give an image masks of different kinds, such as two raters'.

    Masks whose names differ only by a trailing number are parts of one mask.
    """
    masks_by_image = defaultdict(list)
    for mask, images in pairs.items():
        if len(images) == 1:
            masks_by_image[images[0]].append(mask)
    patterns = [PathTemplate(text) for text in templates]
    competing: dict[str, None] = {}
    for masks in masks_by_image.values():
        if len(masks) == 1:
            continue
        texts = [next(p.text for p in patterns if p.match_path(m) is not None) for m in masks]
        kinds = {(get_directory(m), _strip_number(t)) for m, t in zip(masks, texts, strict=True)}
        if len(kinds) > 1:
            competing |= dict.fromkeys(texts)
    return sorted(competing)


def _sample_evenly(names: Sequence[str], count: int) -> Sequence[str]:
    # An odd step visits both files of alternating pairs, such as `x_mask` and `x_mask_1`.
    return names[:: len(names) // count | 1]


def _propose_templates(
    name: str, vocabulary: _Vocabulary, shared_parts: Collection[str], matcher: ImageMatcher
) -> Iterator[str]:
    """Yield the templates under which the mask `name` has exactly one image."""
    body, suffix = split_suffix(name)
    *directories, stem = body.split("/")
    directory_variants = [
        [escape_literal(part)] if part in shared_parts else _generalize_directory(part, vocabulary)
        for part in directories
    ]
    stem_variants = dict.fromkeys(_generalize_stem(stem, vocabulary))
    for parts in islice(product(*directory_variants), _MAX_VARIANTS):
        for stem_template in stem_variants:
            template = "/".join([*parts, stem_template]) + suffix.lower()
            fields = PathTemplate(template).match_path(name)
            if fields and len(matcher.find_images(fields)) == 1:
                yield template


def _find_fields(text: str, vocabulary: _Vocabulary) -> Iterator[tuple[str, ...]]:
    """Yield (before, field, after) for each run of tokens that is a value of an image's field."""
    boundaries = [0, *accumulate(map(len, split_tokens(text)))]
    for start, end in product(boundaries, repeat=2):
        if start < end:
            value = text[start:end]
            key = parse_split(value) if len(split_tokens(value)) == 1 else ""
            fields = {*vocabulary.get(normalize_id(value), ())}
            fields |= {"split"}.intersection(vocabulary.get(key, ()))
            for field in sorted(fields):
                yield text[:start], field, text[end:]


def _generalize_directory(part: str, vocabulary: _Vocabulary) -> list[str]:
    matches = list(_find_fields(part, vocabulary))
    # A directory that is named after a class, patient or split must agree with its image's.
    is_binding = any(field != "id" and not (before or after) for before, field, after in matches)
    variants = [] if is_binding or any(m[1] == "split" for m in matches) else [escape_literal(part)]
    for before, field, after in matches:
        if not (is_binding and (before or after)):
            variants.append(f"{escape_literal(before)}{{{field}}}{escape_literal(after)}")
    return variants


def _generalize_stem(stem: str, vocabulary: _Vocabulary) -> Iterator[str]:
    templates = [escape_literal(stem)]
    for before, field, after in _find_fields(stem, vocabulary):
        for prefix in _generalize_affix(before, field, vocabulary):
            for suffix in _generalize_affix(after, field, vocabulary):
                templates.append(f"{prefix}{{{field}}}{suffix}")
    for template in templates:
        yield template
        yield _TRAILING_NUMBER.sub("*", template)
    yield "*"


def _generalize_affix(text: str, used_field: str, vocabulary: _Vocabulary) -> Iterator[str]:
    yield escape_literal(text)
    if used_field == "id":
        for before, field, after in _find_fields(text, vocabulary):
            if field != "id":
                yield f"{escape_literal(before)}{{{field}}}{escape_literal(after)}"


def _score_template(
    template: str,
    accepted: Sequence[str],
    matcher: ImageMatcher,
    masks: Sequence[str],
    photos: Sequence[str],
) -> tuple[float, ...]:
    """Rank by paired images, then paired masks, then specificity. Invalid templates score 0."""
    pattern = PathTemplate(template)
    sampled_masks, sampled_photos = (_sample_evenly(n, _SCORED_FILES) for n in (masks, photos))
    pairs = matcher.pair_masks(sampled_masks, [template])
    images = [names[0] for names in pairs.values() if len(names) == 1]
    photo_share = fmean([pattern.match_path(name) is not None for name in sampled_photos] or [0])
    if photo_share * len(photos) >= len(images) / len(sampled_masks) * len(masks):
        return (0,)
    is_numbered_variant = _strip_number(template) in map(_strip_number, accepted)
    literal_text = re.sub(r"\{\w+\}", "", split_suffix(template)[0].rpartition("/")[2])
    # A number in the name of one file may be the ID of an image that is missing.
    is_single = len(images) == 1 < len(matcher.images)
    if is_single and re.search(r"[\d*]", literal_text) and not is_numbered_variant:
        return (0,)
    specificity = (-template.count("*"), len(pattern.fields), -len(template))
    # `*` alone would merge masks of different kinds, so it has to pair more images to win.
    is_named = literal_text != "*" or "{" in template.rpartition("/")[2]
    return len(set(images)), is_named, len(images), is_numbered_variant, *specificity


def _strip_number(template: str) -> str:
    return re.sub(r"[-_ .(]*(\*|\d+\)?)?$", "", split_suffix(template.removesuffix(".*"))[0])


def _merge_suffixes(templates: Sequence[str], photos: Sequence[str]) -> list[str]:
    """Replace `a.png` and `a.jpg` by `a.*`, unless that would match a photograph."""
    counts = Counter(split_suffix(template)[0] for template in templates)
    merged = []
    for template in templates:
        body = split_suffix(template)[0]
        pattern = PathTemplate(body)
        is_safe = counts[body] > 1 and all(pattern.match_path(name) is None for name in photos)
        merged.append(f"{body}.*" if is_safe else template)
    return list(dict.fromkeys(merged))


def _merge_numbered(templates: Sequence[str]) -> list[str]:
    """Replace `{id}_mask.png` and `{id}_mask_*.png` by `{id}_mask*.png`."""
    keys = [(_strip_number(template), split_suffix(template)[1]) for template in templates]
    merged = [
        f"{body}*{suffix}" if keys.count((body, suffix)) > 1 and body[-1:].isalpha() else template
        for template, (body, suffix) in zip(templates, keys, strict=True)
    ]
    return list(dict.fromkeys(merged))

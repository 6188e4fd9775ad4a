"""The layout of a directory: its templates, given or inferred, applied to every image file."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..common.errors import InputError
from ..common.formatting import format_list, format_setting
from ..config import DatasetConfig
from ..names import get_directory, get_words, split_suffix
from ..templates import escape_literal
from .file_index import count_patterns
from .image_templates import LayoutHints, infer_image_templates, list_name_templates
from .mask_templates import find_competing_templates, infer_mask_templates
from .pairing import Fields, ImageMatcher, match_images
from .roles import FileRoles

_DERIVED_WORDS = frozenset(
    (
        *("thumbnail", "thumbnails", "thumbs", "preview", "previews", "overlay"),
        *("overlays", "visualization", "visualizations", "visualisation", "visualisations"),
    )
)
_DERIVED_NAME = re.compile(r"[-_ .](overlay|thumbnail|preview)(?=[^/a-z]*\.\w+$)", re.I)


@dataclass(frozen=True)
class Layout:
    image_templates: Sequence[str]
    mask_templates: Sequence[str]
    images: Mapping[str, Fields]
    masks: Mapping[str, Sequence[str]]
    """The masks of each image that has any."""
    problems: Sequence[str]


def resolve_layout(
    roles: FileRoles,
    config: DatasetConfig,
    hints: LayoutHints,
    listed_images: Collection[str] | None,
    has_listed_masks: bool,
) -> Layout:
    """Divide the files into images and their masks.

    `listed_images` are those that a table names, and with `has_listed_masks` it names their
    masks too. Raises `InputError` if the layout is ambiguous, with the settings that settle it.
    """
    # A template with an {id} matches masks as readily as images, so it declares no file an image.
    declaring = [t for t in config.images or () if config.masks == () or "{id}" not in t]
    declared = {*(listed_images or ()), *match_images(roles.probes, declaring)}
    declared -= set(roles.named_masks)
    candidates = sorted(set(roles.candidates) - declared)
    suspects = set(roles.suspects) - declared
    if has_listed_masks and not config.masks:
        names = sorted(roles.probes.keys() - suspects)
        templates = config.images or infer_image_templates(names, replace(hints, has_masks=True))
        return Layout(templates, (), match_images(names, templates), {}, ())
    name_template, mask_templates = "{id}", config.masks or ()
    if config.masks or (candidates and config.masks is None):
        name_template, mask_templates = _search_templates(roles, config, hints, candidates)
    mask_names = match_images(roles.probes, mask_templates).keys()
    names = sorted(roles.probes.keys() - mask_names - suspects)
    hints = replace(hints, has_masks=bool(mask_templates))
    image_templates = config.images or infer_image_templates(names, hints, name_template)
    images = match_images(names, image_templates)
    pairs = ImageMatcher(images).pair_masks(mask_names, mask_templates)
    unnamed_suspects = sorted(suspects - mask_names - set(roles.named_masks))
    slices = _pair_sparse_images(
        match_images(unnamed_suspects, image_templates), pairs, mask_templates
    )
    images = dict(sorted((images | slices).items()))
    suspects -= slices.keys()
    if config.masks is None and not config.mask_patterns:
        _validate_single_kind(mask_templates, pairs)
    masks = defaultdict(list)
    for mask, mask_images in pairs.items():
        if len(mask_images) == 1:
            masks[mask_images[0]].append(mask)
    orphans = [mask for mask, mask_images in pairs.items() if not mask_images]
    if config.masks != ():
        orphans += suspects - mask_names
    problems = [
        *_check_templates(config, roles, images),
        *_check_orphans(sorted(orphans), images, mask_templates, roles),
        *_check_ambiguous_pairs(pairs, image_templates),
    ]
    if not config.images and listed_images is None:
        problems += _check_derived_images(images)
    return Layout(image_templates, mask_templates, images, masks, problems)


def _pair_sparse_images(
    suspects: Mapping[str, Fields], pairs: dict[str, list[str]], mask_templates: Sequence[str]
) -> dict[str, Fields]:
    """Return the suspects that have a mask of their own, and add them to `pairs`.

    A nearly empty slice can look like a mask, but a mask has no mask.
    """
    unpaired = [mask for mask, images in pairs.items() if not images]
    matches = ImageMatcher(suspects).pair_masks(unpaired, mask_templates)
    new_pairs = {mask: images for mask, images in matches.items() if len(images) == 1}
    pairs |= new_pairs
    return {image: suspects[image] for (image,) in new_pairs.values()}


def _search_templates(
    roles: FileRoles,
    config: DatasetConfig,
    hints: LayoutHints,
    candidates: Sequence[str],
) -> tuple[str, Sequence[str]]:
    """Return the images' name template and the mask templates that pair the most masks."""
    if config.masks:
        candidates = list(match_images(roles.probes, config.masks))
    excluded = set(candidates)
    photos = sorted((set(roles.photos) or roles.probes.keys()) - excluded)
    if config.images:
        photos = list(match_images(sorted(roles.probes.keys() - excluded), config.images))
    best: tuple[int, str, Sequence[str]] = (0, "{id}", config.masks or ())
    for name_template in ["{id}"] if config.images else list_name_templates(photos):
        image_templates = config.images or infer_image_templates(
            photos, replace(hints, has_masks=True), name_template
        )
        matcher = ImageMatcher(match_images(photos, image_templates))
        if config.masks:
            pairs = matcher.pair_masks(candidates, config.masks)
            templates, count = config.masks, sum(len(images) == 1 for images in pairs.values())
        else:
            templates, count = infer_mask_templates(matcher, candidates, photos)
        # A looser template must be clearly better, or it would pair orphans by coincidence.
        is_general = len(templates) <= max(len(best[2]) + 1, count / 4)
        pairs_more = count > 1.25 * best[0] and (is_general or not best[0])
        is_simpler = count >= best[0] > 0 and 2 * len(templates) < len(best[2])
        if pairs_more or is_simpler:
            best = (count, name_template, templates)
        if best[0] >= 0.8 * len(candidates) and len(best[2]) <= 2:
            break
    return best[1:]


def _validate_single_kind(templates: Sequence[str], pairs: Mapping[str, Sequence[str]]) -> None:
    competing = find_competing_templates(templates, pairs)
    if not competing:
        return
    # One kind may have a template for each split, which differ only in outer directories.
    kinds = defaultdict(list)
    for template in competing:
        kinds[tuple(template.split("/")[-2:])].append(template)
    choices = list(kinds.values()) if len(kinds) > 1 else [[template] for template in competing]
    options = [
        f"{format_setting('masks', [t for t in templates if t in choice or t not in competing])} "
        f"and {format_setting('ignore', [t for t in competing if t not in choice])}"
        for choice in choices[:6]
    ]
    classes = {f"class{number}": choice for number, choice in enumerate(choices[:6], start=1)}
    raise InputError(
        f"Images have several kinds of masks: {format_list(competing)}. To use one, set "
        f"{', or '.join(options)}. To merge them, set {format_setting('masks', list(templates))}. "
        f"To make each a class, name them as in {format_setting('mask_classes', classes)}."
    )


def _check_templates(
    config: DatasetConfig, roles: FileRoles, images: Collection[str]
) -> Iterator[str]:
    examples = f"Files there: {format_list(roles.probes, 4)}."
    if config.images and not images:
        yield f"data.images ({format_list(config.images)}) matches no image. {examples}"
    if config.masks and not match_images(roles.probes, config.masks):
        yield f"data.masks ({format_list(config.masks)}) matches no file. {examples}"


def _check_orphans(
    orphans: Sequence[str], images: Mapping[str, Fields], templates: Sequence[str], roles: FileRoles
) -> Iterator[str]:
    if not orphans:
        return
    message = f"Masks that match no image ({len(orphans):,}): {format_list(orphans, 5)}."
    if not templates and images:
        image_template, mask_template = (
            _guess_template(name, images) for name in (min(images), orphans[0])
        )
        message += (
            " Each mask needs exactly one image with its {id}, as in "
            f"{format_setting('images', image_template)} and "
            f"{format_setting('masks', mask_template)}, or name them in a table's mask column."
        )
    else:
        message += " Add their images, or correct data.masks."
    if not templates and not set(orphans) & set(roles.named_masks):
        message += f" If they are images, set data.images and {format_setting('masks', [])}."
    yield f"{message} To leave them out, set {_propose_ignore(orphans, roles.probes)}."


def _propose_ignore(names: Sequence[str], all_names: Collection[str]) -> str:
    """Return the shortest `data.ignore` that matches `names` and no other file."""
    numbered_patterns = sorted({re.sub(r"\d+", "*", name) for name in names})
    for patterns in (list(count_patterns(names)), numbered_patterns, names):
        templates = [escape_literal(pattern) for pattern in patterns]
        if len(templates) <= 10 and len(match_images(all_names, templates)) == len(names):
            return format_setting("ignore", templates)
    return "data.ignore"


def _guess_template(name: str, images: Mapping[str, Fields]) -> str:
    """Replace the name's longest number, and the directories that are fields of images."""
    fields = {v: f for values in images.values() for f, v in values.items() if f != "id"}
    *directories, file_name = name.split("/")
    parts = [f"{{{fields[d]}}}" if d in fields else escape_literal(d) for d in directories]
    stem, suffix = split_suffix(escape_literal(file_name))
    number = max(re.finditer(r"\d+", stem), key=lambda match: len(match[0]), default=None)
    if number:
        stem = f"{stem[: number.start()]}{{id}}{stem[number.end() :]}"
    return "/".join([*parts, stem + suffix])


def _check_ambiguous_pairs(
    pairs: Mapping[str, Sequence[str]], image_templates: Sequence[str]
) -> Iterator[str]:
    ambiguous = [f"{m} ({format_list(images, 4)})" for m, images in pairs.items() if images[1:]]
    if ambiguous:
        yield (
            f"Masks that match several images ({len(ambiguous):,}): {format_list(ambiguous, 3)}. "
            f"Narrow data.images, which is {format_list(image_templates)}, or set data.ignore."
        )


def _check_derived_images(images: Collection[str]) -> Iterator[str]:
    patterns = set()
    for directory in set(map(get_directory, images)):
        parts = directory.split("/")
        levels = [level for level, part in enumerate(parts) if get_words(part) & _DERIVED_WORDS]
        patterns |= {escape_literal("/".join(parts[: level + 1])) + "/*" for level in levels[:1]}
    for word in {match[0] for name in images if (match := _DERIVED_NAME.search(name))}:
        patterns.add(f"*{word}*")
    derived_count = len(match_images(images, sorted(patterns)))
    if 0 < derived_count < len(images):
        yield (
            f"{derived_count:,} files look like previews of other images. To leave them out, set "
            f"{format_setting('ignore', sorted(patterns)[:10])}. To train on them, set data.images."
        )

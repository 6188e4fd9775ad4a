"""The meaning of mask values, decided once for a whole data set."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from PIL import ImageColor

from .common.errors import InputError
from .common.formatting import format_list, format_setting
from .decoding.masks import COLOR_FLAG, COLOR_TOLERANCE, decode_color, encode_color
from .probing import MAX_LISTED_VALUES, MaskProbe
from .schema import MaskCoding

ANY_VALUE = "any"
_FOREGROUND_VALUES = frozenset((1, 255, 65535))
_MAX_CLASSES = 64
_MAX_PNG_VALUE = 65535
_MIN_INSTANCES = 5


def infer_mask_coding(
    probes: Sequence[MaskProbe],
    value_names: Mapping[int, str],
    explicit_classes: Mapping[str, Sequence[Any]] | None,
) -> MaskCoding:
    """Decide the background and the classes, or resolve `data.mask_classes`.

    `value_names` are names that the data gives to values. Raises `InputError` if the
    background is ambiguous, or if `explicit_classes` has a value that no mask contains.
    """
    value_counts = Counter(value for probe in probes for value in probe.values)
    palette = _get_shared_palette(probes)
    background, is_ambiguous = _find_background(probes, value_counts, palette)
    if palette.get(background) != 0:
        palette = {}
    exact_values = {v for probe in probes if not probe.is_approximate for v in probe.values}
    clusters = _cluster_values(value_counts, exact_values)
    names = {
        value: value_names.get(value) or str(palette.get(value, _format_value(value)))
        for value in sorted(clusters, key=lambda value: palette.get(value, value))
    }
    if explicit_classes:
        _validate_listed_values(probes, explicit_classes)
        classes = tuple(
            (name, _resolve_values(name, values, clusters, names))
            for name, values in explicit_classes.items()
        )
        return _add_stored_values(MaskCoding(background, classes), names, palette)
    if is_ambiguous:
        options = (format_setting("mask_classes", {"foreground": [v]}) for v in sorted(clusters))
        raise InputError(
            "Nearly all masks are bright at the border, so they may be inverted. Say which value "
            f"is the foreground: {' or '.join(options)}."
        )
    foreground = [value for value in names if background not in clusters[value]]
    is_one_class = len(foreground) <= 1 or _is_binary(probes, foreground)
    if is_one_class or (
        not value_names and _has_instances(probes, background, foreground, palette)
    ):
        if len(clusters.get(background, ())) == 1:
            return MaskCoding(background)
        # The estimates of the background differ, so "all but the background" would not do.
        members = tuple(member for value in foreground for member in clusters[value])
        return MaskCoding(background, (("foreground", members),))
    classes = tuple((names[value], tuple(clusters[value])) for value in foreground)
    return _add_stored_values(MaskCoding(background, classes), names, palette)


def build_class_file_coding(
    background: int, value_names: Mapping[int, str], patterns: Mapping[str, Sequence[Any]]
) -> MaskCoding:
    """Resolve a `data.mask_classes` of path patterns, which `value_names` numbers."""
    values = {pattern: value for value, pattern in value_names.items()}
    classes = (
        (name, tuple(sorted({values[pattern] for pattern in own_patterns})))
        for name, own_patterns in patterns.items()
    )
    return MaskCoding(background, tuple(classes))


def is_brightness_threshold(probe: MaskProbe, coding: MaskCoding) -> bool:
    """Whether the file's foreground is simply its brighter value, or all of it unless black.

    Such a mask is identified by its file's digest alone, which stored stage keys rely on.
    """
    levels = {value: max(decode_color(value)) for value in probe.values}
    if probe.is_reinterpreted or len(levels) > 2 or len(probe.frame_values) > 1:
        return False
    threshold = min(levels.values()) if len(levels) == 2 else 0
    return all(bool(coding.find_classes([v])) == (level > threshold) for v, level in levels.items())


def _add_stored_values(
    coding: MaskCoding, values: Iterable[int], palette: Mapping[int, int]
) -> MaskCoding:
    """Keep the first of `values` for each combination of classes, if a PNG file can hold them."""
    first_values: dict[tuple[str, ...], int] = {}
    for value in (coding.background, *values):
        first_values.setdefault(coding.find_classes([value]), value)
    stored_values = tuple(first_values.values())
    if not all(0 <= value <= _MAX_PNG_VALUE or value >= COLOR_FLAG for value in stored_values):
        return coding
    indices = tuple(palette[value] for value in stored_values) if palette else ()
    return coding._replace(stored_values=stored_values, palette=indices)


def _format_value(value: int) -> str:
    return str(value) if value < COLOR_FLAG else f"#{value - COLOR_FLAG:06x}"


def _get_shared_palette(probes: Sequence[MaskProbe]) -> dict[int, int]:
    """Return each value's palette index, if all files are indexed and agree."""
    if not all(probe.palette for probe in probes):
        return {}
    pairs = {(value, index) for probe in probes for value, index in probe.palette or ()}
    palette = dict(pairs)
    return palette if len(pairs) == len(palette) == len(set(palette.values())) else {}


def _find_background(
    probes: Sequence[MaskProbe], values: Collection[int], palette: Mapping[int, int]
) -> tuple[int, bool]:
    """Return the background, and whether black could as well be the foreground."""
    border_value, count = Counter(probe.border_value for probe in probes).most_common(1)[0]
    if border_value == 0 or len(values) == 1:
        return 0, False
    # HAM10000 has a reversed grey ramp as its palette: index 0 is white and 255 is black.
    is_palette_background = palette.get(border_value) == 0 and palette.get(0) != 255
    if 0 not in values or is_palette_background:
        return border_value, False
    if count < 0.8 * len(probes) or len(probes) < 3:
        return 0, False
    return border_value, len(values) == 2


def _cluster_values(counts: Counter[int], exact_values: Collection[int]) -> dict[int, list[int]]:
    """Map each distinct value to the estimates of it in files with soft edges."""
    clusters = {value: [value] for value in exact_values}
    for value, _ in counts.most_common():
        if value not in clusters:
            center = _find_close_value(value, clusters)
            clusters.setdefault(value if center is None else center, []).append(value)
    return clusters


def _find_close_value(value: int, candidates: Collection[int]) -> int | None:
    def measure_distance(candidate: int) -> int:
        channels = zip(decode_color(value), decode_color(candidate), strict=True)
        return max(abs(a - b) for a, b in channels)

    closest = min(candidates, key=measure_distance, default=None)
    return closest if closest is not None and measure_distance(closest) <= COLOR_TOLERANCE else None


def _is_binary(probes: Sequence[MaskProbe], foreground: Collection[int]) -> bool:
    """Some files use 0 and 1, and others 0 and 255."""
    return _FOREGROUND_VALUES.issuperset(foreground) and all(len(p.values) <= 2 for p in probes)


def _has_instances(
    probes: Sequence[MaskProbe],
    background: int,
    foreground: Collection[int],
    palette: Mapping[int, int],
) -> bool:
    """Instances are numbered 1 to n in each file, with varying n, or have too many values."""
    has_volumes = any(len(probe.frame_values) > 1 for probe in probes)
    if len(foreground) > (MAX_LISTED_VALUES - 2 if has_volumes else _MAX_CLASSES):
        return True
    instance_counts = set()
    for probe in probes:
        labels = {palette.get(value, value) for value in probe.values - {background}}
        if labels != set(range(1, len(labels) + 1)):
            return False
        instance_counts.add(len(labels))
    return not has_volumes and len(instance_counts) >= 3 and max(instance_counts) >= _MIN_INSTANCES


def _validate_listed_values(
    probes: Sequence[MaskProbe], explicit_classes: Mapping[str, Sequence[Any]]
) -> None:
    """A probe lists only a frame's lowest values, so a higher one could not be located."""
    frames = [values for probe in probes for values in probe.frame_values]
    limits = [values[-1] for values in frames if len(values) >= MAX_LISTED_VALUES]
    if not limits:
        return
    for name, entries in explicit_classes.items():
        for entry in entries:
            if (_parse_value(entry) or 0) > min(limits):
                raise InputError(
                    f"data.mask_classes.{name}: the value {entry} is not among the "
                    f"{MAX_LISTED_VALUES} lowest of a mask, which is as many as a mask may "
                    f"distinguish. Use `{ANY_VALUE}`, or save the masks with fewer values."
                )


def _resolve_values(
    class_name: str,
    entries: Sequence[Any],
    clusters: Mapping[int, Sequence[int]],
    names: Mapping[int, str],
) -> tuple[int, ...] | None:
    if ANY_VALUE in entries:
        return None
    values_by_name = {name.casefold(): value for value, name in names.items()}
    members: list[int] = []
    for entry in entries:
        value = values_by_name.get(str(entry).casefold())
        if value is None:
            value = _parse_value(entry)
        is_estimated = value is not None and (value >= COLOR_FLAG or value >= 2 * COLOR_TOLERANCE)
        if value is not None and value not in clusters and is_estimated:
            value = _find_close_value(value, clusters)
        if value is None or value not in clusters:
            raise InputError(
                f"data.mask_classes.{class_name}: no mask has the value {entry}. "
                f"They have: {format_list(names.values(), 16)}."
            )
        members += clusters[value]
    return tuple(sorted(set(members)))


def _parse_value(entry: int | str | tuple[int, int, int]) -> int | None:
    if isinstance(entry, int):
        return entry
    if isinstance(entry, tuple):
        return encode_color(*entry)
    try:
        return int(entry) if entry.isdecimal() else encode_color(*ImageColor.getrgb(entry)[:3])
    except ValueError:
        return None

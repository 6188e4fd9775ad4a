"""Loading of one data set: its layout, then the content of its images and masks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .common.errors import FileError, InputError, summarize_file_errors
from .common.formatting import format_list
from .common.hashing import hash_value
from .config import DatasetConfig
from .decoding.intensity import fit_range
from .decoding.samples import has_same_aspect_ratio
from .mask_coding import build_class_file_coding, infer_mask_coding, is_brightness_threshold
from .probing import FileProber, ImageProbe, MaskProbe
from .readers import read_dataset
from .schema import Dataset, IntensityRange, MaskCoding, MaskSource, Sample, format_sample_name

type _MaskProbes = Mapping[tuple[str, str], MaskProbe | FileError]


def load_dataset(config: DatasetConfig, prober: FileProber, is_external: bool = False) -> Dataset:
    """Read a data set, with a sample for each slice of a volume, and digests filled in.

    Unusable files are listed in `problems`. Raises `InputError` if the layout is ambiguous.
    """
    return probe_dataset(read_dataset(config, prober, is_external), config, prober)


def probe_dataset(dataset: Dataset, config: DatasetConfig, prober: FileProber) -> Dataset:
    """Complete the result of `read_dataset` from the content of its files."""
    paths = [sample.path for sample in dataset.samples if sample.path]
    images = prober.probe_images(paths, are_photos=dataset.is_published)
    masks = prober.probe_masks(
        (mask.path, sample.path)
        for sample in dataset.samples
        for mask in sample.masks
        if sample.path and not mask.encoding
    )
    errors = [r for r in (*images.values(), *masks.values()) if isinstance(r, FileError)]
    dataset = _add_mask_coding(dataset, masks, config)
    samples = []
    for sample in dataset.samples:
        image = images.get(sample.path)
        if not isinstance(image, ImageProbe):
            samples.append(sample)
            continue
        probes = [_get_mask_probe(mask, sample, masks) for mask in sample.masks]
        mismatches = list(_find_mismatches(sample, image, probes))
        errors += mismatches
        usable_probes = [probe for probe in probes if isinstance(probe, MaskProbe)]
        if mismatches or len(usable_probes) < len(probes):
            samples.append(sample)
        else:
            samples += _expand_frames(sample, image, usable_probes, dataset.mask_coding)
    dataset = dataset.replace_samples(samples).add_problems(*summarize_file_errors(errors))
    if config.window and not dataset.problems and not any(s.is_deep for s in samples):
        dataset = dataset.add_problems("data.window has no effect, as all images are 8-bit.")
    if not dataset.grouping and any(sample.frame is not None for sample in samples):
        dataset = replace(dataset, grouping="volume")
    if dataset.is_published:
        return dataset
    return dataset.add_notes(*_find_suspect_masks(dataset, images, masks))


def fit_intensity_range(dataset: Dataset, config: DatasetConfig, prober: FileProber) -> Dataset:
    """Set the range of a data set that is split, from `data.window` or its training images."""
    if config.window:
        return replace(dataset, intensity_range=IntensityRange(*config.window, is_explicit=True))
    deep_samples = [sample for sample in dataset.samples if sample.is_deep]
    results = prober.probe_images(dict.fromkeys(sample.path for sample in deep_samples))
    probes = {path: probe for path, probe in results.items() if isinstance(probe, ImageProbe)}
    ranges = {path: (r[0], r[1]) for path, probe in probes.items() if (r := probe.value_range)}
    # Only an external set, or a split whose deep images are all held out, has no training one.
    paths = {s.path for s in deep_samples if s.split == "train" and s.path in ranges} or ranges
    if not paths:
        return dataset
    windows = {tuple(probes[path].display_window or ()) for path in paths}
    if len(windows) == 1 and (window := windows.pop()):
        return replace(dataset, intensity_range=IntensityRange(window[0], window[1]))
    fitted = fit_range([ranges[path] for path in paths])
    dataset = replace(dataset, intensity_range=fitted)
    width = fitted.high - fitted.low
    outliers = [
        p for p, (low, high) in ranges.items() if max(fitted.low - low, high - fitted.high) > width
    ]
    if not outliers:
        return dataset
    return dataset.add_notes(
        f"{len(outliers)} files lie far outside the intensity range of {fitted.low:g} to "
        f"{fitted.high:g}, and are clipped; data.window sets another: {format_list(outliers, 5)}."
    )


def _add_mask_coding(dataset: Dataset, masks: _MaskProbes, config: DatasetConfig) -> Dataset:
    results = (_get_mask_probe(m, s, masks) for s in dataset.samples if s.path for m in s.masks)
    probes = [result for result in results if isinstance(result, MaskProbe)]
    if not probes:
        if config.mask_classes and not dataset.problems:
            return dataset.add_problems("data.mask_classes has no effect, as there are no masks.")
        return dataset
    sources = [mask for sample in dataset.samples for mask in sample.masks]
    try:
        if not config.mask_patterns:
            coding = infer_mask_coding(probes, dataset.mask_value_names, config.mask_classes)
        elif any(mask.is_class_file for mask in sources):
            background = infer_mask_coding(probes, {}, None).background
            patterns = config.mask_classes or {}
            coding = build_class_file_coding(background, dataset.mask_value_names, patterns)
        else:
            return dataset  # its layout has problems
    except InputError as error:
        return dataset.add_problems(str(error))
    has_assigned_values = any(mask.encoding or mask.is_class_file for mask in sources)
    has_layers = len(coding.classes) > 1 and (
        has_assigned_values or any(len(sample.masks) > 1 for sample in dataset.samples)
    )
    if has_layers or has_assigned_values:
        coding = coding._replace(has_layers=has_layers, stored_values=(), palette=())
    is_named = bool(config.mask_classes or dataset.mask_value_names)
    return replace(dataset, mask_coding=coding, has_named_mask_classes=is_named)


def _get_mask_probe(mask: MaskSource, sample: Sample, masks: _MaskProbes) -> MaskProbe | FileError:
    if not mask.encoding:
        return masks[mask.path, sample.path]
    return MaskProbe(
        digest=hash_value([mask.encoding, mask.value]),
        size=(),
        frame_values=[sorted({0, mask.value})],
        border_value=0,
        border_share=1,
        palette=None,
        is_approximate=False,
        is_reinterpreted=True,
        is_reoriented=False,
    )


def _find_mismatches(
    sample: Sample, image: ImageProbe, probes: Sequence[MaskProbe | FileError]
) -> Iterator[FileError]:
    for mask, probe in zip(sample.masks, probes, strict=True):
        if isinstance(probe, FileError):
            continue
        if len(probe.frame_values) != image.frame_count:
            detail = f"{len(probe.frame_values)}, and {sample.image} has {image.frame_count}"
            yield FileError(mask.path, "the mask has another slice count than its image", detail)
        elif probe.size and not has_same_aspect_ratio(probe.size, image.size):
            cause = "the mask has another aspect ratio than its image"
            if image.is_reoriented and has_same_aspect_ratio(probe.size[::-1], image.size):
                cause = "the mask fits its image's stored pixels, which an EXIF tag rotates"
            detail = " against ".join(f"{w}x{h}" for w, h in (probe.size, image.size))
            yield FileError(mask.path, cause, detail)


def _expand_frames(
    sample: Sample, image: ImageProbe, probes: Sequence[MaskProbe], coding: MaskCoding
) -> Iterator[Sample]:
    masks = tuple(m._replace(digest=p.digest) for m, p in zip(sample.masks, probes, strict=True))
    is_plain_mask = (
        len(masks) == 1
        and not masks[0].is_class_file
        and is_brightness_threshold(probes[0], coding)
    )
    digests = sorted(f"{m.digest} {m.value}" if m.is_class_file else m.digest for m in masks)
    image_digest = image.digest
    if image.is_reoriented and sample.path.lower().endswith((".tif", ".tiff")):
        image_digest += "-upright"  # stores of format 1 hold these at a distorted aspect ratio
    for index in range(image.frame_count):
        frame = index if image.frame_count > 1 else None
        values = set()
        for mask, probe in zip(masks, probes, strict=True):
            if not mask.is_class_file:
                values.update(probe.frame_values[index])
            elif any(value != coding.background for value in probe.frame_values[index]):
                values.add(mask.value)
        mask_digest = probes[0].digest if is_plain_mask else ""
        if probes and not is_plain_mask:
            foreground = coding.select_foreground(values)
            mask_digest = hash_value([digests, foreground])
        yield sample._replace(
            image=format_sample_name(sample.image, frame),
            masks=masks,
            frame=frame,
            size=(image.size[0], image.size[1]),
            is_deep=image.is_deep,
            is_blank=index in image.blank_frames,
            mask_classes=coding.find_classes(values),
            file_digest=image.digest,
            image_digest=format_sample_name(image_digest, frame),
            mask_digest=mask_digest,
        )


def _find_suspect_masks(
    dataset: Dataset, images: Mapping[str, ImageProbe | FileError], masks: _MaskProbes
) -> Iterator[str]:
    probes = {key: probe for key, probe in masks.items() if isinstance(probe, MaskProbe)}
    inverted = [
        path
        for (path, _), probe in probes.items()
        if probe.border_share >= 0.9 and dataset.mask_coding.find_classes([probe.border_value])
    ]
    if 0 < len(inverted) < 0.8 * len(probes):
        yield (
            f"{len(inverted)} masks may be inverted, as their foreground covers the border and "
            f"that of the others does not: {format_list(inverted, 20)}."
        )
    unoriented = [
        path
        for (path, image_path), probe in probes.items()
        if isinstance(image := images[image_path], ImageProbe)
        and image.is_reoriented
        and not probe.is_reoriented
        and has_same_aspect_ratio(probe.size, image.size)
    ]
    if unoriented:
        yield (
            f"{len(unoriented)} masks have no EXIF orientation, and their images do. They are "
            "taken to be drawn on the upright image; if they were drawn on the stored pixels, "
            f"they are misaligned: {format_list(unoriented, 20)}."
        )

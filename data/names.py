"""What the names of files and directories say: formats, IDs, splits and masks."""

import re
import unicodedata
from functools import lru_cache

RASTER_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".gif", ".ppm", ".pgm", ".pbm", ".jp2"),
)
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
IMAGE_SUFFIXES = RASTER_SUFFIXES + DICOM_SUFFIXES + NIFTI_SUFFIXES

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("validation", "valid", "validate", "val", "valset", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_NNUNET_SPLIT_NAMES = {"tr": "train", "ts": "test"}
_NNUNET_DIRECTORY = re.compile(r"(?:images|labels)(tr|ts)", re.I)

IMAGE_WORDS = frozenset(("image", "images", "img", "imgs"))
MASK_WORDS = frozenset(
    (
        *("mask", "masks", "seg", "segs", "segmentation", "segmentations"),
        *("gt", "gts", "groundtruth", "truth", "label", "labels", "annotation", "annotations"),
    )
)

# Words (split at camel case), numbers, and single other characters.
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+|.", re.S)


def split_suffix(path: str) -> tuple[str, str]:
    """Split off an image suffix. Other dots stay in the first part."""
    lower_path = path.lower()
    if not lower_path.endswith(IMAGE_SUFFIXES):
        return path, ""
    index = len(path) - len(".nii.gz") if lower_path.endswith(".gz") else path.rindex(".")
    return path[:index], path[index:]


def get_stem(path: str) -> str:
    """Return a file's name without its directories and its image suffix."""
    return split_suffix(path.rpartition("/")[2])[0]


def get_directory(path: str) -> str:
    return path.rpartition("/")[0]


def normalize_id(text: str) -> str:
    """Ignore case and Unicode form, and leading zeros, which spreadsheets drop."""
    if text.isdigit():
        return text.lstrip("0") or "0"
    return unicodedata.normalize("NFC", text.lower())


def split_tokens(name: str) -> list[str]:
    """Split `name` into tokens whose concatenation is `name`."""
    return _TOKEN.findall(name)


@lru_cache(maxsize=4096)
def get_words(name: str) -> frozenset[str]:
    return frozenset(token.lower() for token in split_tokens(name) if token.isalpha())


@lru_cache(maxsize=4096)
def find_split_span(name: str) -> tuple[int, int] | None:
    """Return the span of the one word in `name` that names a split, as in `train_set`."""
    if name.lower() in SPLIT_NAMES or name.lower() in _NNUNET_SPLIT_NAMES:
        return 0, len(name)
    if match := _NNUNET_DIRECTORY.fullmatch(name):
        return match.span(1)
    matches = [match for match in _TOKEN.finditer(name) if match[0].lower() in SPLIT_NAMES]
    return matches[0].span() if len(matches) == 1 else None


def parse_split(name: str) -> str:
    """Return the split that `name` mentions, or an empty string."""
    span = find_split_span(name)
    if span is None:
        return ""
    word = name[span[0] : span[1]].lower()
    return SPLIT_NAMES.get(word) or _NNUNET_SPLIT_NAMES[word]


def find_split_in_path(path: str) -> str:
    """Return the split that the innermost sheet, file or directory name mentions, or ""."""
    return next(filter(None, map(parse_split, reversed(re.split("[/#]", path)))), "")


def has_mask_name(path: str, uninformative_words: frozenset[str] = frozenset()) -> bool:
    """Whether the innermost part of `path` that says `mask` or `image` says `mask`."""
    for part in reversed(split_suffix(path)[0].split("/")):
        words = get_words(part) - uninformative_words
        if words & MASK_WORDS:
            return True
        if words & IMAGE_WORDS and part != get_stem(path):
            return False
    return False

"""Text files such as `train.txt` and `test_list.txt`, which list the images of a split."""

import re
from collections.abc import Sequence

from ..common.errors import InputError
from ..common.formatting import format_setting
from ..common.table_io import read_text
from ..names import SPLIT_NAMES, get_words
from ..schema import Sample
from .file_index import FileIndex
from .lookup import FileLookup

# Only split words and fillers, as `test_001.txt` or `test_protocol.txt` is something else.
_LIST_NAME = re.compile(
    rf"([-_ ]?({'|'.join(SPLIT_NAMES)}|list|set|split|ids?|files?|names?|images?|data))+\.txt", re.I
)


def apply_split_lists(
    samples: Sequence[Sample], index: FileIndex, lookup: FileLookup
) -> tuple[list[Sample], list[str]]:
    """Return the samples with their listed splits, and the lists' names.

    An image that no list holds out is a training image. Raises `InputError` if lists disagree.
    """
    owners: dict[str, tuple[str, str]] = {}
    list_names = []
    for name in index.files:
        if not _LIST_NAME.fullmatch(name.rpartition("/")[2]):
            continue
        words = get_words(name.rpartition("/")[2])
        splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        images = _read_list(index, lookup, name) if splits else []
        list_names += [name] if images else []
        # A list of training and validation together holds nothing out.
        if len(splits) != 1 or "trainval" in words:
            continue
        for image in images:
            split, owner = owners.setdefault(image, (min(splits), name))
            if split not in splits:
                raise InputError(
                    f"Both {owner} and {name} list {image}. Correct them, or leave lists out, "
                    f"as with {format_setting('ignore', [name])}."
                )
    if all(split == "train" for split, _ in owners.values()):
        return list(samples), []
    return [s._replace(split=owners.get(s.image, ("train",))[0]) for s in samples], list_names


def _read_list(index: FileIndex, lookup: FileLookup, name: str) -> list[str]:
    """Return the images that start the lines, or nothing if this is some other text."""
    lines = [line.strip() for line in read_text(index.root / name).splitlines() if line.strip()]
    matches = [
        lookup.find_files(line, name) or lookup.find_files(line.split()[0], name) for line in lines
    ]
    images = [names[0] for names in matches if len(names) == 1]
    return images if len(images) > len(lines) / 2 else []

"""Joining of samples that show the same patient, lesion, volume or picture."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..names import get_stem
from ..readers.isic import find_archive_id
from ..schema import Sample

# HAM10000 images that show one lesion under two lesion IDs.
# Abhishek, Jain and Hamarneh, Scientific Data 12, 196 (2025).
_SAME_LESION: dict[str, str] = {
    "ISIC_0033481": "ISIC_0033421",
    "ISIC_0033556": "ISIC_0032634",
    "ISIC_0029152": "ISIC_0033173",
    "ISIC_0029036": "ISIC_0027027",
    "ISIC_0027820": "ISIC_0028209",
    "ISIC_0027689": "ISIC_0032647",
    "ISIC_0030906": "ISIC_0024879",
    "ISIC_0033391": "ISIC_0034186",
    "ISIC_0025226": "ISIC_0030074",
    "ISIC_0026087": "ISIC_0025664",
    "ISIC_0024736": "ISIC_0029748",
    "ISIC_0024770": "ISIC_0027811",
    "ISIC_0027162": "ISIC_0029061",
    "ISIC_0024602": "ISIC_0032283",
    "ISIC_0029625": "ISIC_0024629",
    "ISIC_0030000": "ISIC_0031392",
    "ISIC_0024437": "ISIC_0031299",
    "ISIC_0033374": "ISIC_0033417",
}


def get_content_keys(sample: Sample) -> Iterator[tuple[str, str]]:
    """Yield the keys that identify a sample's picture or volume in any data set."""
    if archive_id := find_archive_id(sample.image):
        yield "archive ID", _SAME_LESION.get(archive_id, archive_id)
    if ".rf." in sample.image:
        yield "Roboflow original", get_stem(sample.image).partition(".rf.")[0]
    # Blank slices of different patients have identical bytes.
    if sample.file_digest and (sample.frame is not None or not sample.is_blank):
        yield "file content", sample.file_digest


def find_components(samples: Sequence[Sample], links: Iterable[tuple[int, int]] = ()) -> np.ndarray:
    """Return each sample's component under shared IDs, shared content and `links` of indices."""
    first_indices: dict[tuple[str, str], int] = {}
    edges = list(links)
    for index, sample in enumerate(samples):
        keys = [*get_content_keys(sample), *sample.linked_groups]
        if sample.group:
            keys.append(("", sample.group))
        for key in keys:
            if (first_index := first_indices.setdefault(key, index)) != index:
                edges.append((index, first_index))
    rows, columns = np.array(edges, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(samples),) * 2)
    return connected_components(graph, directed=False)[1]


def join_groups(samples: Sequence[Sample], links: Iterable[tuple[int, int]] = ()) -> list[str]:
    """Return each sample's joined group, named after its first member."""
    components = find_components(samples, links).tolist()
    candidates = defaultdict(list)
    for sample, component in zip(samples, components, strict=True):
        candidates[component].append((not sample.group, sample.group or get_file_name(sample)))
    names: dict[int, str] = {}
    name_counts: Counter[str] = Counter()
    for component, members in candidates.items():
        name = min(members)[1]
        name_counts[name] += 1
        names[component] = name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
    return [names[component] for component in components]


def get_file_name(sample: Sample) -> str:
    return sample.image if sample.frame is None else sample.image.rpartition("#")[0]

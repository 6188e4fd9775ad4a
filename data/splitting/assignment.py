"""From loaded data sets to grouped ones: declared IDs, identical files and near duplicates."""

from collections.abc import Mapping

from ..cache_directory import CacheDirectory
from ..schema import Dataset
from .duplicates import find_near_duplicates
from .groups import join_groups
from .shared_images import find_shared_images


def assign_groups(datasets: Mapping[str, Dataset], directory: CacheDirectory) -> dict[str, Dataset]:
    """Give every sample its joined group.

    Group IDs count across data sets: joining two namesakes is harmless, and missing one leaks.
    A published data set is not searched for its own near duplicates, as its splits are fixed.
    """
    samples, links, annotated = [], [], {}
    for name, dataset in datasets.items():
        start = len(samples)
        links += [
            (i, start + j) for i, j in find_shared_images(samples, dataset.samples, directory)
        ]
        if not dataset.is_published:
            duplicates = find_near_duplicates(dataset.samples, directory)
            links += [(start + i, start + j) for i, j in duplicates.pairs]
            if duplicates.is_restricted:
                dataset = dataset.add_notes(
                    "Many images share their fine texture, as with an overlay, an atlas or one "
                    "video. Only the closest are treated as copies, so check the groups."
                )
        samples += dataset.samples
        annotated[name] = dataset
    groups = iter(join_groups(samples, links))
    return {
        name: dataset.replace_samples(s._replace(group=next(groups)) for s in dataset.samples)
        for name, dataset in annotated.items()
    }

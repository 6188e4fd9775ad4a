"""`splits.csv`: each image's group, label, split and fold."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..data.common.table_io import write_table
from .sweep_plan import SweepPlan

type _Row = dict[str, str | int | None]


def write_split_table(plan: SweepPlan, path: Path) -> None:
    """Write a row for each image that some run uses."""
    collection = plan.collection
    header = ["image", "group", "label", "split"]
    if len(collection.datasets) + len(collection.external) > 1:
        header.append("source")
    if plan.fold_count:
        header += ["fold", "validation_folds"]
    write_table(path, header, ([row[name] for name in header] for row in _iter_rows(plan)))


def _iter_rows(plan: SweepPlan) -> Iterator[_Row]:
    """With folds, `split` is the one that the image has in its own fold.

    An image that a search validates on is in no split there, and is listed as `validation`.
    """
    rows: dict[tuple[str, str], _Row] = {}
    validation_folds = defaultdict(list)
    for fold in range(plan.fold_count or 1):
        collection = plan.get_largest_collection(fold)
        for source, dataset in (*collection.datasets.items(), *collection.external.items()):
            for sample in dataset.samples:
                key = (source, sample.image)
                if sample.split == "validation":
                    validation_folds[key].append(str(fold))
                if key not in rows or sample.fold == fold:
                    rows[key] = {
                        "image": sample.image,
                        "group": sample.group,
                        "label": sample.label,
                        "split": sample.split,
                        "source": source,
                        "fold": sample.fold,
                    }
    for key, row in rows.items():
        yield row | {"validation_folds": " ".join(validation_folds[key])}

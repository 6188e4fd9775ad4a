"""The record of a sweep's subgroups: each scored image's, and the counts in each split."""

from collections.abc import Iterator, Sequence

from ..data.collection import DatasetCollection
from ..data.counts import pool_fold_samples
from ..data.schema import Dataset, Sample
from ..trainables.store.subgroups import ColumnCounts, SampleSet, SourceSubgroups, SubgroupRecord
from .subgroup_columns import ColumnLevels, compute_quartiles, read_cells
from .sweep_plan import SweepPlan


def build_subgroup_record(plan: SweepPlan) -> SubgroupRecord | None:
    """Return the record for the store, or `None` if `plan` has no subgroups."""
    columns = plan.subgroup_levels
    if not columns:
        return None
    collection = plan.collection
    config = plan.spec.data
    folds = [
        collection.derive_variant(config.image_size, config.train_fraction, fold)
        for fold in range(plan.fold_count or 0)
    ]
    fractions = {stages[0].train_fraction or 1.0 for stages in plan.arms.values()}
    subsets = {
        each: collection.derive_variant(config.image_size, each) for each in sorted(fractions)
    }
    sources = {}
    for name, dataset in collection.datasets.items():
        sample_sets = dict(_iter_splits(dataset))
        sample_sets |= _iter_fold_sets(name, folds)
        for fraction, variant in subsets.items():
            train_samples = variant.splits[name]["train"].samples
            sample_sets[SampleSet("train", train_fraction=fraction)] = train_samples
        sources[name] = _build_source(dataset, sample_sets, columns)
    for name, dataset in collection.external.items():
        sources[name] = _build_source(dataset, dict(_iter_splits(dataset)), columns)
    stage_sources = {
        arm: list(map(plan.get_dataset_name, stages)) for arm, stages in plan.arms.items()
    }
    return SubgroupRecord([levels.column for levels in columns], sources, stage_sources)


def _iter_splits(
    dataset: Dataset, fold: int | None = None
) -> Iterator[tuple[SampleSet, Sequence[Sample]]]:
    for split in dict.fromkeys(sample.split for sample in dataset.samples):
        yield SampleSet(split, fold), [s for s in dataset.samples if s.split == split]


def _iter_fold_sets(
    name: str, folds: Sequence[DatasetCollection]
) -> Iterator[tuple[SampleSet, Sequence[Sample]]]:
    """Yield each fold's held-out splits, and the samples of all folds together."""
    datasets = [collection.datasets[name] for collection in folds]
    for fold, dataset in enumerate(datasets):
        yield from (item for item in _iter_splits(dataset, fold) if item[0].split != "train")
    if datasets:
        for key, samples in pool_fold_samples(datasets).items():
            yield SampleSet(key), samples


def _build_source(
    dataset: Dataset,
    sample_sets: dict[SampleSet, Sequence[Sample]],
    columns: Sequence[ColumnLevels],
) -> SourceSubgroups:
    samples = {sample.image: sample for members in sample_sets.values() for sample in members}
    held_out_sets = (members for key, members in sample_sets.items() if key.split != "train")
    scored_images = sorted({sample.image for members in held_out_sets for sample in members})
    level_indices = {}
    counts: dict[SampleSet, dict[str, ColumnCounts]] = {key: {} for key in sample_sets}
    for levels in columns:
        name = levels.column.name
        column_cells = read_cells(dataset, name, samples.values())
        if column_cells is None:
            continue
        cells = dict(zip(samples, column_cells, strict=True))
        indices = {cell: levels.find_level(cell) for cell in set(column_cells)}
        level_indices[name] = [indices[cells[image]] for image in scored_images]
        for key, members in sample_sets.items():
            member_cells = [cells[sample.image] for sample in members]
            groups: list[list[str]] = [[] for _ in levels.column.levels]
            for sample, cell in zip(members, member_cells, strict=True):
                groups[indices[cell]].append(sample.group)
            counts[key][name] = ColumnCounts(
                images=list(map(len, groups)),
                groups=[len(set(each)) for each in groups],
                quartiles=compute_quartiles(member_cells) if levels.column.is_binned else None,
            )
    return SourceSubgroups(scored_images, level_indices, list(counts.items()))

"""From files on disk to batches: layouts, decoding, groups, splits, the cache and augmentation."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "collection": ["DatasetCollection", "load_datasets"],
        "common.errors": ["DiskFullError", "InputError"],
        "common.table_io": ["read_table", "write_table"],
        "config": ["DataConfig", "DatasetConfig", "SplitConfig"],
        "dataset_split": ["DatasetSplit"],
        "inspection": ["Inspection", "inspect"],
        "loader": ["iterate_evaluation_batches", "iterate_training_batches"],
        "schema": ["Batch", "Dataset", "Sample"],
        "splitting.splitters": ["assign_splits", "limit_groups"],
        "synthetic": ["generate_lesions"],
        "transforms": ["make_augmentation"],
    },
)

"""The output directory, which is the only record of what is done.

Only this package builds paths inside a store. Every file is renamed into place, so a reader sees
all of it or nothing. Nothing is pickled, and only `tensors` imports torch.
"""

from .files import ScoreFiles, StageFiles
from .layout import Store
from .opening import open_existing_store, open_store
from .reading import CorruptFileError, read_record

__all__ = [
    "CorruptFileError",
    "ScoreFiles",
    "StageFiles",
    "Store",
    "open_existing_store",
    "open_store",
    "read_record",
]

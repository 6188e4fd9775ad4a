"""The training batches that a stage draws from one of its data sources."""

from collections.abc import Iterator

from torch import Tensor

from ...data.dataset_split import DatasetSplit
from ...data.loader import iterate_training_batches
from ...data.schema import Batch
from ...data.transforms import make_augmentation
from ..stage import Stage
from .device import DeviceContext


class BatchSource:
    """Source 0 is the stage's own data. The others are replayed, `step_count` batches an epoch."""

    def __init__(self, stage: Stage, index: int, split: DatasetSplit, step_count: int) -> None:
        self.split = split
        self.config = stage.train
        self._stage = stage
        self._seed_purpose = f"replay {index}" if index else "batches"
        self.batch_count = step_count if index else None
        target = None if index else stage.balanced_target
        self.sample_weights = split.compute_balanced_weights(target) if target else None
        self._augment = make_augmentation(stage.train.augment, stage.data.image_size)

    def derive_seed(self, epoch: int) -> int:
        return self._stage.derive_seed(self._seed_purpose, epoch)

    def iterate_batches(self, epoch: int, context: DeviceContext) -> Iterator[Batch[Tensor]]:
        """Yield the batches of `epoch`, counted from 0, augmented on the host."""
        yield from iterate_training_batches(
            self.split,
            self.config.batch_size,
            self._augment,
            self.derive_seed(epoch),
            context.loader_thread_count,
            context.convert_array,
            self.sample_weights,
            self.batch_count,
        )

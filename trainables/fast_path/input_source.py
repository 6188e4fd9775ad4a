"""What a training graph reads of one data source: warp parameters, or the loader's batches."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map

from ...data.schema import Batch
from ..training.batch_source import BatchSource
from ..training.device import DeviceContext
from .resident_images import load_resident_images


class InputSource:
    """Augments on the device if the source's images are resident there, and else on the host."""

    def __init__(self, source: BatchSource, context: DeviceContext) -> None:
        self.batch_source = source
        self._context = context
        self._images = load_resident_images(source.split, source.config.augment, context.device)

    @property
    def is_resident(self) -> bool:
        return self._images is not None

    @property
    def graph_key(self) -> Hashable:
        """Equal for the sources whose inputs one graph can take, such as folds of one data set."""
        split = self.batch_source.split
        batch_size = min(self.batch_source.config.batch_size, len(split))
        targets = (split.extra_targets, split.findings, bool(split.has_mask.any()))
        return self._images, batch_size, targets, repr(split.mask_coding)

    def create_batch_builder(self) -> Callable[[Any], Batch[Tensor]] | None:
        """Return the function from inputs to a batch, or `None` if the inputs are batches."""
        if self._images is None:
            return None
        return self._images.create_batch_builder(self.batch_source.split)

    def iterate_inputs(self, epoch: int) -> Iterator[Any]:
        """Yield each step's inputs, as a pytree of host tensors."""
        source = self.batch_source
        if self._images is None:
            yield from source.iterate_batches(epoch, self._context)
            return
        for inputs in self._images.iterate_inputs(
            source.split,
            source.config.augment,
            source.config.batch_size,
            source.derive_seed(epoch),
            source.sample_weights,
            source.batch_count,
        ):
            yield tree_map(self._context.convert_array, inputs)

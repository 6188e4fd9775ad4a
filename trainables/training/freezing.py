"""`train.freeze`: the part of the backbone that an epoch leaves unchanged."""

from collections.abc import Collection, Iterator

from torch import nn

from ...models.backbone import Backbone
from ...models.parameter_levels import list_level_parameters
from ..train_config import TrainConfig


def count_frozen_epochs(config: TrainConfig) -> int:
    """Return the number of epochs, from the first, in which `train.freeze` applies."""
    freeze = config.freeze_config
    if freeze is None:
        return 0
    return min(freeze.epochs or config.epochs, config.epochs)


class Freezer:
    """A frozen parameter has no gradient, so the optimiser and its weight decay skip it."""

    def __init__(self, backbone: Backbone, config: TrainConfig) -> None:
        self._epoch_count = count_frozen_epochs(config)
        self._parameters: list[nn.Parameter] = []
        self._modules: list[nn.Module] = []
        if freeze := config.freeze_config:
            parameters = dict(backbone.named_parameters())
            names = list_level_parameters(backbone, freeze.levels) if freeze.levels else parameters
            selected = {parameters[name] for name in names}
            # A parameter that the backbone's own code froze stays frozen in every epoch.
            self._parameters = [parameter for parameter in selected if parameter.requires_grad]
            self._modules = list(_iterate_frozen_modules(backbone, selected))

    def apply_epoch(self, epoch: int) -> None:
        """Freeze or unfreeze for `epoch`, counted from 0. Call it after `model.train()`."""
        is_frozen = epoch < self._epoch_count
        for parameter in self._parameters:
            parameter.requires_grad_(not is_frozen)
        if is_frozen:
            for module in self._modules:
                module.eval()  # keeps its BatchNorm statistics


def _iterate_frozen_modules(
    parent: nn.Module, frozen_parameters: Collection[nn.Parameter]
) -> Iterator[nn.Module]:
    """Yield the outermost modules below `parent` that have only frozen parameters.

    A module without parameters, such as a BatchNorm with `affine=False`, is frozen if the sibling
    before it is.
    """
    is_frozen = False
    for child in parent.children():
        if parameters := list(child.parameters()):
            is_frozen = all(parameter in frozen_parameters for parameter in parameters)
        if is_frozen:
            yield child
        else:
            yield from _iterate_frozen_modules(child, frozen_parameters)

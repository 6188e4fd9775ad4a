"""Which of a backbone's parameters compute its first feature levels."""

import torch

from .backbone import Backbone


def list_level_parameters(backbone: Backbone, level_count: int) -> set[str]:
    """Return the names of the parameters on which the first `level_count` levels depend.

    The autograd graph decides, so this needs no naming convention. `backbone` does not change.
    """
    level_count = min(level_count, backbone.level_count)
    parameters = {
        name: parameter.detach().requires_grad_()
        for name, parameter in backbone.named_parameters()
        if parameter.is_floating_point()
    }
    with backbone.probe_model() as images, torch.enable_grad():
        _, *levels = torch.func.functional_call(backbone, parameters, (images, True))
        sums = [level.sum() for level in levels[:level_count] if level.requires_grad]
        if not sums:
            return set()
        gradients = torch.autograd.grad(sums, list(parameters.values()), allow_unused=True)
    return {
        name for name, gradient in zip(parameters, gradients, strict=True) if gradient is not None
    }

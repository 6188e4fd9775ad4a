"""`train.layer_decay`: a learning rate that falls by a factor with each layer below the heads."""

from typing import cast

from timm.models._manipulate import group_with_matcher

from ...models.backbone import Backbone
from ...models.parameter_levels import list_level_parameters

_HEAD_PLACEHOLDER = "head.weight"


def compute_lr_scales(backbone: Backbone, decay: float) -> dict[str, float]:
    """Return the factor on the learning rate for the backbone's parameters, by checkpoint key.

    The layers are those of timm's `group_matcher`. A model without one has a layer for each
    feature level.
    """
    if decay == 1:
        return {}
    if hasattr(backbone.model, "group_matcher"):
        depths = _get_timm_depths(backbone)
    else:
        depths = _get_level_depths(backbone)
    return {f"backbone.{name}": decay**depth for name, depth in depths.items()}


def _get_timm_depths(backbone: Backbone) -> dict[str, int]:
    """Return each parameter's distance from the heads, in layers."""
    parameters = dict(backbone.model.named_parameters())
    # timm counts from the model's own classifier, which a backbone lacks.
    named_objects = iter(({_HEAD_PLACEHOLDER: None} | parameters).items())
    matcher = backbone.model.group_matcher(coarse=False)
    layers = cast("dict[str, int]", group_with_matcher(named_objects, matcher, reverse=True))
    last_layer = max(layers.values())
    return {f"model.{name}": last_layer - layers[name] for name in parameters}


def _get_level_depths(backbone: Backbone) -> dict[str, int]:
    depths = {name: 1 for name, _ in backbone.named_parameters()}
    level_count = backbone.level_count
    for level in range(level_count - 1, 0, -1):
        depths |= dict.fromkeys(list_level_parameters(backbone, level), level_count - level + 1)
    return depths

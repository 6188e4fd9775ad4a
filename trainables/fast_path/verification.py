"""Comparison of a fast path's results with the eager path's, up to the noise of rounding."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...data.schema import Batch

type Observation = Mapping[str, Mapping[str, Tensor]]
"""Tensors by group and name. A group's tensors have a common scale, as gradients do."""

_NOISE_FACTOR = 4
_DISTANCE_TOLERANCE = 0.05
_NORM_TOLERANCE = 0.15
_MIN_SIZE_FOR_NORM = 16
_GROUP_TOLERANCE = 1e-4
_MAX_MEAN_PIXEL_DIFFERENCE = 1
_MAX_DIFFERENT_TARGET_SHARE = 0.02


class FastPathError(RuntimeError):
    """A fast path differs from the eager path, or cannot be shown not to."""


def validate_batch(expected: Batch[Tensor], actual: Batch[Tensor]) -> None:
    """Raise `FastPathError` unless `actual` is the loader's batch, up to interpolation."""
    difference = (actual.images.float() - expected.images.float()).abs().mean().item()
    if difference > _MAX_MEAN_PIXEL_DIFFERENCE:
        raise FastPathError(f"its images differ from the loader's by {difference:.1f} levels")
    for name, targets in expected.targets.items():
        share = (actual.targets[name] != targets).float().mean().item()
        if share > _MAX_DIFFERENT_TARGET_SHARE:
            raise FastPathError(f"{share:.0%} of its {name} targets differ from the loader's")


@torch.no_grad()
def perturb_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Move each weight by about its rounding error in `dtype`, which redraws all later errors."""
    error = torch.finfo(dtype).eps / 2
    parameters = [each for each in model.parameters() if each.is_floating_point()]
    generator = torch.Generator(parameters[0].device).manual_seed(0)  # dropout keeps its draws
    for parameter in parameters:
        parameter *= torch.empty_like(parameter).uniform_(1 - error, 1 + error, generator=generator)


class _Bounds(NamedTuple):
    norm: float
    max_distance: float
    max_norm_change: float


class Reference:
    """The eager path's results, `expected`, and those after `perturb_weights`.

    How far rounding spreads depends on the model and its weights, so their distance sets each
    tensor's tolerance. Raises `FastPathError` if either is not finite.
    """

    def __init__(self, expected: Observation, perturbed: Observation) -> None:
        self._expected = expected
        self._bounds: dict[tuple[str, str], _Bounds] = {}
        for group, tensors in expected.items():
            norms = _compute_norms(tensors)
            floor = _GROUP_TOLERANCE * math.hypot(*norms.values())
            for name, noise in _compute_norms(tensors, perturbed[group]).items():
                norm = norms[name]
                distance = _NOISE_FACTOR * noise + _DISTANCE_TOLERANCE * norm + floor
                if not math.isfinite(distance):
                    raise FastPathError("the eager results are not finite")
                # Noise barely changes a long vector's norm, even where it hides its direction.
                is_long = tensors[name].numel() >= _MIN_SIZE_FOR_NORM
                norm_change = noise + _NORM_TOLERANCE * norm + floor if is_long else distance
                self._bounds[group, name] = _Bounds(norm, distance, norm_change)

    def validate_observation(self, actual: Observation) -> None:
        """Raise `FastPathError` for the first tensor that is missing or outside its tolerance."""
        for group, tensors in self._expected.items():
            if missing_names := tensors.keys() - actual[group].keys():
                raise FastPathError(f"it has no {group} of {min(missing_names)}")
            norms = _compute_norms(actual[group])
            for name, distance in _compute_norms(tensors, actual[group]).items():
                bounds = self._bounds[group, name]
                norm_change = abs(norms[name] - bounds.norm)
                # NaN fails too.
                if not (distance <= bounds.max_distance and norm_change <= bounds.max_norm_change):
                    raise FastPathError(
                        f"its {group} of {name} has the norm {norms[name]:.3g}, and is "
                        f"{distance:.3g} from the eager one, whose norm is {bounds.norm:.3g}"
                    )


def _compute_norms(
    tensors: Mapping[str, Tensor], origins: Mapping[str, Tensor] | None = None
) -> dict[str, float]:
    """Return each tensor's L2 distance from its namesake in `origins`, or else from 0."""
    norms = [
        (tensor.float() - origins[name].float() if origins else tensor.float()).norm()
        for name, tensor in tensors.items()
    ]
    return dict(zip(tensors, torch.stack(norms).tolist() if norms else [], strict=True))

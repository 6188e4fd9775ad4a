import pytest
import torch

from stagesweep.trainables.fast_path.verification import FastPathError, Reference


def observe_gradient(gradient):
    return {"gradient": {"weight": gradient}}


@pytest.mark.parametrize("noise", [0, 0.02, 0.3])
def test_reference_accepts_rounding_noise_and_rejects_a_wrong_gradient(noise):
    torch.manual_seed(0)
    expected = torch.randn(500)
    perturbed, actual = expected + noise * torch.randn(2, 500)
    reference = Reference(observe_gradient(expected), observe_gradient(perturbed))

    reference.validate_observation(observe_gradient(actual))
    for wrong in (0 * actual, actual / 3, 2 * actual, -actual, actual.roll(1), actual * torch.nan):
        with pytest.raises(FastPathError, match="its gradient of weight has the norm"):
            reference.validate_observation(observe_gradient(wrong))
    with pytest.raises(FastPathError, match="it has no gradient of weight"):
        reference.validate_observation({"gradient": {}})


def test_reference_refuses_results_that_are_not_finite():
    with pytest.raises(FastPathError, match="not finite"):
        Reference(observe_gradient(torch.ones(3)), observe_gradient(torch.ones(3) / 0))

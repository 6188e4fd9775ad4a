"""The planned differences against the power of the population tests in simulated studies."""

import numpy as np
import pytest

from stagesweep.analysis.statistics.detectable import (
    RATE,
    SCORE,
    StudyDesign,
    compute_detectable_range,
)
from stagesweep.analysis.statistics.population import (
    GroupSupport,
    estimate_crossed,
    estimate_over_folds,
)

GROUP_COUNT = 200
SEED_COUNT = 10
STUDY_COUNT = 600


def simulate_differences(rng, scenario, is_rate, effect, shape):
    """Return [seeds, groups] differences between two arms, whose true mean is `effect`."""
    means = effect + rng.normal(0, scenario.seed_sd, (shape[0], 1))
    if not is_rate:
        repeated = rng.normal(0, scenario.repeated_share**0.5, shape[1])
        noise = rng.normal(0, (1 - scenario.repeated_share) ** 0.5, shape)
        return means + scenario.group_variance**0.5 * (repeated + noise)
    # Two seeds share a group's outcome with the probability `repeated_share`.
    is_repeated = rng.random(shape) < scenario.repeated_share**0.5
    quantiles = np.where(is_repeated, rng.random(shape[1]), rng.random(shape))
    half_rate = scenario.group_variance / 2
    return 1.0 * (quantiles < half_rate + means) - (quantiles > 1 - half_rate)


@pytest.mark.parametrize("has_folds", [False, True])
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("assumption", [RATE, SCORE], ids=["rate", "score"])
def test_compute_detectable_range_gives_the_population_test_80_percent_power(
    assumption, index, has_folds
):
    scenario = assumption.scenarios[index]
    fold_count = SEED_COUNT if has_folds else None
    design = StudyDesign([1] * SEED_COUNT, [1 / GROUP_COUNT], GROUP_COUNT, fold_count)
    assumption = assumption._replace(scenarios=(scenario, scenario))
    effect, _ = compute_detectable_range(design, assumption, 0.025, "two-sided")
    rng = np.random.default_rng(0)
    weights = rng.multinomial(GROUP_COUNT, [1 / GROUP_COUNT] * GROUP_COUNT, 300).T / GROUP_COUNT

    def estimate_study():
        if has_folds:
            shape = (1, GROUP_COUNT)
            folds = (
                simulate_differences(rng, scenario, assumption.is_rate, effect, shape)
                for _ in range(SEED_COUNT)
            )
            return estimate_over_folds(np.array([fold.mean() for fold in folds]), SEED_COUNT)
        shape = (SEED_COUNT, GROUP_COUNT)
        values = simulate_differences(rng, scenario, assumption.is_rate, effect, shape)
        support = GroupSupport(GROUP_COUNT, GROUP_COUNT)
        return estimate_crossed(values.mean(1), values @ weights, support)

    power = np.mean([estimate_study().compute_p_value() <= 0.025 for _ in range(STUDY_COUNT)])
    # These folds are independent, while the test and the plan allow for a correlation.
    assert 0.75 <= power <= (0.9 if has_folds else 0.86)

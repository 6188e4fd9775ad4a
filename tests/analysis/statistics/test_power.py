from stagesweep.analysis import compute_min_seeds, seeds_needed


def test_compute_min_seeds_increases_with_the_hypothesis_count():
    assert [compute_min_seeds(count) for count in (1, 2, 3, 6, 10)] == [6, 7, 7, 8, 9]
    assert compute_min_seeds(side="greater") == 5


def test_seeds_needed_decreases_with_the_effect_size():
    assert [seeds_needed(effect) for effect in (0.4, 0.5, 0.8, 1.0, 1.5)] == [54, 35, 15, 11, 7]
    assert seeds_needed(0.01) is None
    assert seeds_needed(12) == 6

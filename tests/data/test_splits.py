from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from stagesweep.data import assign_splits, limit_groups

FRACTIONS = {"train": 0.75, "validation": 0.15, "test": 0.10}
class_sizes = st.lists(st.integers(1, 200), min_size=1, max_size=7)


def make_strata(sizes):
    """Return the label of each group, with `sizes[label]` groups for each label."""
    return {f"g{label}-{index}": label for label, size in enumerate(sizes) for index in range(size)}


@given(class_sizes, st.integers(0, 99))
def test_assign_splits_stratifies_and_puts_every_class_in_training(sizes, seed):
    groups = make_strata(sizes)
    assignments = assign_splits(groups, FRACTIONS, seed)
    counts = Counter((groups[group], split) for group, split in assignments.items())
    assert assignments.keys() == groups.keys()
    for label, size in enumerate(sizes):
        assert counts[label, "train"] >= 1
        for split in ("validation", "test"):
            assert abs(counts[label, split] - size * FRACTIONS[split]) < 1
            if size >= 3:
                assert counts[label, split] >= 1


@given(class_sizes, st.randoms())
def test_assign_splits_ignores_the_row_order(sizes, random):
    rows = list(make_strata(sizes).items())
    random.shuffle(rows)
    assert assign_splits(dict(rows), FRACTIONS, 0) == assign_splits(
        make_strata(sizes), FRACTIONS, 0
    )


@given(class_sizes)
def test_assign_splits_moves_at_most_two_groups_when_one_is_added(sizes):
    before = assign_splits(make_strata(sizes), FRACTIONS, 0)
    after = assign_splits(make_strata(sizes) | {"new": 0}, FRACTIONS, 0)
    assert sum(before[group] != after[group] for group in before) <= 2


def test_assign_splits_depends_on_the_seed():
    groups = make_strata([50])
    assert assign_splits(groups, FRACTIONS, 0) != assign_splits(groups, FRACTIONS, 1)


def test_assign_splits_leaves_a_split_with_fraction_zero_empty():
    assignments = assign_splits(make_strata([30]), {"train": 0.8, "validation": 0.2, "test": 0}, 0)
    assert Counter(assignments.values()) == {"train": 24, "validation": 6}


@given(class_sizes, st.integers(7, 300))
def test_limit_groups_is_exact_keeps_every_class_and_nests(sizes, limit):
    groups = make_strata(sizes)
    selected_groups = limit_groups(groups, limit, 0)
    assert len(selected_groups) == min(limit, len(groups))
    assert {groups[group] for group in selected_groups} == set(groups.values())
    assert selected_groups <= limit_groups(groups, limit + 10, 0)

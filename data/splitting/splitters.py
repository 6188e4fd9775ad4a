"""Stratified splits, folds and samples of groups.

Within a stratum, groups are ranked by a hash of their ID, so the result does not depend on the
order of the rows, and a small edit of the data moves few groups.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import batched


def assign_splits(
    strata: Mapping[str, Hashable], shares: Mapping[str, float], seed: int | str
) -> dict[str, str]:
    """Map each group to a split. The first split in `shares` takes what the others leave.

    Every split with a share gets a group of each stratum, if the stratum has enough.
    """
    first, *others = shares
    total = sum(shares.values())
    assigned = {}
    for ranked in _rank_groups(strata, f"split {seed}"):
        size = len(ranked)
        for name in others:
            target_count = max(1, round(size * shares[name] / total)) if shares[name] else 0
            # Later splits keep one group each, unless that would leave this one empty.
            later_count = sum(shares[other] > 0 for other in others[others.index(name) + 1 :])
            count = min(target_count, max(len(ranked) - 1 - later_count, 1), len(ranked) - 1)
            assigned |= dict.fromkeys(ranked[:count], name)
            ranked = ranked[count:]
        assigned |= dict.fromkeys(ranked, first)
    return assigned


def assign_folds(
    strata: Mapping[str, Hashable], sizes: Mapping[str, int], fold_count: int, seed: int
) -> dict[str, int]:
    """Map each group to a fold. `sizes` are the groups' sample counts.

    The folds' group counts differ by at most one, in each stratum and in all.
    """
    assigned: dict[str, int] = {}
    fold_sizes = [0] * fold_count
    ranked_strata = _rank_groups(strata, f"folds {seed}")
    for ranked in sorted(ranked_strata, key=lambda groups: repr(strata[groups[0]])):
        # The remainders continue one round-robin over all strata.
        remainder = len(ranked) % fold_count
        for group in ranked[:remainder]:
            assigned[group] = len(assigned) % fold_count
            fold_sizes[assigned[group]] += sizes[group]
        for batch in batched(ranked[remainder:], fold_count):
            folds = sorted(range(fold_count), key=fold_sizes.__getitem__)
            groups = sorted(batch, key=sizes.__getitem__, reverse=True)
            for group, fold in zip(groups, folds, strict=True):
                assigned[group] = fold
                fold_sizes[fold] += sizes[group]
    return assigned


def limit_groups(strata: Mapping[str, Hashable], limit: int, seed: int) -> set[str]:
    """Select `limit` groups in the strata's proportions, one of each first. Limits nest."""
    queue = [
        ((rank + 0.5) / len(ranked) if rank else 0, -len(ranked), group)
        for ranked in _rank_groups(strata, f"limit {seed}")
        for rank, group in enumerate(ranked)
    ]
    return {group for _, _, group in sorted(queue)[:limit]}


def _rank_groups(strata: Mapping[str, Hashable], salt: str) -> list[list[str]]:
    members = defaultdict(list)
    for group in sorted(
        strata, key=lambda name: hashlib.sha256(f"{salt} {name}".encode()).digest()
    ):
        members[strata[group]].append(group)
    return list(members.values())

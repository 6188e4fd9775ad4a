import numpy as np

from stagesweep.analysis import CompareSettings, compare_scores

OLD = [0.80, 0.82, 0.79, 0.85, 0.81, 0.83, 0.78, 0.84]
NEW = [0.83, 0.84, 0.83, 0.86, 0.86, 0.89, 0.85, 0.92]


def compute_verdicts(values_by_arm, lower_is_better=(), finished=True, **settings):
    scores = {"m": {arm: dict(enumerate(values)) for arm, values in values_by_arm.items()}}
    family = compare_scores(
        scores, CompareSettings(**settings), lower_is_better=lower_is_better, finished=finished
    )
    return [comparison.verdict for comparison in family.comparisons]


def test_compare_scores_gives_each_of_the_four_verdicts():
    different = {"new": NEW, "old": OLD}
    noisy = {"a": OLD, "b": OLD[::-1]}
    assert compute_verdicts(different) == ["better"]
    assert compute_verdicts(different, lower_is_better=["m"]) == ["worse"]
    assert compute_verdicts({"old": OLD, "new": NEW}) == ["worse"]
    assert compute_verdicts(noisy) == ["inconclusive"]
    assert compute_verdicts(noisy, margin=0.001) == ["inconclusive"]
    assert compute_verdicts(different, side="less") == ["inconclusive"]
    assert compute_verdicts(noisy, margin=0.1) == ["equivalent"]
    assert compute_verdicts(different, margin=0.1) == ["equivalent"]
    assert compute_verdicts(different, finished=False) == [None]


def test_compare_scores_corrects_over_the_family_which_a_baseline_reduces():
    arms = {"a": np.add(NEW, 0.1)[:6], "b": NEW[:6], "c": OLD[:6]}
    reversed_arms = dict(reversed(arms.items()))
    assert compute_verdicts({"b": NEW[:6], "c": OLD[:6]}) == ["better"]
    assert compute_verdicts(arms) == ["inconclusive"] * 3
    assert compute_verdicts(arms, baseline="c", side="greater") == ["better"] * 2
    assert compute_verdicts(reversed_arms, baseline="c", side="greater") == ["worse"] * 2


def test_compare_scores_shares_one_alpha_between_differences_and_equivalences():
    """One pair is equal, so a difference is an error. Three are at the margin: not equivalent."""
    generator = np.random.default_rng(0)
    settings = CompareSettings(margin=1, baseline="base", alpha=0.2)
    sweep_count = 1000
    error_count = 0
    for _ in range(sweep_count):
        values = generator.normal([[0], [1], [1], [1]], [[2], [0.2], [0.2], [0.2]], (4, 12))
        arms = {f"arm {index}": dict(enumerate(row)) for index, row in enumerate(values)}
        family = compare_scores({"m": {"base": dict.fromkeys(range(12), 0), **arms}}, settings)
        equal_verdict, *margin_verdicts = (comparison.verdict for comparison in family.comparisons)
        if equal_verdict in ("better", "worse") or "equivalent" in margin_verdicts:
            error_count += 1
    standard_error = (0.16 / sweep_count) ** 0.5
    assert 0.1 < error_count / sweep_count <= settings.alpha + 2 * standard_error


def test_compare_scores_treats_float32_rounding_as_a_tie():
    scores = {
        "a": dict.fromkeys(range(8), 0.7),
        "b": dict.fromkeys(range(8), float(np.float32(0.7))),
    }
    [comparison] = compare_scores({"iou": scores}).comparisons
    assert (comparison.effect, comparison.ties, comparison.verdict) == (0, 8, "inconclusive")

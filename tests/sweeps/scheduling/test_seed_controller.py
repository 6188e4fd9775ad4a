"""`SeedController`, driven without a scheduler or Ray, with a stubbed stopping rule."""

from unittest import mock

import pytest
from helpers.specs import make_plan

from stagesweep.analysis.results import Results
from stagesweep.sweeps.scheduling.controller import CancelJobs, JobFailure
from stagesweep.sweeps.scheduling.seed_controller import SeedController, find_counted_seeds
from stagesweep.trainables.store.records import FailureKind

SEED_RANGE = {"min": 2, "max": 6}


@pytest.fixture
def create_controller(lesions, tmp_path):
    def create_with_seeds(seeds):
        plan = make_plan(lesions, tmp_path, seeds=seeds)
        return SeedController(plan, plan.store)

    return create_with_seeds


@pytest.fixture
def stopping_rule():
    """A mock of `Results.count_decisive_seeds`, which is undecided by default."""
    with mock.patch.object(Results, "count_decisive_seeds", autospec=True) as rule:
        rule.return_value = None
        yield rule


def list_tested_seed_counts(stopping_rule):
    manifests = [call.args[0].manifest for call in stopping_rule.call_args_list]
    return [len({run.seed for run in manifest.runs}) for manifest in manifests]


def poll_submissions(controller, has_idle_worker=False):
    submissions = []
    while actions := controller.poll_actions(has_idle_worker):
        submissions += actions
    return submissions


def poll_groups(controller, has_idle_worker=False):
    return [submission.group for submission in poll_submissions(controller, has_idle_worker)]


def test_poll_actions_submits_all_fixed_seeds_in_their_planned_order(
    create_controller, stopping_rule
):
    controller = create_controller([7, 3, 5])

    submissions = poll_submissions(controller)

    assert [submission.group.priority for submission in submissions] == [0, 1, 2]
    for submission, seed in zip(submissions, (7, 3, 5), strict=True):
        assert {job.stage.seed for job in submission.jobs} == {seed}
        assert len({job.id for job in submission.jobs}) == 2 * 3 * 2  # arms, stages, job types
        assert controller.handle_group_end(submission.group, None) == []
    assert poll_groups(controller, has_idle_worker=True) == []
    assert controller.seeds == (7, 3, 5)
    stopping_rule.assert_not_called()


def test_poll_actions_exceeds_the_minimum_by_one_seed_for_an_idle_worker(create_controller):
    controller = create_controller(SEED_RANGE)
    assert len(poll_groups(controller)) == 2

    [submission] = controller.poll_actions(has_idle_worker=True)

    assert submission.group.priority == 2
    assert poll_groups(controller) == []
    assert len(poll_groups(controller, has_idle_worker=True)) == 3


def test_poll_actions_adds_a_seed_while_the_rule_is_undecided(create_controller, stopping_rule):
    controller = create_controller(SEED_RANGE)
    group_counts = []

    while groups := poll_groups(controller):
        group_counts.append(len(groups))
        for group in groups:
            assert controller.handle_group_end(group, None) == []

    assert group_counts == [2, 1, 1, 1, 1]
    assert list_tested_seed_counts(stopping_rule) == [2, 3, 4, 5, 6]
    assert controller.seeds == tuple(range(6))


def test_handle_group_end_tests_only_leading_complete_seeds(create_controller, stopping_rule):
    controller = create_controller(SEED_RANGE)
    groups = poll_groups(controller, has_idle_worker=True)

    for index in (1, 2, 0, 4, 3):
        controller.handle_group_end(groups[index], None)

    assert list_tested_seed_counts(stopping_rule) == [3, 5]


def test_handle_group_end_cancels_the_seeds_past_a_decision(create_controller, stopping_rule):
    controller = create_controller(SEED_RANGE)
    groups = [controller.poll_actions(has_idle_worker=True)[0].group for _ in range(5)]
    stopping_rule.return_value = 3
    for group in groups[1:4]:
        assert controller.handle_group_end(group, None) == []

    actions = controller.handle_group_end(groups[0], None)

    assert actions == [CancelJobs(groups[3]), CancelJobs(groups[4])]
    assert controller.seeds == (0, 1, 2)
    assert poll_groups(controller, has_idle_worker=True) == []


def test_handle_group_end_allows_no_further_seed_after_a_failure(create_controller, stopping_rule):
    controller = create_controller(SEED_RANGE)
    first, second = poll_submissions(controller)
    failure = JobFailure(first.jobs[0], "cause", FailureKind.ERROR)

    assert controller.handle_group_end(first.group, failure) == []
    assert controller.handle_group_end(second.group, None) == []

    assert poll_groups(controller, has_idle_worker=True) == []
    stopping_rule.assert_not_called()


def test_find_counted_seeds_returns_all_seeds_of_a_new_store_and_writes_nothing(lesions, tmp_path):
    plan = make_plan(lesions, tmp_path / "out", seeds=SEED_RANGE)
    assert find_counted_seeds(plan, plan.store) == tuple(range(6))
    assert not plan.store.root.exists()

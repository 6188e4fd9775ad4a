"""`SearchController`, driven without a scheduler or Ray. Stages get fake results."""

import json
import logging
import shutil

import pytest
from helpers.fake_results import write_fake_stage
from helpers.specs import make_plan

from stagesweep.sweeps.scheduling.controller import CancelJobs, JobFailure
from stagesweep.sweeps.search.controller import SearchController
from stagesweep.sweeps.search.space_builder import build_search_spaces
from stagesweep.trainables.jobs import EpochResult, TrainJob, has_valid_weights
from stagesweep.trainables.store import open_store
from stagesweep.trainables.store.records import FailureKind

ARMS = {"a": ["binary", "multiclass", "segmentation"]}
TRAIN = {"epochs": 2, "lr": 1}
GRID = {"sampler": "grid", "space": {"multiclass.lr": [2, 3, 4, 5, 6]}}
TWO_STAGE_SPACE = {"binary.lr": {"low": 0.1, "high": 2}, "multiclass.lr": {"low": 0.1, "high": 2}}


@pytest.fixture
def store(tmp_path):
    (tmp_path / "out").mkdir()
    return open_store(tmp_path / "out")


@pytest.fixture
def create_controller(lesions, store):
    def create_in_store(search, worker_count=1, arms=ARMS):
        plan = make_plan(lesions, arms=arms, train=TRAIN, search=search)
        controller = SearchController(build_search_spaces(plan), store)
        if worker_count:
            controller.set_worker_count(worker_count)
        return controller

    return create_in_store


def compute_scores(stage):
    """Return validation scores that decrease with the learning rates of the stage's lineage."""
    score = 1 / (1 + sum(ancestor.train.lr for ancestor in stage.lineage))
    return {"binary.accuracy": score, "multiclass.accuracy": score}


def make_epoch(stage, epoch):
    scores = compute_scores(stage)
    return EpochResult(
        epoch=epoch,
        seconds=1,
        validation=scores,
        selection=scores["binary.accuracy"],
        is_last=epoch == stage.train.epochs,
    )


def poll_trials(controller):
    """Poll until there is no action, and return the submissions of search trials."""
    submissions = []
    while actions := controller.poll_actions(has_idle_worker=True):
        submissions += [action for action in actions if action.group.priority < 0]
    return submissions


def run_group(controller, store, submission):
    """Train the group's missing stages, and return the actions that end or cancel it."""
    for last_job in submission.jobs:
        for stage in last_job.stage.lineage:
            if has_valid_weights(stage, store):
                continue
            job = TrainJob(stage=stage, arm=last_job.arm)
            for epoch in range(1, stage.train.epochs + 1):
                result = make_epoch(stage, epoch)
                if actions := controller.handle_epoch(submission.group, job, result):
                    return actions
            write_fake_stage(stage, store, compute_scores(stage))
    return controller.handle_group_end(submission.group, None)


def finish_search(controller, store):
    while submissions := poll_trials(controller):
        for submission in submissions:
            run_group(controller, store, submission)
    assert controller.is_finished
    controller.write_summary()


def fail_group(controller, submission, kind, stage_index=-1):
    job = TrainJob(stage=submission.jobs[0].stage.lineage[stage_index], arm="a")
    assert controller.handle_group_end(submission.group, JobFailure(job, "cause", kind)) == []
    return job


def read_trials(store):
    return store.read_search()["arms"][0]["trials"]


def read_states(store):
    return [trial["state"] for trial in read_trials(store)]


def test_poll_actions_starts_one_trial_a_call_up_to_the_worker_count(create_controller):
    controller = create_controller(GRID, worker_count=0)
    assert controller.poll_actions(has_idle_worker=True) == []

    controller.set_worker_count(2)
    [first], [second], [shared], later_actions = (controller.poll_actions(True) for _ in range(4))

    assert [(job.trial, job.stage.train.lr) for job in (*first.jobs, *second.jobs)] == [
        (0, 1),
        (1, 2),
    ]
    assert first.group.priority < second.group.priority < 0 == shared.group.priority
    assert [(job.stage.name, job.stage.seed) for job in shared.jobs] == [("binary", 0)]
    assert later_actions == []
    controller.set_worker_count(3)
    assert [submission.jobs[0].trial for submission in poll_trials(controller)] == [2]


def test_poll_actions_gives_each_arm_a_trial_on_a_single_worker(create_controller):
    controller = create_controller(GRID, arms=ARMS | {"b": ["multiclass"]})
    assert [submission.jobs[0].arm for submission in poll_trials(controller)] == ["a", "b"]


def test_controller_ignores_the_events_of_shared_stages(create_controller):
    controller = create_controller(GRID)
    controller.poll_actions(has_idle_worker=True)
    [shared] = controller.poll_actions(has_idle_worker=True)
    [job] = shared.jobs

    assert controller.handle_epoch(shared.group, job, make_epoch(job.stage, 1)) == []
    assert controller.handle_group_end(shared.group, None) == []
    assert controller.poll_actions(has_idle_worker=True) == []


def test_handle_group_end_submits_the_tuning_seeds_in_sequence(create_controller, store):
    controller = create_controller(GRID | {"seeds": 2, "trials": 1})
    [first] = poll_trials(controller)

    [second] = run_group(controller, store, first)

    assert [first.jobs[0].stage.seed, second.jobs[0].stage.seed] == [-1, -2]
    assert poll_trials(controller) == []
    assert not controller.is_finished
    assert run_group(controller, store, second) == []
    assert controller.is_finished


def test_handle_epoch_cancels_a_trial_below_four_peers(create_controller, store):
    controller = create_controller(GRID)
    for _ in range(4):
        [submission] = poll_trials(controller)
        assert run_group(controller, store, submission) == []
    [submission] = poll_trials(controller)

    assert run_group(controller, store, submission) == [CancelJobs(submission.group)]

    finish_search(controller, store)
    assert read_states(store) == ["complete"] * 4 + ["pruned"] * 2
    assert controller.build_winner_spec().search is None


def test_handle_epoch_prunes_nothing_if_pruning_is_disabled(create_controller, store):
    finish_search(create_controller(GRID | {"prune": False}), store)
    assert read_states(store) == ["complete"] * 6


def test_handle_epoch_prunes_neither_trial_0_nor_a_final_epoch(create_controller, store):
    space = {"multiclass.lr": [0.1, 0.2, 0.3, 0.4, 9]}
    controller = create_controller(GRID | {"space": space}, worker_count=6)
    first, *peers, last = poll_trials(controller)
    for submission in peers:
        run_group(controller, store, submission)
    [job] = last.jobs

    assert controller.handle_epoch(last.group, job, make_epoch(job.stage, 2)) == []
    assert run_group(controller, store, first) == []
    assert run_group(controller, store, last) == [CancelJobs(last.group)]


@pytest.mark.parametrize("kind", [FailureKind.OUT_OF_MEMORY, FailureKind.DIVERGED])
def test_handle_group_end_excuses_an_infeasible_trial(create_controller, store, kind):
    controller = create_controller(GRID | {"trials": 2})
    [submission] = poll_trials(controller)

    job = fail_group(controller, submission, kind)

    finish_search(controller, store)
    assert read_states(store) == ["infeasible", "complete"]
    assert controller.excused_job_ids == {job.id}


@pytest.mark.parametrize(
    ("trial_count", "kind", "stage_index"),
    [
        pytest.param(2, FailureKind.ERROR, 1, id="other kind"),
        pytest.param(2, FailureKind.DIVERGED, 0, id="shared stage"),
        pytest.param(1, FailureKind.DIVERGED, 1, id="no feasible trial"),
    ],
)
def test_handle_group_end_stops_the_arm_and_the_next_run_retries_the_trial(
    create_controller, store, trial_count, kind, stage_index
):
    search = GRID | {"trials": trial_count}
    controller = create_controller(search)
    [submission] = poll_trials(controller)

    fail_group(controller, submission, kind, stage_index)

    assert poll_trials(controller) == []
    assert (controller.is_finished, controller.excused_job_ids) == (False, set())
    assert read_states(store) == ["running"]
    assert poll_trials(create_controller(search))[0].jobs == submission.jobs


def test_poll_actions_skips_values_that_are_invalid_together(create_controller, store):
    space = {"segmentation.loss_weights.bce": [0], "segmentation.loss_weights.dice": [0, 2]}
    search = {"sampler": "grid", "space": space, "objective": "segmentation.iou"}

    submissions = poll_trials(create_controller(search, worker_count=2))

    assert [submission.jobs[0].trial for submission in submissions] == [0, 2]
    assert read_states(store) == ["running", "infeasible", "running"]


def test_controller_submits_no_job_for_a_trial_whose_results_exist(create_controller, store):
    search = GRID | {"trials": 3}
    finish_search(create_controller(search), store)
    expected_trials = read_trials(store)
    store.journal_path.unlink()
    controller = create_controller(search, worker_count=3)

    for _ in range(3):
        [submission] = controller.poll_actions(has_idle_worker=True)
        assert submission.jobs == []
        controller.handle_group_end(submission.group, None)

    finish_search(controller, store)
    assert read_trials(store) == expected_trials


def test_controller_reuses_prefixes_and_keeps_only_the_winners_weights(create_controller, store):
    finish_search(create_controller({"trials": 8, "space": TWO_STAGE_SPACE}), store)

    [arm] = store.read_search()["arms"]
    prefixes = [trial["stages"][0]["folder"] for trial in arm["trials"]]
    assert 1 < len(set(prefixes)) < len(prefixes) == 8
    with_weights = [files for files in store.list_stages() if files.weights_path.exists()]
    assert with_weights == [store.get_stage_files(prefixes[arm["best"]])]


def test_controller_resumes_after_any_journal_write(create_controller, store):
    def read_outcomes():
        return [(trial["settings"], trial["state"], trial["value"]) for trial in read_trials(store)]

    search = {"trials": 3, "space": TWO_STAGE_SPACE}
    finish_search(create_controller(search), store)
    expected_outcomes = read_outcomes()
    lines = store.journal_path.read_bytes().splitlines(keepends=True)

    for line_count, next_line in enumerate(lines):
        shutil.rmtree(store.root)
        store.root.mkdir()
        store.journal_path.write_bytes(b"".join(lines[:line_count]) + next_line[:20])
        finish_search(create_controller(search), store)
        assert read_outcomes() == expected_outcomes, line_count


def test_controller_writes_the_released_user_attributes(create_controller, store):
    finish_search(create_controller(GRID | {"trials": 1}), store)

    entries = map(json.loads, store.journal_path.read_text().splitlines())
    attributes = [entry.get("user_attrs") or entry.get("user_attr") for entry in entries]
    trial_attributes, study_attributes, terms, outcome = filter(None, attributes)
    assert trial_attributes.keys() == {"changes", "settings", "key", "goal"}
    assert (study_attributes, outcome) == ({"arm": "a"}, {"outcome": "complete"})
    assert terms == {"terms": {"multiclass.accuracy": 1 / 3}}


def test_estimate_upcoming_work_counts_waiting_trials_and_the_comparison(create_controller):
    controller = create_controller(GRID)
    assert controller.estimate_upcoming_work() == (6 + 2, 16)
    poll_trials(controller)
    assert controller.estimate_upcoming_work() == (5 + 2, 14)


def test_controller_logs_nothing_and_keeps_optunas_log_level(create_controller, store, caplog):
    logger = logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.INFO, "optuna"):
            finish_search(create_controller({"trials": 6, "space": TWO_STAGE_SPACE}), store)
            assert logger.level == logging.INFO
    finally:
        logger.removeHandler(caplog.handler)
    assert store.read_search()["arms"][0]["importances"]
    assert caplog.records == []

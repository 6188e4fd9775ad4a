"""`JobScheduler`, without a store or Ray. A stage is named by its path, such as `a/b`."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stagesweep.sweeps.scheduling.controller import JobFailure, JobGroup
from stagesweep.sweeps.scheduling.scheduler import JobScheduler
from stagesweep.trainables.jobs import EvaluateJob, TrainJob
from stagesweep.trainables.model_config import ModelConfig
from stagesweep.trainables.stage import Stage, StageData
from stagesweep.trainables.store.records import FailureKind
from stagesweep.trainables.train_config import TrainConfig

EVALUATION_SUFFIX = ":evaluate"


@functools.cache
def make_stage(path):
    """Return the stage at `path`. The digits that end its name are its epochs, by default 1."""
    parent_path, _, name = path.rpartition("/")
    return Stage(
        name=path,
        task="multiclass",
        model=ModelConfig(),
        train=TrainConfig(epochs=int(name[1:] or 1)),
        data=StageData(train=name, validation=name, image_size=32),
        seed=0,
        parent=make_stage(parent_path) if parent_path else None,
    )


@functools.cache
def make_job(name):
    if name.endswith(EVALUATION_SUFFIX):
        stage = make_stage(name.removesuffix(EVALUATION_SUFFIX))
        return EvaluateJob(stage=stage, arm="arm", split_ids=("test",))
    return TrainJob(stage=make_stage(name), arm="arm")


def get_job_name(job):
    return job.stage.name if isinstance(job, TrainJob) else job.stage.name + EVALUATION_SUFFIX


def list_keys(*paths):
    return {make_stage(path).key for path in paths}


def submit_group(scheduler, *names, priority=0, done=()):
    """Submit the jobs as a new group. All stages but those in `done` lack their weights."""
    jobs = [make_job(name) for name in names]
    lineage_keys = {stage.key for job in jobs for stage in job.stage.lineage}
    group = JobGroup(priority)
    scheduler.submit_jobs(group, jobs, lineage_keys - list_keys(*done))
    return group


def pop_job_name(scheduler, worker_count=1):
    job = scheduler.pop_ready_job(worker_count)
    return None if job is None else get_job_name(job)


def run_all_jobs(scheduler):
    """Run the jobs on one worker, and return their names in order."""
    names = []
    while job := scheduler.pop_ready_job():
        names.append(get_job_name(job))
        scheduler.finish_job(job)
    assert len(scheduler) == 0
    return names


def make_failure(name):
    return JobFailure(make_job(name), "cause", FailureKind.ERROR)


@pytest.fixture
def scheduler():
    return JobScheduler()


def test_pop_ready_job_orders_by_priority_then_path_length_then_arrival(scheduler):
    submit_group(scheduler, "z50", priority=1)
    submit_group(scheduler, "c", "a3", "d", "b1/x2/y2", "b1/w2")
    submit_group(scheduler, "s", priority=-1)
    expected_names = ["s", "b1", "b1/x2", "a3", "b1/w2", "b1/x2/y2", "c", "d", "z50"]
    assert run_all_jobs(scheduler) == expected_names


def test_pop_ready_job_waits_for_the_stage_whose_weights_a_job_loads(scheduler):
    submit_group(scheduler, "a:evaluate", "a/b")
    assert [pop_job_name(scheduler), pop_job_name(scheduler)] == ["a", None]

    scheduler.finish_job(make_job("a"))

    assert [pop_job_name(scheduler) for _ in range(3)] == ["a/b", "a:evaluate", None]


def test_pop_ready_job_waits_for_an_ancestor_that_is_submitted_later(scheduler):
    submit_group(scheduler, "a/b/c", done=["a", "a/b"])
    submit_group(scheduler, "a", priority=1)
    assert run_all_jobs(scheduler) == ["a", "a/b/c"]


@pytest.mark.parametrize(
    ("other_job_count", "worker_count", "priority", "expected_name"),
    [
        pytest.param(9, 2, 0, "z4", id="near the end"),
        pytest.param(11, 2, 0, "a9", id="a share of 1.5 paths"),
        pytest.param(1, 1, 0, "a9", id="one worker"),
        pytest.param(9, 2, -1, "a9", id="search trial"),
    ],
)
def test_pop_ready_job_prefers_the_critical_path_only_near_the_end(
    scheduler, other_job_count, worker_count, priority, expected_name
):
    submit_group(scheduler, "a9", priority=priority)
    submit_group(scheduler, "z4/y6", priority=2)
    for index in range(other_job_count):
        submit_group(scheduler, chr(ord("A") + index), priority=1)
    assert pop_job_name(scheduler, worker_count) == expected_name


def test_record_epoch_reduces_the_remaining_work(scheduler):
    submit_group(scheduler, "a9", "a9:evaluate", "b2")
    job = scheduler.pop_ready_job()

    scheduler.record_epoch(job, 4)

    assert scheduler.list_remaining_epochs() == [(job, 5), (make_job("b2"), 2)]


def test_submit_jobs_adds_ancestors_up_to_the_first_with_weights(scheduler):
    submit_group(scheduler, "a/b/c/d", done=["a/b"])
    assert run_all_jobs(scheduler) == ["a/b/c", "a/b/c/d"]


def test_submit_jobs_shares_a_prefix_at_the_most_urgent_priority(scheduler):
    late_group = submit_group(scheduler, "a/x", priority=2)
    submit_group(scheduler, "m", priority=1)
    early_group = submit_group(scheduler, "a/y")
    job = scheduler.pop_ready_job()

    assert (get_job_name(job), scheduler.finish_job(job)) == ("a", [late_group, early_group])
    assert run_all_jobs(scheduler) == ["a/y", "m", "a/x"]


def test_submit_jobs_joins_a_running_job(scheduler):
    first_group = submit_group(scheduler, "a")
    job = scheduler.pop_ready_job()

    second_group = submit_group(scheduler, "a")

    assert scheduler.pop_ready_job() is None
    assert scheduler.list_groups(job) == [first_group, second_group]


def test_cancel_group_drops_only_the_jobs_that_no_other_group_requires(scheduler):
    group = submit_group(scheduler, "a/x/y", "b")
    submit_group(scheduler, "a/z")

    scheduler.cancel_group(group)

    assert not scheduler.has_pending_jobs(group)
    assert run_all_jobs(scheduler) == ["a", "a/z"]


def test_cancel_group_releases_the_jobs_that_waited_for_a_dropped_ancestor(scheduler):
    group = submit_group(scheduler, "a")
    submit_group(scheduler, "a/b/c", done=["a/b"])
    scheduler.cancel_group(group)
    assert run_all_jobs(scheduler) == ["a/b/c"]


def test_cancel_group_keeps_a_running_job_until_it_is_requeued(scheduler):
    group = submit_group(scheduler, "a/b")
    job = scheduler.pop_ready_job()

    scheduler.cancel_group(group)

    assert (len(scheduler), scheduler.list_groups(job)) == (1, [])
    assert scheduler.requeue_job(job)
    assert run_all_jobs(scheduler) == []


def test_fail_job_removes_only_its_descendants(scheduler):
    failing_group = submit_group(scheduler, "a/b9/c", "a/b9:evaluate", "a:evaluate")
    other_group = submit_group(scheduler, "a/d")
    scheduler.finish_job(scheduler.pop_ready_job())
    failure = make_failure(pop_job_name(scheduler))

    assert scheduler.fail_job(failure) == [failing_group]

    assert scheduler.failures == {make_job("a/b9").id: failure}
    assert scheduler.group_failures == {failing_group: failure}
    assert scheduler.has_pending_jobs(other_group)
    assert run_all_jobs(scheduler) == ["a/d", "a:evaluate"]


def test_submit_jobs_fails_a_later_group_that_requires_a_failed_job(scheduler):
    submit_group(scheduler, "a")
    failure = make_failure(pop_job_name(scheduler))
    scheduler.fail_job(failure)

    group = submit_group(scheduler, "a/b/c", "d")

    assert scheduler.group_failures[group] == failure
    assert run_all_jobs(scheduler) == ["d"]


def test_requeue_job_keeps_the_jobs_priority(scheduler):
    submit_group(scheduler, "a/b9", "c5")
    assert scheduler.requeue_job(scheduler.pop_ready_job())
    assert run_all_jobs(scheduler) == ["a", "a/b9", "c5"]


def test_requeue_job_first_retrains_missing_weights_for_all_its_groups(scheduler):
    groups = [submit_group(scheduler, "a/b", done=["a"]) for _ in range(2)]

    assert scheduler.requeue_job(scheduler.pop_ready_job(), list_keys("a"))

    assert scheduler.list_groups(make_job("a")) == groups
    assert run_all_jobs(scheduler) == ["a", "a/b"]


def test_requeue_job_returns_false_if_a_missing_ancestor_has_failed(scheduler):
    submit_group(scheduler, "a/b", done=["a"])
    job = scheduler.pop_ready_job()
    submit_group(scheduler, "a")
    scheduler.fail_job(make_failure(pop_job_name(scheduler)))
    assert not scheduler.requeue_job(job, list_keys("a"))


def list_prerequisites(name):
    """Return the names of the training jobs that must finish before the job `name`."""
    required_stage = make_job(name).required_stage
    return {stage.name for stage in required_stage.lineage} if required_stage else set()


class SchedulerModel:
    """Applies operations to a scheduler, and compares it with sets of job names."""

    def __init__(self, worker_count):
        self.scheduler = JobScheduler()
        self.worker_count = worker_count
        self.required_names = {}
        self.running_names = []
        self.done_names = set()
        self.failed_names = set()

    def list_pending_names(self, group):
        return {
            name
            for name in self.required_names[group] - self.done_names
            if not self.failed_names & {name, *list_prerequisites(name)}
        }

    def submit_group(self, names, priority):
        names = [name for name in names if name not in self.done_names]
        done_paths = [name for name in self.done_names if not name.endswith(EVALUATION_SUFFIX)]
        group = submit_group(self.scheduler, *names, priority=priority, done=done_paths)
        self.required_names[group] = set(names).union(*map(list_prerequisites, names))

    def cancel_group(self, index):
        if self.required_names:
            groups = list(self.required_names)
            group = groups[index % len(groups)]
            self.scheduler.cancel_group(group)
            del self.required_names[group]

    def start_jobs(self):
        while len(self.running_names) < self.worker_count:
            ready_names = {
                name
                for group in self.required_names
                for name in self.list_pending_names(group)
                if list_prerequisites(name) <= self.done_names and name not in self.running_names
            }
            name = pop_job_name(self.scheduler, self.worker_count)
            if name is None:
                assert not ready_names
                return
            assert name in ready_names
            self.running_names.append(name)

    def end_job(self, index, outcome):
        if not self.running_names:
            return
        name = self.running_names.pop(index % len(self.running_names))
        if outcome == "requeue":
            assert self.scheduler.requeue_job(make_job(name))
        elif outcome == "fail":
            self.scheduler.fail_job(make_failure(name))
            self.failed_names.add(name)
        else:
            self.scheduler.finish_job(make_job(name))
            self.done_names.add(name)

    def assert_groups_match(self):
        for group, names in self.required_names.items():
            assert self.scheduler.has_pending_jobs(group) == bool(self.list_pending_names(group))
            assert (group in self.scheduler.group_failures) == bool(names & self.failed_names)


STAGE_PATHS = st.lists(st.sampled_from(["a1", "b3", "c9"]), min_size=1, max_size=3).map("/".join)
JOB_NAMES = STAGE_PATHS | STAGE_PATHS.map(lambda path: path + EVALUATION_SUFFIX)
INDICES = st.integers(0, 7)
OPERATIONS = st.one_of(
    st.tuples(st.just("submit_group"), st.lists(JOB_NAMES, max_size=4), st.integers(-1, 2)),
    st.tuples(st.just("cancel_group"), INDICES),
    st.tuples(st.just("end_job"), INDICES, st.sampled_from(["requeue", "fail"])),
    st.tuples(st.just("end_job"), INDICES, st.just("finish")),
)


@settings(max_examples=100)
@given(worker_count=st.integers(1, 4), operations=st.lists(OPERATIONS, min_size=10, max_size=40))
def test_scheduler_runs_each_required_job_once_after_its_ancestors(worker_count, operations):
    model = SchedulerModel(worker_count)
    for method_name, *arguments in operations:
        getattr(model, method_name)(*arguments)
        model.start_jobs()
        model.assert_groups_match()
    while model.running_names:
        model.end_job(0, "finish")
        model.start_jobs()
    model.assert_groups_match()
    assert len(model.scheduler) == 0

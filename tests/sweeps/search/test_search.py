"""Whole searches, through `run` and Ray."""

import csv
import json
import shutil
from collections import Counter, defaultdict

import optuna
import psutil
import pytest
from helpers.commands import run_command, start_command
from helpers.processes import inject_into_workers, select_alive, wait_until
from helpers.specs import make_plan, make_spec, write_spec_file
from helpers.sweeps import read_done_stages
from optuna.storages.journal import JournalFileBackend
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stagesweep.sweeps import load_spec, plan, run, status

WEIGHT = "multiclass.loss_weights.binary"
BATCH_SIZE = "multiclass.batch_size"
SEARCH = {
    "trials": 8,
    "space": {WEIGHT: {"low": 0.05, "high": 4, "log": True}, BATCH_SIZE: [8, 16, 24]},
}
SECTIONS = {"search": SEARCH, "stages": {"multiclass": {"epochs": 3}}}

# Logs the cache rows that each step reads, and runs out of memory at a batch size of 24.
WORKER_SPY = """
import torch
from stagesweep.data.cache import MappedImages
from stagesweep.trainables.job_runner import JobRunner

read_image = MappedImages.get_pixels
advance_job = JobRunner.advance_job
rows = set()

def record_and_read_image(self, row):
    rows.add(row)
    return read_image(self, row)

def advance_and_log_rows(self):
    if self.job.stage.train.batch_size == 24:
        raise torch.OutOfMemoryError("CUDA out of memory.")
    rows.clear()
    result = advance_job(self)
    with open(os.environ["SPY_LOG"], "a") as log:
        log.write(" ".join(map(str, [self.job.stage.seed, *rows])) + "\\n")
    return result

MappedImages.get_pixels = record_and_read_image
JobRunner.advance_job = advance_and_log_rows
"""


@pytest.fixture(scope="module")
def shared_search(lesions, tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    spec_path = write_spec_file(directory, lesions, **SECTIONS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        inject_into_workers(WORKER_SPY, directory, monkeypatch)
        monkeypatch.setenv("SPY_LOG", str(directory / "reads"))
        process = run_command("run", spec_path, "--out", directory / "out")
    assert process.returncode == 0, process.stderr
    return directory / "out"


@pytest.fixture
def finished_search(shared_search, tmp_path):
    return shutil.copytree(shared_search, tmp_path / "out")


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_trials(out):
    return read_rows(out / "search.csv")


def load_studies(out):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(out / "search.journal")))
    return [
        optuna.load_study(study_name=name, storage=storage)
        for name in optuna.get_all_study_names(storage)
    ]


def read_tuning_stages(out):
    """Return the `stage.json` of each stage with a tuning seed, by its directory."""
    stages = {path.parent: json.loads(path.read_text()) for path in out.glob("stages/*/stage.json")}
    return {directory: stage for directory, stage in stages.items() if stage["seed"] < 0}


def test_search_trains_earlier_stages_once_and_later_ones_never(shared_search):
    stages = read_tuning_stages(shared_search).values()
    counts = Counter((stage["task"], bool(stage["parent"])) for stage in stages)
    assert counts.pop(("multiclass", True)) > 4
    assert counts == {("segmentation", False): 1, ("binary", True): 1, ("binary", False): 1}


def test_search_loads_no_test_sample_and_shares_no_seed_with_the_comparison(lesions, shared_search):
    test_split = make_plan(lesions).collection.splits["data"]["test"]
    test_rows = {test_split.cache.rows[sample.image] for sample in test_split.samples}
    rows_by_seed = defaultdict(set)
    for line in (shared_search.parent / "reads").read_text().splitlines():
        seed, *rows = map(int, line.split())
        rows_by_seed[seed].update(rows)
    compared_seeds = {int(row["seed"]) for row in read_rows(shared_search / "results.csv")}
    assert (rows_by_seed.keys() - compared_seeds, compared_seeds) == ({-1}, {0})
    assert rows_by_seed[-1] == rows_by_seed[0] - test_rows
    assert test_rows <= rows_by_seed[0]


def test_search_starts_with_the_specs_values_and_marks_out_of_memory_infeasible(shared_search):
    rows = read_trials(shared_search)
    assert list(rows[0]) == [
        "arm",
        "trial",
        "state",
        "value",
        *SEARCH["space"],
        "multiclass.accuracy",
    ]
    assert Counter(row["arm"] for row in rows) == {"seg-first": 8, "cls-first": 8}
    assert (rows[0][WEIGHT], rows[0][BATCH_SIZE], rows[0]["state"]) == ("1.0", "16", "complete")
    assert {row["state"] for row in rows if row[BATCH_SIZE] == "24"} == {"infeasible"}
    assert status(shared_search).counts["failed"] == 0


def test_search_writes_the_winners_as_a_plain_spec_and_evicts_other_weights(shared_search):
    best_plan = plan(shared_search / "best.yaml", shared_search)
    assert load_spec(shared_search / "best.yaml").search is None
    assert best_plan.status.counts["done"] == len(best_plan.status.stages) == 6
    for study in load_studies(shared_search):
        stages = best_plan.sweep.arms[study.user_attrs["arm"]]
        winner = next(stage for stage in stages if stage.name == "multiclass")
        assert winner.train.loss_weights.binary == study.best_params[WEIGHT]
        assert winner.train.batch_size == study.best_params[BATCH_SIZE]
    tasks_with_weights = [
        stage["task"]
        for directory, stage in read_tuning_stages(shared_search).items()
        if list(directory.glob("*.safetensors"))
    ]
    assert sorted(tasks_with_weights) == ["binary", "binary", "segmentation"]


def test_search_appears_in_the_report_and_in_tensorboard(shared_search):
    assert "as whole pipelines" in (shared_search / "report/index.html").read_text()
    assert len(list(shared_search.glob("report/figures/*search*.svg"))) >= 3
    directories = [path.parent for path in shared_search.glob("tensorboard/**/events.*")]
    tags = {
        directory: EventAccumulator(str(directory)).Reload().PluginTagToContent("hparams")
        for directory in directories
    }
    config_names = [path.name for path in directories if "_hparams_/experiment" in tags[path]]
    assert config_names == ["tensorboard"]
    sessions = [content.get("_hparams_/session_start_info", b"") for content in tags.values()]
    assert sum(WEIGHT.encode() in session for session in sessions) == 16


def test_run_repeats_nothing_and_adds_only_the_additional_trials(lesions, finished_search):
    spec = make_spec(lesions, **SECTIONS)
    out = finished_search
    trials = read_trials(out)
    stages = read_done_stages(out)
    verbosity = optuna.logging.get_verbosity()
    assert not run(spec, out, quiet=True).results.manifest.plan_changes
    assert (read_trials(out), read_done_stages(out)) == (trials, stages)

    run(spec, out, ["search.trials=10"], quiet=True)

    assert [row for row in read_trials(out) if int(row["trial"]) < 8] == trials
    assert len(read_trials(out)) == 20
    assert stages.items() <= read_done_stages(out).items()
    assert optuna.logging.get_verbosity() == verbosity


def test_run_keeps_and_reports_the_trials_within_a_changed_space(
    lesions, finished_search, tmp_path
):
    def drop_trial_numbers(rows):
        return {
            (row["arm"], row[WEIGHT], row[BATCH_SIZE], row["state"], row["value"]) for row in rows
        }

    valid_rows = [row for row in read_trials(finished_search) if row[BATCH_SIZE] != "24"]
    spec_path = write_spec_file(tmp_path, lesions, **SECTIONS)
    change = f"--set=search.space.{BATCH_SIZE}=[8, 16]"

    process = run_command("run", spec_path, "--out", finished_search, change)

    valid_count = sum(row["arm"] == "seg-first" for row in valid_rows)
    note = f"seg-first has changed: {valid_count} of its 8 earlier trials still fit"
    assert note in process.stderr
    assert drop_trial_numbers(valid_rows) < drop_trial_numbers(read_trials(finished_search))
    assert len(read_trials(finished_search)) == 16


def test_run_resumes_a_killed_search_with_exactly_its_trial_count(lesions, tmp_path):
    space = {
        "multiclass.lr": {"low": 1e-6, "high": 0.03, "log": True},
        "binary.batch_size": [8, 16],
    }
    spec_path = write_spec_file(
        tmp_path,
        lesions,
        arms={"a": ["binary", "multiclass"]},
        search={"trials": 14, "space": space},
        stages={"multiclass": {"epochs": 5}},
    )
    out = tmp_path / "out"

    def read_five_or_more_trials():
        rows = read_trials(out) if (out / "search.csv").exists() else []
        return rows if len(rows) > 4 else None

    process = start_command("run", spec_path, "--out", out)
    rows_before = wait_until(read_five_or_more_trials)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: not select_alive(descendants), timeout=60)
    with (out / "search.journal").open("a") as journal:
        journal.write('{"op_code": 4, "partial line')
    assert run_command("report", out).returncode == 0

    assert run_command("run", spec_path, "--out", out).returncode == 0

    [study] = load_studies(out)
    assert "running" in {row["state"] for row in rows_before}
    assert [row["multiclass.lr"] for row in read_trials(out)[: len(rows_before)]] == [
        row["multiclass.lr"] for row in rows_before
    ]
    assert len({tuple(trial.params.values()) for trial in study.trials}) == len(study.trials) == 14
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert sum(stage["task"] == "binary" for stage in read_tuning_stages(out).values()) == 2


def test_search_screens_orders_on_a_weighted_objective_over_a_grid(lesions, tmp_path):
    objective = {"multiclass.accuracy": 1, "segmentation.iou": 0.5}
    search = {
        "keep_arms": 2,
        "objective": objective,
        "seeds": 2,
        "sampler": "grid",
        "space": {"joint.lr": [1e-3, 1e-2]},
    }
    arms = {"permute": ["segmentation", "multiclass"], "joint": ["joint"]}

    results = run(make_spec(lesions, arms=arms, search=search), tmp_path, quiet=True).results

    studies = load_studies(tmp_path)
    best_values = {study.user_attrs["arm"]: study.best_value for study in studies}
    trial_counts = Counter(row["arm"] for row in read_trials(tmp_path))
    assert trial_counts == dict.fromkeys(best_values, 1) | {"joint": 3}
    assert set(results.manifest.arms) == set(sorted(best_values, key=best_values.get)[1:])
    first_trial_scores = [
        read_done_stages(tmp_path)[directory.name]["validation"]
        for directory, stage in read_tuning_stages(tmp_path).items()
        if stage["task"] == "joint" and stage["train"]["lr"] == 3e-3
    ]
    weighted_sum = sum(
        weight * scores[metric]
        for scores in first_trial_scores
        for metric, weight in objective.items()
    )
    assert studies[-1].trials[0].value == pytest.approx(weighted_sum / 2)

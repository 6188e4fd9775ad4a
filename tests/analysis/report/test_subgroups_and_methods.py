"""Subgroups, the table of the splits, the methods and the checklist, on stores of fake scores."""

import csv
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from helpers.fake_results import write_fake_score, write_fake_stage
from helpers.specs import make_spec

from stagesweep import sweeps
from stagesweep.analysis import Results, write_report
from stagesweep.analysis.answer import UNFINISHED_SENTENCE
from stagesweep.analysis.report.report_data import ReportData
from stagesweep.analysis.report.sections import claim, methods, splits, subgroups
from stagesweep.analysis.report.sections.methods.evaluation import DEFINITIONS
from stagesweep.data import InputError, generate_lesions
from stagesweep.sweeps.api.run import prepare_sweep
from stagesweep.sweeps.scheduling.sweep_controller import SweepController
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.jobs import EvaluateJob
from stagesweep.trainables.metrics import METRICS, SampleOutputs
from stagesweep.trainables.store import open_store
from stagesweep.trainables.store.opening import initialize_store

ARMS = {"high": ["multiclass"], "low": {"order": ["multiclass"], "train": {"lr": 0.01}}}
SITE = "<b>$x_1$ 5%"
SPLIT = {"train": 0.3, "validation": 0.1, "test": 0.6}


def get_lesion_number(image):
    return int(re.search(r"lesion(\d+)", image)[1])


def add_columns(data, header, get_cells):
    lines = (data / "labels.csv").read_text().splitlines()
    rows = [f"{line},{get_cells(get_lesion_number(line))}" for line in lines[1:]]
    (data / "labels.csv").write_text("\n".join([f"{lines[0]},{header}", *rows]))
    return data


@pytest.fixture(scope="module")
def patients(lesions, tmp_path_factory):
    """The lesions with an odd number are female, and have the one site."""
    data = shutil.copytree(lesions, tmp_path_factory.mktemp("patients") / "data")
    return add_columns(
        data, "sex,age,site", lambda n: f"female,{20 + n},{SITE}" if n % 2 else f"male,{20 + n},"
    )


@pytest.fixture(scope="module")
def other_patients(tmp_path_factory):
    """Other images under the same names, where those with an even number are female."""
    data = generate_lesions(tmp_path_factory.mktemp("other"), lesion_count=30, seed=1)
    table = data / "labels.csv"
    table.write_text(table.read_text().replace(",lesion0", ",other0"))
    return add_columns(data, "Sex", lambda n: "Male" if n % 2 else "Female")


def predict_classes(split, arm, rng):
    """`high` is right on odd lesions, and otherwise every arm is right half of the time."""
    images = [sample.image for sample in split.samples]
    is_right = rng.random(len(images)) < 0.5
    if arm == "high":
        is_right |= np.array([get_lesion_number(image) % 2 == 1 for image in images])
    class_count = len(split.classes)
    predicted = np.where(is_right, split.labels, (split.labels + 1) % class_count)
    arrays = {"labels": split.labels, "probabilities": np.eye(class_count)[predicted]}
    groups = [sample.group for sample in split.samples]
    return Predictions(images, groups, {"multiclass": SampleOutputs(arrays, split.classes)})


def run_fake_sweep(spec, out, changes=None, writes_report=False):
    """Write fake scores for the stages that have none, and then call `run`."""
    store = open_store(out)
    plan = sweeps.SweepPlan(sweeps.load_spec(spec, changes or {}), store)
    out.mkdir(exist_ok=True)
    initialize_store(store)
    rng = np.random.default_rng(0)
    for arm in plan.arms:
        for job in (job for seed in plan.seeds for job in plan.list_jobs(arm, seed)):
            if not isinstance(job, EvaluateJob) or store.read_lineage([job.stage.directory_name]):
                continue
            write_fake_stage(job.stage, store)
            for split_id in job.split_ids:
                predictions = predict_classes(plan.splits[split_id], arm, rng)
                write_fake_score(job.stage, store, split_id, predictions)
    if writes_report:
        sweeps.run(spec, out, changes or {}, quiet=True)
    else:
        with mock.patch("stagesweep.analysis.report.write_report"):
            sweeps.run(spec, out, changes or {}, quiet=True)
    return ReportData(Results.read(out))


def make_subgroup_spec(data, names=("sex",), split=SPLIT, **sections):
    spec = make_spec(data, **{"arms": ARMS, "seeds": 3, **sections})
    spec["data"]["split"] = split
    spec["compare"] = {**spec.get("compare", {}), "subgroups": list(names) or None}
    return spec


def read_subgroup_rows(data):
    """Return the rows of `subgroups.csv` by split, metric, subgroup, a and b."""
    *_, file = subgroups.build_blocks(data)
    rows = (dict(zip(file.header, row, strict=True)) for row in file.rows)
    return {(r["split"], r["metric"], r["subgroup"], r["a"], r["b"]): r for r in rows}


def read_cells(table):
    return {row[0]: dict(zip(table.header[1:], row[1:], strict=True)) for row in table.rows}


def read_methods(data):
    return " ".join(methods.build_blocks(data))


def read_statuses(data):
    [table] = claim.build_blocks(data)
    return {int(item): status for item, _, status, _ in table.rows}


def compute_accuracy(data, arm, parity, split="test"):
    """Return the accuracy on the lesions of `parity` over all runs, from their predictions."""
    hits = []
    for run in data.runs_by_arm[arm]:
        predictions = data.results.read_predictions(run, "multiclass", split)
        outputs = predictions.outputs["multiclass"]
        is_selected = [get_lesion_number(image) % 2 == parity for image in predictions.images]
        hits += (outputs.probabilities.argmax(1) == outputs.labels)[is_selected].tolist()
    return np.mean(hits)


def test_run_adds_subgroups_to_a_finished_store_without_changing_its_plan(patients, tmp_path):
    out = tmp_path / "out"
    before = run_fake_sweep(make_subgroup_spec(patients, ()), out)
    assert read_statuses(before)[36] == "Author"
    assert not list(subgroups.build_blocks(before))
    spec = make_subgroup_spec(patients, ["sex", "age", "site"])
    after = run_fake_sweep(spec, out, writes_report=True)
    assert after.results.manifest == before.results.manifest
    assert not (out / "history").exists()
    assert read_statuses(after)[36] == "Answered"
    page = (out / "report/index.html").read_text()
    assert "site: &lt;b&gt;$x_1$ 5%" in page
    assert "lesion0" not in page
    with (out / "report/subgroups.csv").open(encoding="utf-8") as file:
        assert {row["column"] for row in csv.DictReader(file)} == {"sex", "age", "site"}

    modification_time = (out / "report/index.html").stat().st_mtime_ns
    run_fake_sweep(spec, out, writes_report=True)
    assert (out / "report/index.html").stat().st_mtime_ns == modification_time

    run_fake_sweep(make_subgroup_spec(patients, ()), out, writes_report=True)
    assert not list(out.rglob("subgroups.*"))


def test_run_rejects_an_unknown_column_before_it_writes(patients, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'sex'"):
        sweeps.run(make_subgroup_spec(patients, ["sx"]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_subgroups_have_intervals_only_with_enough_groups_and_a_dash_if_undefined(
    patients, tmp_path
):
    compare = {"metrics": ["multiclass.accuracy", "multiclass.macro_auc"]}
    data = run_fake_sweep(make_subgroup_spec(patients, ["sex", "label"], compare=compare), tmp_path)
    rows = read_subgroup_rows(data)
    male = rows["test", "multiclass.accuracy", "male", "low", None]
    assert male["value"] == pytest.approx(compute_accuracy(data, "low", parity=0))
    assert male["ci_low"] < male["value"] < male["ci_high"]
    assert 10 <= male["groups"] < male["images"]
    gain = rows["test", "multiclass.accuracy", "female", "high", "low"]
    assert gain["value"] == pytest.approx(1 - compute_accuracy(data, "low", parity=1))
    assert gain["ci_low"] > 0
    small_rows = [row for row in rows.values() if row["groups"] < 10]
    assert {row["ci_low"] for row in small_rows} == {None}
    assert rows["test", "multiclass.macro_auc", "melanoma", "low", None]["value"] is None
    auc_table = next(b for b in subgroups.build_blocks(data) if "AUC" in getattr(b, "caption", ""))
    assert read_cells(auc_table)["label: melanoma"]["low"] == "–"
    assert data.results.family == Results.read(tmp_path).family


def test_subgroups_give_one_sentence_for_a_metric_that_none_of_them_has(patients, tmp_path):
    compare = {"metrics": ["multiclass.macro_auc"]}
    data = run_fake_sweep(make_subgroup_spec(patients, ["label"], compare=compare), tmp_path)
    _, sentence, _ = subgroups.build_blocks(data)
    assert sentence == "Multiclass AUC is undefined in every subgroup, on the test split."


@pytest.mark.parametrize(("split", "seed_count"), [(SPLIT, 3), ({"folds": 4}, 6)])
def test_subgroups_give_the_same_scores_to_arms_beyond_the_limit_of_intervals(
    patients, tmp_path, monkeypatch, split, seed_count
):
    arms = ARMS | {"third": {"order": ["multiclass"], "train": {"lr": 0.1}}}
    spec = make_subgroup_spec(patients, split=split, arms=arms, seeds=seed_count)
    data = run_fake_sweep(spec, tmp_path, {"compare.baseline": "low"})
    key = ("test", "multiclass.accuracy", "male", "third", None)
    expected = read_subgroup_rows(data)[key]
    monkeypatch.setattr("stagesweep.analysis.subgroups.MAX_INTERVAL_RUNS", 1)
    rows = read_subgroup_rows(data)
    assert rows[key]["value"] == pytest.approx(expected["value"])
    assert rows[key]["ci_low"] is None
    assert expected["ci_low"] is not None
    assert {(a, b) for *_, a, b in rows if b} == {("high", "low")}


def test_subgroups_use_the_columns_of_each_stages_own_data(patients, other_patients, tmp_path):
    own_stages = {"multiclass": {"data": str(other_patients)}}
    arms = {"low": ["multiclass"], "high": {"order": ["multiclass"], "stages": own_stages}}
    data = run_fake_sweep(make_subgroup_spec(patients, arms=arms), tmp_path)
    rows = read_subgroup_rows(data)
    assert rows["test", "multiclass.accuracy", "male", "high", None]["value"] == 1
    assert "Only high trained on it." in read_methods(data)
    expected = compute_accuracy(data, "low", parity=0)
    assert rows["test", "multiclass.accuracy", "male", "low", None]["value"] == pytest.approx(
        expected
    )


def test_sections_cover_an_external_set_that_has_only_some_columns(
    patients, other_patients, tmp_path
):
    spec = make_subgroup_spec(patients, ["sex", "age"])
    data = run_fake_sweep(spec, tmp_path, {"data.external.clinic": str(other_patients)})
    rows = read_subgroup_rows(data)
    assert {row["column"] for row in rows.values() if row["split"] == "clinic"} == {"sex"}
    assert rows["clinic", "multiclass.accuracy", "male", "high", None]["value"] == 1
    main, external = map(read_cells, splits.build_blocks(data))
    assert external["sex: female"] == {"clinic images": "23 (60.5%)", "clinic groups": "15 (50.0%)"}
    assert "age, median (IQR)" not in external
    with (tmp_path / "splits.csv").open() as file:
        images = [row["image"] for row in csv.DictReader(file) if row["split"] == "train"]
    ages = [20 + get_lesion_number(image) for image in images]
    expected = "{1:g} ({0:g} to {2:g})".format(*np.percentile(ages, [25, 50, 75]))
    assert main["age, median (IQR)"]["Training images"] == expected
    assert "38 images of the external test set clinic" in read_methods(data)
    statuses = read_statuses(data)
    assert list(statuses) == list(range(1, 45))
    assert [statuses[item] for item in (31, 32, 33, 39)] == ["Author", *["Answered"] * 2, "Author"]


def test_sections_pool_the_folds(patients, tmp_path):
    data = run_fake_sweep(make_subgroup_spec(patients, split={"folds": 5}, seeds=5), tmp_path)
    male = read_subgroup_rows(data)["test", "multiclass.accuracy", "male", "low", None]
    assert (male["images"], male["groups"]) == (45, 30)
    assert male["value"] == pytest.approx(compute_accuracy(data, "low", parity=0))
    whole, folds = map(read_cells, splits.build_blocks(data))
    assert whole["sex: male"] == {"All images": "45 (60.0%)", "All groups": "30 (50.0%)"}
    assert list(folds["sex: male"]) == list("01234")
    assert sum(map(int, folds["sex: male"].values())) == 45
    text = read_methods(data)
    for phrase in ("stratified by class, to 5 folds", "paired by fold", "Nadeau", "jackknife"):
        assert phrase in text
    assert "bootstrap" not in text
    assert read_statuses(data)[33] == "Author"


def test_run_counts_another_order_of_the_seeds_as_a_changed_plan_with_folds(patients, tmp_path):
    spec = make_subgroup_spec(patients, (), {"folds": 2}, seeds=[0, 1])
    run_fake_sweep(spec, tmp_path)
    data = run_fake_sweep(spec, tmp_path, {"seeds": [1, 0]})
    assert data.results.manifest.plan_changes == ["seeds"]


def test_run_counts_other_tested_groups_as_a_changed_plan_with_folds(patients, tmp_path):
    spec = make_subgroup_spec(patients, (), {"folds": 2}, seeds=2)
    run_fake_sweep(spec, tmp_path, {"data.split.tuned": True})
    store = open_store(tmp_path)
    planned = sweeps.plan(spec, tmp_path)
    with prepare_sweep(planned.sweep, planned.searches, store, quiet=True):
        assert Results.read(tmp_path).manifest.plan_changes == ["arms"]
    assert len(store.list_archives()) == 1


@pytest.mark.parametrize(("fold_count", "expected"), [(3, "0 (7100)"), (15, "0")])
def test_splits_omit_fold_names_that_may_identify_a_patient(
    own_lesions, tmp_path, fold_count, expected
):
    add_columns(own_lesions, "fold", lambda n: 7100 + n % fold_count)
    spec = make_subgroup_spec(own_lesions, (), {"folds": fold_count}, seeds=1)
    _, folds_table, *_ = splits.build_blocks(run_fake_sweep(spec, tmp_path / "out"))
    assert folds_table.header[1] == expected


def test_methods_claim_only_the_comparisons_and_the_grouping_that_are_on_record(patients, tmp_path):
    third_arm = {"order": ["multiclass"], "train": {"lr": 0.1}}
    spec = make_subgroup_spec(patients, (), arms=ARMS | {"third": third_arm}, seeds=1)
    metrics = ["multiclass.accuracy", "multiclass.mcc"]
    data = run_fake_sweep(spec, tmp_path, {"compare.metrics": metrics})
    assert "not every pair" not in read_methods(data)
    assert "near copies" in read_methods(data)
    data.results.family.comparisons.pop()
    del data.sources[0]["exclusions"]
    assert "not every pair in every metric" in read_methods(data)
    assert "near copies" not in read_methods(data)


def test_methods_state_shared_settings_once_and_others_with_their_arms(own_lesions, tmp_path):
    table = own_lesions / "labels.csv"
    header, first_row, *rows = table.read_text().splitlines()
    image, _, _, lesion = first_row.split(",")
    table.write_text("\n".join([header, f"{image},,,{lesion}", *rows]))
    (own_lesions / first_row.split(",")[1]).unlink()
    arms = {
        f"arm{index}": {"order": ["multiclass"], "train": {"weight_decay": index / 100}}
        for index in range(6)
    }
    arms["arm5"]["train"] |= {"lr": 0.5, "augment": [{"Blur": {"p": 0.3}}, "D4"]}
    compare = {"baseline": "arm0", "side": "greater", "margin": 0.02}
    spec = make_spec(own_lesions, arms=arms, seeds=2, compare=compare)
    text = read_methods(run_fake_sweep(spec, tmp_path / "out", {"data.split.seed": 7}))
    for phrase in (
        "We had excluded 1 image with neither a label nor a mask.",
        "assigned at random (seed 7), stratified by class, to a training split",
        "All stages used Adam, an exponential schedule (a factor of 0.95 per epoch) and batches",
        "The learning rate was 0.5 in arm5, and 0.003 otherwise.",
        "The weight decay was 0.01 in arm1, 0.02 in arm2,",
        "the Albumentations transforms Blur (p = 0.3) and D4 in arm5",
        "We compared 5 arms with arm0 in multiclass accuracy",
        "an arm has a higher value than arm0",
        "a margin of 2 points in multiclass accuracy",
        "No test on new patients was possible, because the score comes from only 6 groups",
    ):
        assert text.count(phrase) == 1, phrase
    assert not re.search(r"[{}\[\]]|\bNone\b|multiclass\.\w|weight_decay|subgroup|fold", text)


def test_methods_describe_a_search_and_its_unfinished_comparison(patients, tmp_path):
    space = {"multiclass.lr": [0.1, 0.2], "train.loss_weights.binary": [2, 3]}
    search = {"space": space, "sampler": "grid", "prune": False}
    spec = make_subgroup_spec(patients, (), {"folds": 3}, search=search)
    store = open_store(tmp_path)
    initialize_store(store)
    planned = sweeps.plan(spec, tmp_path)
    controller = SweepController(planned.sweep, planned.searches, store)
    controller.set_worker_count(1)
    while job := controller.coordinator.pop_job(1):
        train = job.stage.train
        write_fake_stage(
            job.stage, store, {"multiclass.accuracy": train.lr * train.get_weight("binary")}
        )
        if job.stage.seed >= 0:
            break
        controller.coordinator.finish_job(job)
        controller.advance_sweep()
    controller.write_sweep_files()
    text = read_methods(ReportData(Results.read(tmp_path)))
    for phrase in (
        "The groups on which a search validated its settings were in no test split",
        "6 of the 6 runs had not finished",
        "a learning rate of 0.2",
        "plus 3 times the cross-entropy of the binary task",
        "the learning rate in the multiclass stage (0.1 or 0.2) and the weight of the binary loss",
        "The search used only the training and validation splits of the first fold.",
    ):
        assert phrase in text


@pytest.mark.parametrize("trained_count", [0, 3])
def test_write_report_accepts_a_search_that_is_still_running(patients, tmp_path, trained_count):
    search = {"space": {"multiclass.lr": [0.1, 0.2]}, "sampler": "grid"}
    spec = make_subgroup_spec(patients, search=search, compare={"baseline": "low"})
    store = open_store(tmp_path)
    planned = sweeps.plan(spec, tmp_path)
    with prepare_sweep(planned.sweep, planned.searches, store, quiet=True) as controller:
        controller.set_worker_count(1)
        for _ in range(trained_count):
            job = controller.coordinator.pop_job(1)
            write_fake_stage(job.stage, store, {"multiclass.accuracy": 0.5})
            controller.coordinator.finish_job(job)
            controller.advance_sweep()
        controller.write_sweep_files()
    assert not Results.read(tmp_path).manifest.runs
    assert UNFINISHED_SENTENCE in write_report(tmp_path).read_text()


def test_methods_define_every_built_in_metric():
    assert DEFINITIONS.keys() == METRICS.keys()

"""The terms of the objective: where each is read, when it can prune, and the Pareto front."""

import csv
import json
import re
from types import SimpleNamespace

import pytest
from helpers.local_executor import run_in_process
from helpers.shapes import generate_findings
from helpers.specs import make_plan, make_spec

from stagesweep.analysis.metric_info import MetricInfo
from stagesweep.analysis.report.sections.search_pareto import build_pareto_blocks
from stagesweep.data import InputError, generate_lesions
from stagesweep.sweeps.search.controller import SearchController
from stagesweep.sweeps.search.space_builder import build_search_spaces
from stagesweep.trainables.jobs import EpochResult, EvaluateJob
from stagesweep.trainables.store import open_store

ARMS = {"a": ["segmentation", "multiclass"]}
ACCURACY = "multiclass.accuracy"
FINAL_IOU = "segmentation.iou@final"
METRIC_SOURCE = """
def class_error(y_true, y_pred):
    return FACTOR * (y_true != y_pred).mean()
"""
TASK_SOURCE = """
from stagesweep.trainables import RegressionTask


class Area(RegressionTask):
    column = "area"
"""


def read_trials(out):
    return list(csv.DictReader((out / "search.csv").read_text().splitlines()))


def make_metric_spec(data, directory, factor, objective):
    """Return a spec whose plug-in metric `class_error` is `factor` * (1 - accuracy)."""
    path = directory / "my.py"
    path.write_text(METRIC_SOURCE.replace("FACTOR", factor))
    search = {"space": {"train.lr": [0.01]}, "objective": objective}
    metrics = {"multiclass": [f"{path}:class_error"]}
    return make_spec(data, arms={"a": ["multiclass"]}, metrics=metrics, search=search)


def test_run_reads_a_final_term_on_the_validation_split_of_its_own_data(lesions, tmp_path):
    own_data = generate_lesions(tmp_path / "own", lesion_count=30, seed=1)
    search = {
        "space": {"multiclass.replay.segmentation": [0, 1]},
        "objective": {"segmentation.iou": 1, FINAL_IOU: 2, "multiclass.recall.melanoma": 1},
    }
    stages = {"segmentation": {"data": str(own_data), "epochs": 3, "batch_size": 8}}
    spec = make_spec(lesions, arms=ARMS, stages=stages, search=search)
    out = tmp_path / "out"

    outcome = run_in_process(spec, out)

    assert not outcome.failures
    split_id = outcome.results.manifest.runs[0].find_score(FINAL_IOU, "validation").split_id
    rows = read_trials(out)
    for row, trial in zip(rows, outcome.results.search["arms"][0]["trials"], strict=True):
        first, last = (stage["folder"] for stage in trial["stages"])
        [path] = out.glob(f"scores/{last}/*.json")
        own_result = json.loads((out / "stages" / first / "result.json").read_text())
        assert path.stem.startswith(split_id)
        assert float(row[FINAL_IOU]) == json.loads(path.read_text())["metrics"]["segmentation.iou"]
        assert float(row["segmentation.iou"]) == own_result["validation"]["segmentation.iou"]
        terms = (weight * float(row[name]) for name, weight in search["objective"].items())
        assert float(row["value"]) == pytest.approx(sum(terms))
    assert rows[0][FINAL_IOU] != rows[1][FINAL_IOU]


def test_run_minimizes_a_plugin_metric_and_searches_again_after_an_edit(lesions, tmp_path):
    objective = {"multiclass.class_error": 1, ACCURACY: 0}
    for factor in (1, 10):
        spec = make_metric_spec(lesions, tmp_path, str(factor), objective)

        assert not run_in_process(spec, tmp_path / "out").failures

        rows = read_trials(tmp_path / "out")
        errors = [factor * (1 - float(row[ACCURACY])) for row in rows]
        assert len(errors) == 2
        assert any(errors)
        assert [float(row["multiclass.class_error"]) for row in rows] == pytest.approx(errors)
        assert [-float(row["value"]) for row in rows] == pytest.approx(errors)


def test_run_searches_on_a_plugin_task_and_on_one_finding(tmp_path):
    data = generate_findings(tmp_path / "data")
    (tmp_path / "my.py").write_text(TASK_SOURCE)
    metrics = ["size.mae@final", "multilabel.auc.red"]
    spec = make_spec(
        data,
        arms={"a": ["size", "multilabel"]},
        stages={"size": {"task": f"{tmp_path}/my.py:Area"}},
        search={"space": {"multilabel.replay.size": [1]}, "objective": metrics},
    )
    del spec["data"]["positive"]

    outcome = run_in_process(spec, tmp_path / "out")

    assert not outcome.failures
    assert outcome.results.search["minimized_metrics"] == metrics[:1]
    rows = read_trials(tmp_path / "out")
    assert len(rows) == 2
    for row in rows:
        error, auc = (float(row[metric]) for metric in metrics)
        assert float(row["value"]) == pytest.approx(auc - error)


def test_run_names_a_metric_that_is_undefined_in_every_trial(lesions, tmp_path):
    spec = make_metric_spec(lesions, tmp_path, "float('nan')", "multiclass.class_error")

    with pytest.raises(InputError, match=r"multiclass\.class_error is not finite"):
        run_in_process(spec, tmp_path / "out")

    assert [row["state"] for row in read_trials(tmp_path / "out")] == ["infeasible", "running"]


def test_run_adds_the_terms_to_a_search_that_was_stored_without_them(lesions, tmp_path):
    search = {"space": {"multiclass.lr": [0.01]}, "objective": [ACCURACY, "segmentation.iou"]}
    spec = make_spec(lesions, arms=ARMS, search=search)
    run_in_process(spec, tmp_path)
    expected_rows = read_trials(tmp_path)
    store = open_store(tmp_path)
    lines = store.journal_path.read_text().splitlines(keepends=True)
    store.journal_path.write_text("".join(line for line in lines if '"terms"' not in line))
    store.search_path.write_text(store.search_path.read_text().replace('"terms"', '"unknown"'))

    run_in_process(spec, tmp_path)

    assert read_trials(tmp_path) == expected_rows
    assert all(row["segmentation.iou"] for row in expected_rows)


@pytest.mark.parametrize(("replay_weight", "pruned_count"), [(0, 0), (1, 1)])
def test_handle_epoch_prunes_on_a_final_term_only_if_it_is_validated(
    lesions, tmp_path, replay_weight, pruned_count
):
    # The last stage validates `segmentation.iou` too, on another stage's data.
    own_data = generate_lesions(tmp_path / "own", lesion_count=30, seed=1)
    sweep = make_plan(
        lesions,
        arms={"a": ["first", "segmentation"]},
        train={"epochs": 2, "lr": 1, "replay": {"first": replay_weight}},
        stages={"first": {"task": "segmentation", "data": str(own_data)}},
        search={
            "sampler": "grid",
            "space": {"segmentation.lr": [2, 3, 4, 5]},
            "objective": "first.iou@final",
        },
    )
    store = open_store(tmp_path / "out")
    store.root.mkdir()
    controller = SearchController(build_search_spaces(sweep), store)
    controller.set_worker_count(5)
    submissions = [controller.poll_actions(has_idle_worker=True)[0] for _ in range(5)]

    actions = []
    for submission in submissions:
        train_job, evaluate_job = submission.jobs
        assert isinstance(evaluate_job, EvaluateJob)
        scores = {"segmentation.iou": 1 if replay_weight else 1 / train_job.stage.train.lr}
        for earlier in train_job.stage.earlier_tasks:
            scores[f"{earlier.prefix}.iou"] = 1 / train_job.stage.train.lr
        result = EpochResult(epoch=1, seconds=1, validation=scores, selection=0, is_last=False)
        actions += controller.handle_epoch(submission.group, train_job, result)

    assert len(actions) == pruned_count


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ("test.segmentation.iou@final", "is a test metric"),
        ("segmentation.iou@final@test", "is a test metric"),
        ("segmentation.iuo@final", "Did you mean 'segmentation.iou'?"),
        ({ACCURACY: 0}, "every weight is 0"),
        ([ACCURACY, f"validation.{ACCURACY}"], "is listed twice"),
    ],
)
def test_build_search_spaces_rejects_an_invalid_objective(lesions, objective, message):
    sweep = make_plan(lesions, search={"space": {"train.lr": [1, 2]}, "objective": objective})
    with pytest.raises(InputError, match=re.escape(message)):
        build_search_spaces(sweep)


def test_build_search_spaces_trains_the_whole_arm_for_a_final_term(lesions):
    search = {"space": {"train.lr": [1, 2]}}
    compare = {"metrics": [FINAL_IOU]}
    spaces = build_search_spaces(make_plan(lesions, search=search, compare=compare))
    assert [(space.objective, space.depth) for space in spaces] == [({FINAL_IOU: 1}, 3)] * 2


@pytest.mark.parametrize(
    ("metrics", "minimized_metrics", "expected_trials"),
    [
        ("xy", "", ["1 (best)"]),
        ("xy", "y", ["1 (best)", "0"]),
        ("xy", "xy", ["0"]),
        ("xyz", "y", ["1 (best)", "2", "0"]),
    ],
)
def test_build_pareto_blocks_lists_and_marks_the_trials_that_none_dominates(
    metrics, minimized_metrics, expected_trials
):
    points = [(1, 1, 0), (3, 4, 0), (2, 4, 1)]
    trials = [
        {"trial": number, "settings": {}, "terms": dict(zip(metrics, point, strict=False))}
        for number, point in enumerate(points)
    ]
    arm = {"arm": "a", "space": {}, "best": 1, "trials": [*trials, {"trial": 3, "settings": {}}]}
    search = {
        "objective": dict.fromkeys(metrics, 1),
        "minimized_metrics": list(minimized_metrics),
        "arms": [arm],
    }

    results = SimpleNamespace(describe_metric=lambda name: MetricInfo(unit="pixels", label=name))
    data = SimpleNamespace(results=results, arm_indices={"a": 0})

    gallery, table = build_pareto_blocks(data, search)

    assert [row[1] for row in table.rows] == expected_trials
    assert len(gallery.plots) == (1 if len(metrics) == 2 else 3)
    [axes] = gallery.plots[0].figure.axes
    assert axes.lines[-1].get_xydata().tolist() == [[3, 4]]
    assert ("lower is better" in axes.get_ylabel()) == ("y" in minimized_metrics)

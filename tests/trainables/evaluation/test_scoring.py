"""What only a scoring job computes: masks at their own resolution, and the operating point."""

import json
import shutil

import cv2
import numpy as np
import pytest
from helpers.oracles import compute_class_label_scores, compute_monai_mask_scores
from helpers.shapes import (
    EXCLUSIVE_CLASSES,
    NESTED_CLASSES,
    generate_exclusive_classes,
    generate_nested_regions,
)
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from PIL import Image

from stagesweep.data import InputError, generate_lesions
from stagesweep.data.mask_encoding import encode_mask
from stagesweep.sweeps.sweep_plan import SweepPlan
from stagesweep.trainables.evaluation.predictions import read_predictions
from stagesweep.trainables.evaluation.predictor import Predictor, TaskCheckpoints
from stagesweep.trainables.job_runner import JobRunner
from stagesweep.trainables.jobs import JobCompleted
from stagesweep.trainables.store import Store
from stagesweep.trainables.tasks import TASKS

NEW_SCORES = ("hd95", "nsd", "native_", "nonempty", "mcc", "_95_")


def finish_run(data, out, changes=(), order=("joint",), **sections):
    plan = make_plan(data, out, changes, arms={"only": list(order)}, **sections)
    run_jobs(plan, plan.list_jobs("only", 0))
    return plan


def find_score_files(plan, metric, split_name):
    score_id = plan.build_run_record("only", 0).find_score(metric, split_name)
    return plan.store.get_score_files(*score_id)


def read_outputs(plan, metric, split_name):
    path = find_score_files(plan, metric, split_name).predictions_path
    return read_predictions(path).outputs[metric.partition(".")[0]]


def run_missing_scoring(plan):
    """Run the last scoring job as the scheduler submits it, and return its split IDs."""
    job = plan.list_jobs("only", 0)[-1]
    split_ids = job.list_missing_splits(plan.store)
    runner = JobRunner(plan.store, plan.splits, thread_count=2)
    runner.start_job(job.model_copy(update={"split_ids": split_ids}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stagesweep.trainables.job_runner._initialize_process", lambda: None)
        assert runner.advance_job() == JobCompleted()
    return split_ids


def assert_native_scores_match_monai(plan, decode_classes):
    """Compare the test scores with MONAI's, on `predict`'s masks and the data's mask files."""
    [stage] = plan.get_stages("only", 0)
    split = plan.splits[plan.build_run_record("only", 0).find_score("segmentation", "test")[1]]
    weights_path = plan.store.get_stage_files(stage.directory_name).weights_path
    task = TASKS["segmentation"]
    checkpoints = TaskCheckpoints(task, stage.data.target_schema, stage.train, [weights_path])
    predictor = Predictor(stage.model, stage.data.image_size, {task.name: checkpoints})
    outputs = read_outputs(plan, "segmentation.hd95", "test")
    suffix = "_per_class" if outputs.classes else ""
    compared_count = 0
    for index, prediction in enumerate(predictor([sample.path for sample in split.samples])):
        planes = prediction.mask().reshape(-1, *prediction.size[::-1])
        predicted = decode_classes(np.array(encode_mask(planes, split.mask_coding)))
        files = [np.array(Image.open(m.path).convert("L")) for m in split.samples[index].masks]
        true = decode_classes(np.max(files, axis=0))
        is_comparable = predicted.any((1, 2)) & true.any((1, 2))
        if not is_comparable.any():
            continue
        compared_count += 1
        expected = compute_monai_mask_scores(predicted[is_comparable], true[is_comparable])
        for name, values in expected.items():
            actual = np.atleast_1d(outputs.arrays[name + suffix][index])
            assert actual[is_comparable] == pytest.approx(values, abs=1e-4)
    assert compared_count >= len(split) / 2


@pytest.fixture(scope="module")
def shared_plan(lesions, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scoring")
    external = generate_lesions(directory / "external", lesion_count=12, seed=1)
    changes = [f"data.external.other.path={external}", "data.external.other.shared_ids=false"]
    return finish_run(lesions, directory / "out", changes, order=("joint", "segmentation"))


@pytest.fixture
def plan(shared_plan, tmp_path):
    """`shared_plan`, on a copy of its store."""
    store = Store(shutil.copytree(shared_plan.store.root, tmp_path / "out"))
    return SweepPlan(shared_plan.spec, store, base=shared_plan)


@pytest.mark.parametrize(
    ("generate_dataset", "classes"),
    [(generate_exclusive_classes, EXCLUSIVE_CLASSES), (generate_nested_regions, NESTED_CLASSES)],
)
def test_score_stage_matches_monai_on_the_masks_that_predict_writes(
    generate_dataset, classes, tmp_path
):
    data = generate_dataset(tmp_path / "data", 40)
    for path in data.glob("*/*.png"):
        pixels = np.array(Image.open(path))
        Image.fromarray(cv2.resize(pixels, (90, 60), interpolation=cv2.INTER_NEAREST)).save(path)
    changes = [f"data.mask_classes={json.dumps(classes)}", "data.positive=[]", "train.epochs=3"]
    plan = finish_run(data, tmp_path / "out", changes, order=["segmentation"])
    assert_native_scores_match_monai(
        plan, lambda values: np.array([np.isin(values, each) for each in classes.values()])
    )


@pytest.mark.real_data
def test_score_stage_matches_monai_and_scikit_learn_on_busi(real_data, tmp_path):
    changes = ["data.positive=[malignant]", "data.group=image", "data.limit=200"]
    changes += ["train.loss={segmentation: dice}"]  # so that one epoch gives non-empty masks
    plan = finish_run(real_data / "Dataset_BUSI_with_GT", tmp_path, changes)
    assert_native_scores_match_monai(plan, lambda values: values[None] > 127)
    for task in ("binary", "multiclass"):
        outputs = read_outputs(plan, task, "test")
        expected = compute_class_label_scores(outputs, np.ones(len(outputs.labels)))
        metrics = json.loads(find_score_files(plan, task, "test").metrics_path.read_text())
        actual = {name: metrics["metrics"][f"{task}.{name}"] for name in expected}
        assert actual == pytest.approx(expected, abs=1e-6)


def test_score_stage_leaves_out_native_scores_of_cropped_validation_images(lesions, tmp_path):
    plan = finish_run(lesions, tmp_path, ["train.validation_crop=true"], order=["segmentation"])
    assert "hd95" not in read_outputs(plan, "segmentation", "validation").arrays
    assert "hd95" in read_outputs(plan, "segmentation", "test").arrays


def test_score_stage_takes_each_threshold_from_the_same_weights_validation(shared_plan):
    thresholds = set()
    for metric in ("binary.accuracy", "binary.accuracy@final"):
        validation = read_outputs(shared_plan, metric, "validation")
        negative_scores = validation.probabilities[validation.labels == 0, 1]
        assert len(negative_scores) < 20
        for split_name in ("test", "other"):
            actual = read_outputs(shared_plan, metric, split_name).arrays["threshold"]
            assert set(actual) == {negative_scores.max()}
        thresholds.add(negative_scores.max())
    assert len(thresholds) == 2


def test_score_stage_takes_the_threshold_of_each_stages_own_data(lesions, tmp_path):
    other = generate_lesions(tmp_path / "other", lesion_count=40, seed=1)
    external = generate_lesions(tmp_path / "external", lesion_count=12, seed=2)
    changes = [f"data.external.new.path={external}", "data.external.new.shared_ids=false"]
    data = {"path": str(other), "positive": ["melanoma", "carcinoma"]}
    stages = {"first": {"task": "binary", "data": data}, "second": {"task": "binary"}}
    plan = finish_run(lesions, tmp_path / "out", changes, order=stages, stages=stages)
    directory = plan.store.get_scores_directory(plan.get_stages("only", 0)[-1].directory_name)
    thresholds = []
    for stage in plan.build_run_record("only", 0).stages:
        paths = {
            name: next(directory.glob(f"{split_id}*.csv"))
            for name, split_id in stage.split_ids["binary"].items()
        }
        outputs = {name: read_predictions(path).outputs["binary"] for name, path in paths.items()}
        thresholds.append({name: each.arrays["threshold"][0] for name, each in outputs.items()})
    first, second = thresholds
    assert first["test"] == first["validation"] != second["validation"]
    assert second["test"] == second["new"] == second["validation"]


def test_job_runner_scores_one_missing_split_as_it_did_with_the_others(plan):
    files = find_score_files(plan, "binary.accuracy@final", "test")
    expected = read_outputs(plan, "binary.accuracy@final", "test").arrays["threshold"]
    files.metrics_path.unlink()
    files.predictions_path.unlink()
    assert len(run_missing_scoring(plan)) == 1
    actual = read_outputs(plan, "binary.accuracy@final", "test").arrays["threshold"]
    np.testing.assert_equal(actual, expected)


def test_score_stage_prefers_a_plugin_metric_to_a_secondary_one_of_its_name(lesions, tmp_path):
    (tmp_path / "own.py").write_text("def hd95(y, x): return 7\ndef mcc(y, x): return 8\n")
    metrics = {"segmentation": [f"{tmp_path}/own.py:hd95"], "binary": [f"{tmp_path}/own.py:mcc"]}
    plan = finish_run(lesions, tmp_path / "out", metrics=metrics)
    scores = json.loads(find_score_files(plan, "binary", "test").metrics_path.read_text())[
        "metrics"
    ]
    assert (scores["segmentation.hd95"], scores["binary.mcc"]) == (7, 8)
    assert max(scores["segmentation.nsd"], scores["multiclass.mcc"]) <= 1


def downgrade_score(files):
    """Make the score one of the first metric set, with a value that scoring would not give."""
    score = json.loads(files.metrics_path.read_text())
    del score["metric_set_version"]
    names = [name for name in score["metrics"] if not any(part in name for part in NEW_SCORES)]
    score["metrics"] = {name: score["metrics"][name] for name in names} | {"binary.accuracy": 0.123}
    files.metrics_path.write_text(json.dumps(score))


def test_job_runner_adds_new_metrics_to_an_earlier_score_and_keeps_its_values(plan):
    files = find_score_files(plan, "binary.accuracy@final", "test")
    expected = json.loads(files.metrics_path.read_text())["metrics"] | {"binary.accuracy": 0.123}
    downgrade_score(files)
    assert len(run_missing_scoring(plan)) == 1
    assert json.loads(files.metrics_path.read_text())["metrics"] == pytest.approx(expected, 1e-4)
    assert run_missing_scoring(plan) == ()


def test_evaluate_job_needs_deleted_weights_only_for_a_required_metric(plan):
    downgrade_score(find_score_files(plan, "binary.accuracy@final", "test"))
    job = plan.list_jobs("only", 0)[-1]
    plan.store.get_stage_files(job.stage.directory_name).weights_path.unlink()
    for metric, missing_count in (("binary.accuracy", 0), ("binary.mcc", 1)):
        required_job = job.model_copy(update={"required_metrics": (metric,)})
        assert len(required_job.list_missing_splits(plan.store)) == missing_count


def test_validator_records_a_secondary_metric_only_if_the_stage_selects_on_it(lesions, tmp_path):
    changes = ["train.select=[multiclass.mcc, segmentation.dice_nonempty]"]
    plan = finish_run(lesions, tmp_path, changes)
    [stage] = plan.get_stages("only", 0)
    validation = plan.store.get_stage_files(stage.directory_name).read_result().validation
    assert [name for name in validation if any(part in name for part in NEW_SCORES)] == [
        "segmentation.dice_nonempty",
        "multiclass.mcc",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.select=segmentation.hd95", "scored only after a stage is trained"),
        ("train.select=binary.sensitivity_at_95_specificity", "scored only after a stage"),
        ("compare.metrics=[binary.auc]", "Write binary.macro_auc .* or binary.auc.positive"),
    ],
)
def test_sweep_plan_explains_a_metric_that_cannot_be_used(lesions, change, message):
    with pytest.raises(InputError, match=message):
        _ = make_plan(lesions, changes=[change], arms={"only": ["joint"]}).compare

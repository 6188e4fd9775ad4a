import csv

import numpy as np
import pytest
from helpers.shapes import generate_numeric_column
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep
from sklearn import metrics

from stagesweep.data import write_table
from stagesweep.data.common.errors import InputError
from stagesweep.sweeps import load_predictor, plan
from stagesweep.trainables import RegressionTask
from stagesweep.trainables.metrics import SampleOutputs

TASK_SOURCE = """
from stagesweep.trainables import RegressionTask
class Area(RegressionTask):
    column = "area"
"""


class Area(RegressionTask):
    name = column = "area"


def write_area_spec(directory, convert_area, **train):
    data = generate_numeric_column(directory / "data")
    header, *rows = csv.reader((data / "labels.csv").read_text("utf-8-sig").splitlines())
    rows = [[*row[:-1], row[-1] and convert_area(float(row[-1]))] for row in rows]
    write_table(data / "labels.csv", header, rows)
    (directory / "tasks.py").write_text(TASK_SOURCE)
    stages = {"size": {"task": f"{directory}/tasks.py:Area", **train}}
    spec = make_spec(data, stages=stages, arms={"a": ["size"]})
    return spec | {"data": {"path": str(data), "image_size": 32}}


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
    ],
)
def test_regression_metric_equals_scikit_learn(name, function):
    rng = np.random.default_rng(0)
    true = rng.normal(1e5, 3, 50).astype(np.float32)
    predicted = true + rng.normal(1, 2, 50).astype(np.float32)
    true[:5] = np.nan
    weights = rng.integers(3, size=(4, 50)).astype(float)
    pair = (true[5:].astype(float), predicted[5:].astype(float))
    expected = [function(*pair, sample_weight=row[5:]) for row in weights]
    outputs = SampleOutputs({"true": true, "predicted": predicted})
    assert Area().compute_metrics(outputs, weights)[name] == pytest.approx(expected, rel=1e-9)


def test_regression_r2_is_undefined_for_equal_values():
    outputs = SampleOutputs({"true": np.full(7, 0.1, np.float32), "predicted": np.zeros(7)})
    assert np.isnan(Area().compute_metrics(outputs, np.ones((1, 7)))["r2"]).all()


@pytest.mark.parametrize(("loss", "scale", "offset"), [("l1", 1e-6, 0), ("mse", 1e4, -1e7)])
def test_regression_task_learns_a_column_of_any_scale(tmp_path, loss, scale, offset):
    train = {"epochs": 12, "batch_size": 8, "schedule": "cosine", "loss": {"size": loss}}
    spec = write_area_spec(tmp_path, lambda area: area * scale + offset, augment="none", **train)
    results = finish_sweep(spec, tmp_path / "out").results
    scores = {name: by_arm["a"][0] for name, by_arm in results.get_scores("test").items()}
    assert scores["size.r2"] > 0.8
    assert 0.1 < scores["size.mae"] / scale < 6  # the areas are 5 to 55

    predictions = results.read_predictions(results.manifest.runs[0], "size.mae")
    images = [tmp_path / "data" / image for image in predictions.images]
    values = [each.values["size"] for each in load_predictor(tmp_path / "out")(images)]
    expected = predictions.outputs["size"].arrays["predicted"]
    assert values == pytest.approx(expected, abs=0.5 * scale)


def test_regression_task_refuses_a_constant_column(tmp_path):
    with pytest.raises(InputError, match="'area' is 7 for every image"):
        plan(write_area_spec(tmp_path, lambda _: 7))

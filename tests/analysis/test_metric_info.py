"""Each metric's name, and the formats of its numbers."""

import pytest

from stagesweep.analysis.metric_inference import infer_metrics
from stagesweep.analysis.metric_info import describe_sweep_metric
from stagesweep.trainables.tasks import TASKS

TASKS_BY_PREFIX = {**TASKS, "isic_2018": TASKS["segmentation"]}


@pytest.mark.parametrize(
    ("metric", "axis_label", "value", "difference"),
    [
        ("segmentation.iou", "Segmentation IoU (%)", "25.0%", "-25.0 points"),
        (
            "isic_2018.dice.a.b@final",
            "isic_2018 Dice, a.b, final model (%)",
            "25.0%",
            "-25.0 points",
        ),
        ("segmentation.hd95", "Segmentation HD95 (pixels)", "0.2 pixels", "-0.2 pixels"),
        ("binary.mcc", "Binary MCC", "0.250", "-0.250"),
    ],
)
def test_describe_sweep_metric_gives_the_name_and_the_unit(metric, axis_label, value, difference):
    info = describe_sweep_metric(metric, TASKS_BY_PREFIX)
    assert info.axis_label == axis_label
    assert info.format_value(0.2499, with_unit=True) == value
    assert info.format_effect((-0.2499, None, None), "95%") == difference


def test_describe_sweep_metric_gives_no_two_metrics_one_label():
    keys = [
        f"{task.name}.{key}"
        for task in TASKS.values()
        for name, metric in task.metrics.items()
        for key in metric.expand_name(name, ["cup"])
    ]
    assert len({describe_sweep_metric(key, TASKS).label for key in keys}) == len(keys) > 40


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        ((0.021, 0.004, 0.038), "+2.1 (+0.4 to +3.8)"),
        ((0.021, -0.0002, 0.0422), "+2.10 (-0.02 to +4.22)"),
        ((-1e-17, -0.01, 1e-17), "0.0 (-1.0 to 0.0)"),
        ((0.00003, None, None), "+0.003"),
    ],
)
def test_format_effect_shows_the_sign_of_each_bound(estimate, expected):
    assert describe_sweep_metric("binary.accuracy", TASKS).format_effect(estimate) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("dice", 0.912, "91.2%"),
        ("dice", 91.2, "91.2%"),
        ("kappa", 0.912, "0.912"),
        ("x", 0.912, "0.912"),
    ],
)
def test_infer_metrics_shows_only_known_proportions_in_percent(name, value, expected):
    info = infer_metrics({name: {"a": {0: value}}}, {})[name]
    assert (info.label, info.format_value(value, with_unit=True)) == (name, expected)

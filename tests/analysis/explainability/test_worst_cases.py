"""The selection of worst cases, from saved predictions alone."""

from unittest import mock

import numpy as np
import pytest

from stagesweep.analysis import Results
from stagesweep.analysis.explainability.cases import list_errors
from stagesweep.analysis.explainability.explanation import list_explained_runs
from stagesweep.analysis.explainability.worst_cases import (
    list_worst_case_sources,
    select_worst_cases,
)
from stagesweep.trainables.metrics import SampleOutputs


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 0, -1, 1], [(3, 0, 0.9), (1, 1, 0.7)]),
        ([[1, 0], [0, 1], [-1, -1], [1, 1]], [(3, 1, 0.9)]),
    ],
)
def test_list_errors_skips_correct_and_unlabelled_samples(labels, expected):
    probabilities = np.array([[0.6, 0.4], [0.3, 0.7], [0.0, 1.0], [0.9, 0.1]])
    outputs = SampleOutputs(
        {"labels": np.array(labels), "probabilities": probabilities}, ("a", "b")
    )
    assert list_errors(outputs) == expected


def test_select_worst_cases_labels_the_most_confident_misclassifications(shared_store):
    results = Results.read(shared_store[1])
    sources = list_worst_case_sources(results)
    assert [(source.prefix, *source.arms) for source in sources] == [
        ("binary", "chain"),
        ("multiclass", "chain"),
        ("multiclass", "single"),
    ]
    predictions = results.read_predictions(sources[-1].runs[0], "multiclass")
    outputs = predictions.outputs["multiclass"]
    rows = zip(predictions.images, outputs.labels, outputs.probabilities, strict=True)
    errors = [
        (image, outputs.classes[label], outputs.classes[row.argmax()], row.max())
        for image, label, row in rows
        if row.argmax() != label
    ]
    expected = sorted(errors, key=lambda error: -error[3])[:6]
    assert expected
    assert [case[1:] for case in select_worst_cases(sources[-1], results)] == expected


def test_explain_shows_test_images_when_validation_is_compared(shared_store):
    with mock.patch.object(Results, "split", "validation"):
        results = Results.read(shared_store[1])
        shown = [*list_worst_case_sources(results), *list_explained_runs(results)]
    assert {each.split for each in shown} == {"test"}

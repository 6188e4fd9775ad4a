import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagesweep.analysis import holm


def test_holm_matches_reference_values():
    case = json.loads(Path(__file__).with_name("reference_values.json").read_text())["holm"]
    assert holm(case["p"]) == pytest.approx(case["adjusted"], abs=1e-9)


@given(st.lists(st.sampled_from([0.001, 0.01, 0.02, 0.3, 1]), max_size=6))
def test_holm_matches_its_definition(p_values):
    ordered = sorted(p_values)
    steps = [min(1, p * (len(ordered) - rank)) for rank, p in enumerate(ordered)]
    expected = [max(steps[: ordered.index(p) + 1]) for p in p_values]
    assert holm(p_values).tolist() == pytest.approx(expected)

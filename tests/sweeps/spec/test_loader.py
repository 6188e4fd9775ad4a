import pytest

from stagesweep.data import InputError
from stagesweep.sweeps import load_spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: x\nseeds: 1\nseeds: 2\n", "line 3"),
        ("data:\n\tpath: x\n", "spaces, not tabs"),
        ("", "must be a mapping"),
        ("data: x\n", "arms: this key is required"),
        ("a: &a [*a]\n", "nests too deeply"),
    ],
)
def test_load_spec_describes_an_invalid_file(tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_spec(tmp_path / "spec.yaml")


def test_load_spec_accepts_a_bom_crlf_and_yaml_1_2_scalars(tmp_path):
    text = (
        "\ufeffdata: {path: images, positive: no}\r\ntrain: {lr: 1e-4}\r\nstages:\r\narms: {1: "
        "binary}\r\n"
    )
    (tmp_path / "spec.yaml").write_text(text, newline="")
    spec = load_spec(tmp_path / "spec.yaml")
    assert (spec.data.path, spec.data.positive) == (tmp_path / "images", ("no",))
    assert (spec.train.lr, spec.arms["1"].order) == (0.0001, ("binary",))

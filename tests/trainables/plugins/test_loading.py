import os
import sys

import pytest
import torch

from stagesweep.data.common.errors import InputError
from stagesweep.trainables.plugins.loading import import_reference

IMPORTS = {
    "top level": "import helpers\ndef get_value(): return helpers.VALUE",
    "inside a function": "def get_value():\n    from helpers import VALUE\n    return VALUE",
    "relative": "from .helpers import VALUE\ndef get_value(): return VALUE",
    "plain directory": "import nested.inner\ndef get_value(): return nested.inner.VALUE",
}


def write_plugin(directory, source, value):
    (directory / "nested").mkdir(parents=True, exist_ok=True)
    (directory / "nested/inner.py").write_text("from helpers import VALUE")
    (directory / "helpers.py").write_text(f"VALUE = {value}")
    os.utime(directory / "helpers.py", (0, 0))  # the bytecode cache would miss this edit
    (directory / "my-parts.v2.py").write_text(source)
    return f"{directory}/my-parts.v2.py:get_value"


@pytest.mark.parametrize("source", IMPORTS.values(), ids=IMPORTS)
def test_import_reference_separates_directories_and_edits(tmp_path, source):
    search_path = list(sys.path)
    first = import_reference(write_plugin(tmp_path / "a", source, 1))
    second = import_reference(write_plugin(tmp_path / "b", source, 2))
    assert (first(), second()) == (1, 2)
    assert import_reference(write_plugin(tmp_path / "a", source, 3))() == 3
    assert first() == 1
    assert sys.path == search_path


def test_import_reference_runs_a_file_once_for_all_its_names(tmp_path):
    (tmp_path / "parts.py").write_text("a = b = object()")
    assert import_reference(f"{tmp_path}/parts.py:a") is import_reference(f"{tmp_path}/parts.py:b")


def test_import_reference_preserves_the_random_state_of_torch(tmp_path):
    (tmp_path / "parts.py").write_text("import torch\nnoise = torch.rand(3)")
    state = torch.get_rng_state()
    import_reference(f"{tmp_path}/parts.py:noise")
    assert torch.equal(torch.get_rng_state(), state)


def test_import_reference_prefers_an_installed_package_to_a_plain_directory(tmp_path):
    for name in ("json", "stagesweep"):
        (tmp_path / name).mkdir()
    (tmp_path / "parts.py").write_text("import stagesweep.trainables\nfrom json import dumps")
    assert import_reference(f"{tmp_path}/parts.py:dumps")([1]) == "[1]"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "does not exist"),
        ("kapa = 1", "does not define 'kappa'. Did you mean 'kapa'"),
        ("\ndef kappa(:", r"SyntaxError: .*parts.py, line 2"),
        ("\nimport absent_module", r"\(line 2\): ModuleNotFoundError: .*'absent_module'"),
        ("raise SystemExit(2)", "SystemExit"),
    ],
)
def test_import_reference_names_the_file_and_the_cause(tmp_path, source, message):
    if source:
        (tmp_path / "parts.py").write_text(source)
    for _ in range(2):  # a failed import must not be cached
        with pytest.raises(InputError, match=f"parts.py.*{message}"):
            import_reference(f"{tmp_path}/parts.py:kappa")

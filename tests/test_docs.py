import re

import pytest
from helpers.files import PAGES, ROOT
from pydantic import BaseModel

from stagesweep.sweeps import Spec, load_spec
from stagesweep.sweeps.spec.schema import StageConfig
from stagesweep.trainables.train_config import TrainConfig

SPEC_PAGE = ROOT / "docs/spec.md"


def list_documented_keys(section):
    """Return the keys in the table under the heading of `section` on the spec page."""
    text_after_heading = SPEC_PAGE.read_text().partition(f"## `{section}`\n")[2]
    section_text = text_after_heading.partition("\n## ")[0]
    return set(re.findall(r"^\| `(\w+)` \|", section_text, re.M))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [heading.strip("`").lower().replace(" ", "-") for heading in headings]


def test_spec_page_documents_exactly_the_keys_of_the_schema():
    for name, field in Spec.model_fields.items():
        field_type = getattr(field.annotation, "__args__", [field.annotation])[0]
        assert f"## `{name}`" in SPEC_PAGE.read_text()
        if isinstance(field_type, type) and issubclass(field_type, BaseModel):
            assert list_documented_keys(name) == set(field_type.model_fields)
    stage_only_keys = set(StageConfig.model_fields) - set(TrainConfig.model_fields)
    assert list_documented_keys("stages") == stage_only_keys


def test_example_is_a_valid_spec():
    assert "seg-first" in load_spec(ROOT / "examples/order-study.yaml").arms


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            assert anchor in list_anchors(page.parent / target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_yaml_blocks_are_valid_specs(page, tmp_path):
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
        required_lines = {"data": "data: somewhere\n", "arms": "arms: {a: [multiclass]}\n"}
        missing_lines = "".join(
            line for key, line in required_lines.items() if f"{key}:" not in block
        )
        (tmp_path / "spec.yaml").write_text(block + missing_lines)
        assert load_spec(tmp_path / "spec.yaml").arms

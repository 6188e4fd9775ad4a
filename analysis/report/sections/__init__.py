"""The report's sections. Each module's `build_blocks` yields its text, tables and figures."""

from collections.abc import Callable, Iterable

import matplotlib

from ...results import Results
from ..document import Block, Section, has_content
from ..report_data import ReportData
from ..style import RC_PARAMS
from . import (
    claim,
    classes,
    comparisons,
    cost,
    data_settings,
    explanation,
    final_model,
    findings,
    learning_curves,
    methods,
    provenance,
    scores,
    search,
    splits,
    stage_tree,
    subgroups,
    summary,
    transfer,
    worst_cases,
)

_SECTIONS: dict[str, Callable[[ReportData], Iterable[Block]]] = {
    "Answer": summary.build_blocks,
    "Stages": stage_tree.build_blocks,
    "Scores": scores.build_blocks,
    "Final model": final_model.build_blocks,
    "Comparisons": comparisons.build_blocks,
    "Subgroups": subgroups.build_blocks,
    "Image size and training data": data_settings.build_blocks,
    "Search": search.build_blocks,
    "Learning curves": learning_curves.build_blocks,
    "Classes": classes.build_blocks,
    "Findings": findings.build_blocks,
    "Worst cases": worst_cases.build_blocks,
    "Explanation": explanation.build_blocks,
    "Transfer": transfer.build_blocks,
    "Cost": cost.build_blocks,
    "Split": splits.build_blocks,
    "Provenance": provenance.build_blocks,
    "Methods": methods.build_blocks,
    "CLAIM checklist": claim.build_blocks,
}


def build_sections(results: Results) -> list[Section]:
    """Return the sections that have content, in the report's order."""
    data = ReportData(results)
    sections = []
    with matplotlib.rc_context(RC_PARAMS):
        for title, build_blocks in _SECTIONS.items():
            blocks = [block for block in build_blocks(data) if has_content(block)]
            if blocks:
                sections.append(Section(title, blocks))
    return sections

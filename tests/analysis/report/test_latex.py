"""Tables that would not fit a LaTeX page as they are."""

import re
import shutil
import subprocess

import pytest

from stagesweep.analysis.report.document import Section, Summary
from stagesweep.analysis.report.rendering import write_sections
from stagesweep.analysis.tables import Table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_write_sections_keeps_long_and_wide_tables_on_the_latex_page(tmp_path):
    characters = " ".join(map(chr, [*range(0x80), *range(0xC0, 0x180), *map(ord, "«≥×中")]))
    rows = [["[a]" + "W" * 90, "word " * 30, "-1.0 (-2.0 to +0.5)"]] * 30
    tables = [
        Table("Long.", ["Arm", "Text", "Difference in a metric with a long name"], rows, 2),
        Table("Wide.", ["", *["Score"] * 30], [["*a", *["12.3 ± 4.5"] * 30]]),
    ]
    sections = [Section("Answer", [Summary("A finding.", characters)]), Section("Scores", tables)]
    write_sections(sections, tmp_path)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout
    assert "Float too large" not in process.stdout
    source = (tmp_path / "tables.tex").read_text()
    assert source.count("$-$1.0 ($-$2.0 to +0.5)") == len(rows)
    assert re.findall(r"\\label\{(.*)\}", source) == ["tab:scores-1", "tab:scores-2"]
    assert r"\ContinuedFloat" in source

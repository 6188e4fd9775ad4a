"""The report: one self-contained page, and the same content as Markdown, LaTeX, CSV and figures."""

import warnings
from dataclasses import astuple, fields
from importlib.metadata import version
from pathlib import Path

from ...data.common.atomic_io import translate_write_errors, write_text
from ...data.common.hashing import hash_value
from ...data.common.table_io import write_table
from ...trainables.store import Store
from ..results import Results
from ..statistics.family import Comparison


def write_report(out: str | Path | Results, only_if_stale: bool = False) -> Path:
    """Write `report/` and the result tables from the store `out`, and return the page's path.

    `out` may be the store's `Results`, whose statistics are then computed only once.
    With `only_if_stale`, a report is kept if neither its inputs nor its files have changed.
    Raises `InputError` if `out` holds no sweep, has a corrupt file, or cannot be written.
    """
    results = out if isinstance(out, Results) else Results.read(out)
    store = results.store
    page_path = store.report_directory / "index.html"
    digest_path = store.report_directory / ".inputs"
    if only_if_stale and _is_current(digest_path, store):
        return page_path
    # The libraries that are imported lazily add warnings filters, which must not persist.
    with translate_write_errors(store.root), warnings.catch_warnings():
        results.write_tables()  # first, so that a read-only store fails before rendering
        # matplotlib and pandas are slow to import, and a current report needs neither.
        from .rendering import write_sections
        from .sections import build_sections

        sections = build_sections(results)
        header = [field.name for field in fields(Comparison)]
        rows = [astuple(comparison) for comparison in results.family.comparisons]
        write_table(store.report_directory / "comparisons.csv", header, rows)
        write_sections(sections, store.report_directory)
        write_text(digest_path, _hash_dependencies(store))
    return page_path


def _is_current(digest_path: Path, store: Store) -> bool:
    return digest_path.exists() and digest_path.read_bytes() == _hash_dependencies(store).encode()


def _hash_dependencies(store: Store) -> str:
    """Return a digest that changes with the report's inputs, and with any of its own files."""
    search_text = store.search_path.read_text() if store.search_path.exists() else False
    modification_times = sorted(
        (str(path.relative_to(store.root)), path.stat().st_mtime_ns)
        for path in store.list_report_dependencies()
    )
    manifest_text = store.manifest_path.read_text()
    return hash_value([version("stagesweep"), manifest_text, search_text, modification_times])

"""The "Provenance" section: versions, devices and the digests of the splits."""

from collections import defaultdict
from collections.abc import Iterator

from ....data.common.formatting import format_list, join_words
from ...tables import Table
from ..document import Block
from ..report_data import ReportData

_DIGEST_LENGTH = 16
_MAX_DIGESTS = 3
_LIBRARY_NAMES = {"torch": "PyTorch", "ray": "Ray", "optuna": "Optuna"}


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield a table of the distinct values, over all stages, of each version and device."""
    values = _collect_versions(data)
    for result in data.results.stage_results.values():
        values["device"].add(result.device)
        values["precision"].add(result.precision)
        values["threads"].add(str(result.threads))
    rows = [[name, ", ".join(sorted(distinct_values))] for name, distinct_values in values.items()]
    digests = defaultdict(set)
    for stage in (stage for run in data.results.manifest.runs for stage in run.stages):
        for split_ids in stage.split_ids.values():
            for split, split_id in split_ids.items():
                digests[split].add(split_id[-_DIGEST_LENGTH:])
    for split, distinct_digests in digests.items():
        rows.append([f"{split} sets", format_list(sorted(distinct_digests), _MAX_DIGESTS)])
    caption = "Versions, devices, and the digests of the sets."
    yield Table(caption, ["", "Value"], rows, label_column_count=2)


def describe_environment(data: ReportData) -> Iterator[str]:
    """Yield the methods' sentences on the software and the hardware."""
    versions = _collect_versions(data)
    if not data.results.search:
        versions.pop("optuna", None)
    libraries = (
        f"{_LIBRARY_NAMES.get(name, name)} {' or '.join(sorted(values))}"
        for name, values in versions.items()
    )
    yield f"The sweep was run with {join_words(libraries)}."
    results = data.results.stage_results.values()
    if devices := sorted({f"{result.device} in {result.precision}" for result in results}):
        yield f"The models were trained on {join_words(devices)}."


def _collect_versions(data: ReportData) -> defaultdict[str, set[str]]:
    versions = defaultdict(set)
    stage_versions = (result.versions for result in data.results.stage_results.values())
    for by_library in (data.results.manifest.provenance, *stage_versions):
        for name, version in by_library.items():
            versions[name].add(version)
    return versions

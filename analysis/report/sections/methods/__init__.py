"""The "Methods" section: paragraphs for a paper, each statement derived from the store."""

from collections.abc import Iterable, Iterator

from ...document import Block
from ...report_data import ReportData
from ..provenance import describe_environment
from .data_sources import describe_source
from .evaluation import describe_metrics
from .search_space import describe_tuning
from .statistical_tests import describe_statistics, describe_subgroups
from .training import describe_arms, describe_inputs, describe_networks, describe_training


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the paragraphs, or nothing if the manifest has no runs."""
    if not data.runs_by_arm:
        return
    paragraphs: list[Iterable[str]] = [describe_source(data, source) for source in data.sources]
    paragraphs += [
        describe_arms(data),
        describe_inputs(data),
        describe_networks(data),
        describe_training(data),
        describe_tuning(data),
        *describe_metrics(data),
        describe_statistics(data),
        describe_subgroups(data),
        describe_environment(data),
    ]
    for sentences in paragraphs:
        if paragraph := " ".join(sentences):
            yield paragraph

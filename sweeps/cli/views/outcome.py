"""The output of `run` and `demo`."""

from collections import defaultdict
from collections.abc import Iterator

from ....analysis.answer import build_sweep_answer
from ....analysis.results import Results
from ....analysis.scope import build_sweep_scope
from ....analysis.tables import Table, build_means_tables
from ....analysis.terminal import create_console, print_answer, print_table, print_tests
from ....data.common.formatting import format_list
from ....trainables.metric_names import FINAL_SUFFIX
from ...api.run import Outcome


def print_outcome(outcome: Outcome) -> None:
    """Print the answer, the mean scores, the tests and the report's path; failures to stderr."""
    console = create_console()
    results = outcome.results
    print_answer(build_sweep_answer(results), console, with_overview=False)
    for table in _iter_means_tables(results):
        print_table(table, console)
    print_tests(results.family, build_sweep_scope(results), console)
    if results.search and results.manifest.runs:
        console.print(f"The search's winners: {results.store.best_spec_path}", soft_wrap=True)
    console.print(f"Report: {outcome.report}", soft_wrap=True)
    if outcome.failures:
        _print_failures(outcome)


def _iter_means_tables(results: Results) -> Iterator[Table]:
    """Yield each split's primary metrics, also in the final model, and the planned ones."""
    metrics = list(results.primary_metrics)
    if any(map(results.has_later_stage, metrics)):
        metrics += [metric + FINAL_SUFFIX for metric in results.primary_metrics]
    infos = {name: results.describe_metric(name) for name in (*metrics, *results.settings.metrics)}
    for split in results.reported_splits:
        yield from build_means_tables(results.get_scores(split), infos, f"Scores on {split}")


def _print_failures(outcome: Outcome) -> None:
    titles_by_cause = defaultdict(list)
    for failure in outcome.failures:
        titles_by_cause[failure.cause].append(f"({failure.job.title})")
    console = create_console(stderr=True)
    for cause, titles in titles_by_cause.items():
        console.print(f"Failed: {cause}\n  in {format_list(titles, 4)}", style="red")
    console.print("Each traceback is in the stage's failure.json. The same command tries again.")

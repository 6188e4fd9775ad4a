"""The "CLAIM checklist" section: which items of CLAIM 2024 this sweep's report answers."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from ....data.targets import TargetType
from ....trainables.store.subgroups import read_subgroups
from ...explainability.explanation import list_explained_runs
from ...explainability.worst_cases import list_worst_case_sources
from ...tables import Table
from ..document import Block
from ..report_data import ReportData
from .scores import list_main_metrics
from .source_names import is_published

_TOPICS = (
    *("Title names the AI method", "Abstract", "Background and intended use", "Aims, hypotheses"),
    *("Prospective or retrospective", "Goal of the study", "Origin of the data"),
    *("Eligibility criteria", "Preprocessing", "Subsets of the data", "De-identification"),
    *("Missing data", "Image acquisition", "How the reference was obtained"),
    *("Why this reference", "Who annotated", "Annotation of the test set", "Rater agreement"),
    *("Assignment to splits", "Level at which splits are disjoint", "Planned test set size"),
    *("The model", "Software", "Initial weights", "Training", "Model selection", "Ensembling"),
    *("Metrics", "Tests and intervals", "Robustness analysis", "Explainability"),
    *("Internal testing", "External testing", "Trial registration"),
    *("Cases included and excluded", "Demographics of each split", "Scores with uncertainty"),
    *("Diagnostic accuracy", "Failure analysis", "Limitations", "Implications for practice"),
    *("Full protocol", "Availability of code, models, data", "Funding"),
)
"""In the order of the items, which count from 1."""


class _Status(StrEnum):
    ANSWERED = "Answered"
    PARTIAL = "In part"
    OPEN = "Author"


class _Answer(NamedTuple):
    status: _Status
    location: str = ""
    """The sections that answer the item, and what is missing."""


_IN_METHODS = _Answer(_Status.ANSWERED, "Methods")


def build_blocks(data: ReportData) -> Iterator[Block]:
    """Yield the table of all items, or nothing before the first stage has finished."""
    if not data.results.stage_results:
        return
    answers = {**_find_data_answers(data), **_find_model_answers(data), **_find_test_answers(data)}
    rows = [
        [str(item), topic, *answers.get(item, _Answer(_Status.OPEN))]
        for item, topic in enumerate(_TOPICS, 1)
    ]
    counts = Counter(row[2] for row in rows)
    caption = (
        "The Checklist for Artificial Intelligence in Medical Imaging (CLAIM), 2024 update (Tejani "
        "et al., Radiology: Artificial Intelligence, 2024). This report answers "
        f"{counts[_Status.ANSWERED]} of its {len(rows)} items, and {counts[_Status.PARTIAL]} in "
        f"part; {counts[_Status.OPEN]} are left to the author. The topics are paraphrased."
    )
    yield Table(caption, ["Item", "Topic", "Status", "Section"], rows, label_column_count=4)


def _select_answer(condition: object, section: str, remedy: str) -> _Answer:
    return _Answer(_Status.ANSWERED, section) if condition else _Answer(_Status.OPEN, remedy)


def _find_data_answers(data: ReportData) -> dict[int, _Answer]:
    answers: dict[int, _Answer] = dict.fromkeys((9, 20), _IN_METHODS)
    answers[19] = _Answer(_Status.ANSWERED, "Methods; Split")
    if any(map(is_published, data.sources)):
        answers[7] = _Answer(_Status.PARTIAL, "Methods; add citations and sites")
    if any(source.get("subsamples") or data.list_train_subsets(source) for source in data.sources):
        answers[10] = _Answer(_Status.PARTIAL, "Methods; add any earlier selection")
    answers[12] = _Answer(_Status.PARTIAL, "Methods; add what the data omits")
    answers[35] = _Answer(_Status.PARTIAL, "Methods; Split; add earlier exclusions")
    record = read_subgroups(data.results.store)
    has_demographics = record and not all(column.is_label for column in record.columns)
    answers[36] = _select_answer(has_demographics, "Split", "Set compare.subgroups")
    return answers


def _find_model_answers(data: ReportData) -> dict[int, _Answer]:
    results = data.results
    answers: dict[int, _Answer] = dict.fromkeys((22, 24, 25, 26, 27, 28), _IN_METHODS)
    answers[23] = _Answer(_Status.ANSWERED, "Methods; Provenance")
    stages = (stage for runs in data.runs_by_arm.values() for stage in runs[0].stages)
    identities = filter(None, (data.read_stage(stage).identity for stage in stages))
    custom_parts = {key for each in identities for key in (*each["model"], *each["train"])}
    items_by_key = {"module": (22, 24), "decoder_code": (22,), "weights": (24,), "code": (25,)}
    custom_items = [item for key in custom_parts for item in items_by_key.get(key, ())]
    if results.manifest.plugins.tasks:
        custom_items.append(22)
    if results.manifest.plugins.metrics:
        custom_items.append(28)
    answers |= dict.fromkeys(custom_items, _Answer(_Status.PARTIAL, "Methods; add your own parts"))
    if results.unfinished_runs:
        answers[25] = _Answer(_Status.PARTIAL, "Methods; the sweep is unfinished")
    return answers


def _find_test_answers(data: ReportData) -> dict[int, _Answer]:
    results = data.results
    scored_splits = {row.split for row in results.rows} - {"validation"}
    is_explained = any(run.path.exists() for run in list_explained_runs(results))
    has_worst_cases = any(source.path.exists() for source in list_worst_case_sources(results))
    answers = {
        31: _select_answer(is_explained, "Explanation", "Run stagesweep explain"),
        32: _select_answer("test" in scored_splits, "Scores", ""),
        33: _select_answer(scored_splits - {"test"}, "Scores", "Set data.external"),
        39: _select_answer(has_worst_cases, "Worst cases", "Run stagesweep explain"),
    }
    if not scored_splits:
        return answers
    metrics = [metric for metric in list_main_metrics(data) if metric in data.split_scores]
    # The scores' section has computed these.
    interval_prefixes = {
        metric.partition(".")[0]
        for metric, by_arm in results.estimate_scores(metrics).items()
        if all(estimate.low is not None for estimate in by_arm.values())
    }
    with_intervals = _Answer(_Status.ANSWERED, "Scores")
    without_intervals = _Answer(_Status.PARTIAL, "Scores; intervals are missing")
    answers[29] = _IN_METHODS if interval_prefixes else without_intervals
    answers[37] = with_intervals if interval_prefixes == set(results.tasks) else without_intervals
    label_types = (TargetType.CLASS_LABEL, TargetType.LABEL_SET)
    classifiers = {
        prefix for prefix, task in results.tasks.items() if task.target_type in label_types
    }
    if classifiers:
        answers[38] = with_intervals if classifiers <= interval_prefixes else without_intervals
    if len(data.seeds) > 1:
        answers[30] = _Answer(_Status.PARTIAL, "Scores; the seeds only")
    return answers

"""The report of a sweep whose arm and class names need escaping in every format."""

import csv
import html
import re
import shutil
import subprocess
from dataclasses import astuple, fields
from xml.etree import ElementTree

import pytest
from helpers.commands import run_command
from helpers.specs import make_spec
from helpers.sweeps import finish_sweep

from stagesweep.analysis import Comparison, Results, compare_file, write_report
from stagesweep.data import generate_lesions

ARMS = {
    "<b>a&b</b>": ["binary", "multiclass"],
    "50%_x": ["joint"],
    "=1+1": {"order": ["multiclass"], "train": {"lr": 1e-12}},
}
RENAMED_CLASSES = {
    "nevus": "<b>a&b</b>",
    "melanoma": "50%_x",
    "carcinoma": "=1+1",
    "keratosis": "_$x^$",
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The directory of a finished sweep whose data has been deleted."""
    directory = tmp_path_factory.mktemp("report")
    data = generate_lesions(directory / "data", 40)
    split = {"train": 0.45, "validation": 0.15, "test": 0.4}
    changes = {"data.rename": RENAMED_CLASSES, "data.positive": ["50%_x"], "data.split": split}
    finish_sweep(make_spec(data, arms=ARMS, seeds=2), directory / "out", changes)
    shutil.rmtree(data)
    return directory / "out"


def list_page_texts(store):
    """Return each text of the page and of its figures, but for the table of the metrics' keys."""
    page = (store / "report/index.html").read_text().partition("<body>")[2]
    page = re.sub("<details><summary>Metric names.*?</details>", "", page, flags=re.S)
    texts = [html.unescape(text) for text in re.split("<[^>]*>", page)]
    for path in store.glob("report/figures/*.svg"):
        # The lines of a wrapped label are the text elements of one group.
        for group in ElementTree.parse(path).iterfind(".//{*}g"):
            texts.append(" ".join(line.text for line in group.iterfind("{*}text")))
    return [text.strip() for text in texts]


def test_write_report_starts_with_one_interval_and_warns_of_a_trivial_classifier(store):
    text = html.unescape((store / "report/index.html").read_text())
    summary = text.partition('class="lead">')[2].partition("</p>")[0]
    assert summary.startswith("On new patients, ")
    assert summary.count(" CI ") == summary.count("95% CI ") == 1
    assert re.search(r"patients like those in this test set \(\d+ images of \d+ lesions\)", text)
    [warning] = re.findall("Multiclass accuracy is no better than the majority class.*?</li>", text)
    assert "=1+1 at seed 0, 1" in warning
    assert "On this test set only: exact Wilcoxon" in text
    assert "2 seeds cannot show a difference" in text


def test_write_report_gives_each_metric_one_name_and_one_unit(store):
    results = Results.read(store)
    keys = {row.metric for row in results.rows}
    keys |= {".".join(key.split(".")[:2]) for key in keys}  # a column of all classes
    texts = list_page_texts(store)
    raw_names = keys | {key.split(".")[1] for key in keys if "_" in key.split(".")[1]}
    assert not [(name, text) for name in raw_names for text in texts if name in text]
    synonyms = re.compile(r"\b(iou|dice|auc|hd95|f1|Jaccard|DSC|AUROC|[Rr]ecall)\b(?! loss)")
    assert not [text for text in texts if len(text) < 80 and synonyms.search(text)]
    infos = [results.describe_metric(key) for key in keys]
    labels = {
        each for info in infos for each in (info.label, info.axis_label, info.difference_title)
    }
    # The table of classes derives these from the confusion matrix.
    labels |= {
        f"{task} {name} (%)" for task in ("Binary", "Multiclass") for name in ("precision", "F1")
    }
    shown_labels = {
        text.removesuffix(" on validation data")
        for text in texts
        if re.fullmatch(r"(Segmentation|Binary|Multiclass) [^.:]+", text)
    }
    assert {"Segmentation HD95 (pixels)", "Binary sensitivity (%)"} <= shown_labels <= labels


def test_write_report_gives_each_arms_score_with_its_interval(store):
    estimates = Results.read(store).estimate_scores(["multiclass.accuracy"])["multiclass.accuracy"]
    cells = [
        f"{100 * mean:.1f} ({100 * low:.1f} to {100 * high:.1f})"
        for mean, low, high in estimates.values()
    ]
    markdown = (store / "report/report.md").read_text()
    assert f"| Multiclass accuracy (%) | {' | '.join(cells)} |" in markdown
    assert "| Segmentation HD95 | segmentation.hd95 | pixels | lower |" in markdown


def test_status_and_report_commands_open_with_the_reports_answer(finished_store):
    _, store = finished_store
    page = html.unescape((store / "report/index.html").read_text())
    sentence = page.partition('class="lead">')[2].partition("</p>")[0]
    assert run_command("status", store).stdout.splitlines()[0] == sentence
    process = run_command("report", store)
    assert process.stderr.splitlines()[0] == sentence
    assert process.stdout == f"{store / 'report/index.html'}\n"


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)])
def test_write_report_page_has_the_finding_and_its_limits_on_the_first_screen(
    store, browser, width, height
):
    page = browser.new_page(viewport={"width": width, "height": height})
    page.goto((store / "report/index.html").as_uri())
    answer, warnings, navigation = (
        page.locator(selector).first.bounding_box() for selector in (".answer", ".flags", "nav")
    )
    assert answer["y"] < warnings["y"] < navigation["y"]
    assert warnings["y"] + warnings["height"] <= height


def test_write_report_page_is_self_contained_and_fits_a_narrow_viewport(store, browser):
    page = browser.new_page(viewport={"width": 380, "height": 800})
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto((store / "report/index.html").as_uri())
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    assert [event for event in events if not event.startswith("data:")] == [page.url]
    assert len(widths) == len(list(store.glob("report/figures/*.svg"))) > 10
    assert all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.locator("b").count() == 0
    assert set(ARMS) <= set(page.locator("td").all_inner_texts())


def test_write_report_escapes_names_in_markdown_csv_and_figures(store):
    markdown = (store / "report/report.md").read_text()
    assert "<b>" not in markdown
    assert r"| \<b\>a\&b\</b\> |" in markdown
    for path in store.rglob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=")], path
    svg = ElementTree.parse(next(store.glob("report/figures/*roc-multiclass-panels*.svg")))
    figure_text = " ".join(svg.getroot().itertext())
    assert all(name in figure_text for name in (*RENAMED_CLASSES.values(), *ARMS))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_write_report_writes_latex_tables_that_compile(store, tmp_path):
    path = store / "report/tables.tex"
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", path]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert r"50\%\_x" in path.read_text()


def test_compare_file_on_results_csv_matches_the_report(store):
    results = Results.read(store)
    family = compare_file(store / "results.csv", results.settings)
    # Scores alone give no population verdict, whose fields are the last ones.
    count = [field.name for field in fields(Comparison)].index("population_effect")
    expected = [astuple(comparison)[:count] for comparison in results.family.comparisons]
    assert [astuple(comparison)[:count] for comparison in family.comparisons] == expected
    assert len(results.family.comparisons) == 3


@pytest.mark.parametrize("deletes_all_stages", [False, True])
def test_write_report_gives_no_verdict_for_an_unfinished_sweep(store, tmp_path, deletes_all_stages):
    copy = shutil.copytree(store, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    last_stage = Results.read(copy).manifest.runs[-1].stages[-1]
    for directory in (copy / "stages", copy / "scores"):
        shutil.rmtree(directory if deletes_all_stages else directory / last_stage.directory_name)
    text = write_report(copy).read_text()
    assert "not finished" in text
    assert "no verdict" in text
    assert {comparison.verdict for comparison in Results.read(copy).family.comparisons} <= {None}

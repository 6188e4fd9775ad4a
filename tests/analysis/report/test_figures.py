"""The report's figures, on fake results: with one split, with folds, and with many arms."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from helpers.fake_results import write_fake_score, write_fake_stage
from helpers.specs import make_spec
from sklearn.metrics import roc_curve

from stagesweep.analysis import Results, write_report
from stagesweep.analysis.report.document import CollapsedTable, Gallery
from stagesweep.analysis.report.report_data import ReportData
from stagesweep.analysis.report.sections import classes, learning_curves, search, stage_tree
from stagesweep.analysis.report.sections.roc_curves import FALSE_POSITIVE_RATES, compute_roc_curves
from stagesweep.analysis.report.style import get_color
from stagesweep.analysis.tables import Table
from stagesweep.data.common.atomic_io import write_json
from stagesweep.data.targets import TargetType
from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.sweeps.manifest_builder import build_manifest
from stagesweep.trainables.evaluation.predictions import Predictions
from stagesweep.trainables.jobs import EvaluateJob
from stagesweep.trainables.metrics import SampleOutputs
from stagesweep.trainables.store import open_store
from stagesweep.trainables.store.lock import acquire_lock
from stagesweep.trainables.store.manifest import write_manifest
from stagesweep.trainables.store.opening import initialize_store

ARMS = {"short": ["binary"], "_other $x$": ["multiclass"], "long": ["binary", "multiclass"]}
FOLD_COUNT = 10


def generate_outputs(labels, class_names, rng):
    odds = np.exp(rng.normal(np.eye(len(class_names))[labels])).astype(np.float32)
    arrays = {"labels": labels, "probabilities": odds / odds.sum(1, keepdims=True)}
    return SampleOutputs(arrays, tuple(class_names))


def write_fake_sweep(spec, out, changes=()):
    """Return the `ReportData` of a sweep of classifiers with random predictions and 3 epochs."""
    store = open_store(out)
    plan = SweepPlan(load_spec(spec, changes), store)
    with acquire_lock(store):
        initialize_store(store)
        write_manifest(store, build_manifest(plan, plan.seeds))
    jobs = (job for pair in product(plan.arms, plan.seeds) for job in plan.list_jobs(*pair))
    rng = np.random.default_rng(0)
    for job in (job for job in jobs if isinstance(job, EvaluateJob)):
        for split_id in job.split_ids:
            split = plan.splits[split_id]
            outputs = {
                "multiclass": generate_outputs(split.labels, split.classes, rng),
                "binary": generate_outputs(split.binary_labels, ("negative", "positive"), rng),
            }
            images, groups = zip(*((each.image, each.group) for each in split.samples), strict=True)
            predictions = Predictions(images, groups, outputs)
            write_fake_score(job.stage, store, split_id, predictions)
        write_fake_stage(job.stage, store, predictions.compute_metrics(job.stage.tasks), 3)
    return ReportData(Results.read(out))


@pytest.fixture(scope="module")
def get_data(lesions, tmp_path_factory):
    @cache
    def get_cached_data(seed_count, fold_count=None):
        changes = {"data.split.folds": fold_count} if fold_count else {}
        spec = make_spec(lesions, arms=ARMS, seeds=seed_count)
        return write_fake_sweep(spec, tmp_path_factory.mktemp("figures"), changes)

    return get_cached_data


def build_plots(section, data):
    galleries = (block for block in section.build_blocks(data) if isinstance(block, Gallery))
    return {plot.name: plot for gallery in galleries for plot in gallery.plots}


def read_confusion_counts(axes):
    counts = [float(text.get_text().partition("\n")[0].replace("–", "0")) for text in axes.texts]
    return np.reshape(counts, (len(axes.get_yticks()), -1))


def read_legend_styles(figure):
    [legend] = figure.legends
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {
        re.sub(r" \(.*\)$", "", text.get_text()): (line.get_color(), line.get_linestyle())
        for text, line in entries
    }


@pytest.mark.parametrize(
    ("seed_count", "fold_count", "phrase"),
    [
        (3, None, "a count is the mean over the seeds"),
        (FOLD_COUNT, FOLD_COUNT, "each tested image counts once."),
        (4, 3, "counts once, as a mean over its fold's seeds"),
    ],
)
def test_classes_section_counts_each_tested_image_once(get_data, seed_count, fold_count, phrase):
    data = get_data(seed_count, fold_count)
    [source] = data.sources
    counts = source["tested"] if fold_count else source["splits"]["test"]
    expected = [counts["labels"].get(name, 0) for name in source["classes"]]
    plots = build_plots(classes, data)

    confusion_plot = plots["confusion-multiclass-1"]
    assert phrase in confusion_plot.caption
    assert [axes.get_title() for axes in confusion_plot.figure.axes] == ["_other $x$", "long"]
    for axes in confusion_plot.figure.axes:
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("Predicted", "True")
        assert read_confusion_counts(axes).sum(1) == pytest.approx(expected, abs=0.21)

    for line in plots["reliability-multiclass"].figure.axes[1].lines:
        assert line.get_ydata().sum() == pytest.approx(sum(expected))

    table = next(block for block in classes.build_blocks(data) if isinstance(block, Table))
    assert [int(row[2]) for row in table.rows if row[1] == "long"] == expected
    assert "nan" not in str(table.rows)


def test_classes_section_averages_roc_curves_over_the_folds_with_a_class(get_data):
    data = get_data(FOLD_COUNT, FOLD_COUNT)
    by_seed = data.read_outputs(TargetType.CLASS_LABEL)["multiclass"]["long"]
    assert any(len(set(outputs.labels)) < len(outputs.classes) for outputs in by_seed.values())
    plots = build_plots(classes, data)
    panels = plots["roc-multiclass-panels-1"].figure.axes
    axes_by_metric = {f"auc.{axes.get_title()}": axes for axes in panels}
    axes_by_metric["macro_auc"] = plots["roc-multiclass"].figure.axes[0]
    assert len(panels) == len(by_seed[0].classes)
    for name, axes in axes_by_metric.items():
        expected = np.mean(list(data.split_scores[f"multiclass.{name}"]["long"].values()))
        x, y = axes.lines[-1].get_data()
        assert np.trapezoid(y, x) / 100**2 == pytest.approx(expected, abs=0.005)


def test_classes_section_draws_the_bins_behind_ece(get_data):
    data = get_data(1)
    figure = build_plots(classes, data)["reliability-binary"].figure
    probabilities, frequencies = figure.axes[0].lines[-1].get_data()
    counts = figure.axes[1].lines[-1].get_ydata()
    error = np.nansum(counts * np.abs(probabilities - frequencies)) / counts.sum()
    assert error == pytest.approx(100 * data.split_scores["binary.ece"]["long"][0])
    assert figure.legends[0].get_texts()[-1].get_text() == f"long ({error:.1f}%)"


def test_compute_roc_curves_equals_scikit_learn_with_ties_and_unlabelled_samples():
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 2, 200)
    probabilities = rng.random((200, 3)).round(1)
    outputs = SampleOutputs(
        {"labels": labels, "probabilities": probabilities}, ("a", "b", "absent")
    )
    curves = compute_roc_curves(outputs)
    assert list(curves) == ["a", "b"]
    for index, curve in enumerate(curves.values()):
        x, y, _ = roc_curve(labels[labels >= 0] == index, probabilities[labels >= 0, index])
        assert curve == pytest.approx(np.interp(FALSE_POSITIVE_RATES, x, y))


def test_figures_give_an_arm_one_style_whichever_arms_have_the_task(get_data):
    data = get_data(3)
    plots = build_plots(classes, data) | build_plots(learning_curves, data)
    figures = [plot.figure for plot in plots.values() if plot.figure.legends]
    entries = Counter(entry for figure in figures for entry in read_legend_styles(figure).items())
    assert sorted(arm for arm, _ in entries) == sorted(ARMS)
    assert len({style for _, style in entries}) == len(ARMS)
    assert min(entries.values()) >= 3


def test_learning_curves_section_shows_the_mean_score_in_its_unit(get_data):
    data = get_data(3)
    axes = build_plots(learning_curves, data)["curves-multiclass"].figure.axes[0]
    results = [
        data.results.stage_results[run.directory_names[1]] for run in data.runs_by_arm["long"]
    ]
    expected = 100 * np.mean([result.validation["multiclass.accuracy"] for result in results])
    assert axes.get_ylabel().startswith("Multiclass accuracy (%)")
    assert np.asarray(axes.lines[-1].get_data()) == pytest.approx(
        np.array([[1, 2, 3], [expected] * 3])
    )


def test_stage_tree_section_draws_a_shared_stage_once(get_data):
    plot = build_plots(stage_tree, get_data(3))["stage-tree"]
    texts = [(text.get_text(), text.get_position()[1]) for text in plot.figure.axes[0].texts]
    labels = [label for label, _ in texts]
    assert labels[:3] == ["binary (3 epochs)", *["multiclass (3 epochs)"] * 2]
    assert labels[3:] == ["short", "long", "_other $x$"]
    rows = dict(texts)
    assert rows["binary (3 epochs)"] == pytest.approx((rows["short"] + rows["long"]) / 2)


def test_classes_section_tabulates_the_confusion_matrices_that_it_does_not_draw(lesions, tmp_path):
    arms = {f"lr-{n}": {"order": ["multiclass"], "train": {"lr": n / 1000}} for n in range(1, 9)}
    data = write_fake_sweep(make_spec(lesions, arms=arms, compare={"baseline": "lr-8"}), tmp_path)
    plots = [plot for name, plot in build_plots(classes, data).items() if "confusion" in name]
    drawn_arms = {axes.get_title() for plot in plots for axes in plot.figure.axes}
    scores = {arm: by_seed[0] for arm, by_seed in data.split_scores["multiclass.accuracy"].items()}
    assert len(drawn_arms) == 6
    assert "lr-8" in drawn_arms
    assert min(map(scores.get, drawn_arms - {"lr-8"})) >= max(
        map(scores.get, arms.keys() - drawn_arms)
    )
    [block] = (block for block in classes.build_blocks(data) if isinstance(block, CollapsedTable))
    assert {row[0] for row in block.table.rows} == set(arms)


@pytest.mark.parametrize(
    ("weights", "label", "expected"),
    [
        ({"multiclass.ece": -2}, "Multiclass ECE (%)", [25, 12.5]),
        ({"multiclass.accuracy": 1, "multiclass.ece": -2}, "Objective (%)", [0, 50]),
        ({"multiclass.accuracy": 1, "multiclass.mcc": 1}, "Objective", [0.75, 1.25]),
    ],
)
def test_search_section_shows_the_objective_in_the_unit_of_its_terms(
    get_data, tmp_path, weights, label, expected
):
    values = {"accuracy": (0.5, 0.75), "ece": (0.25, 0.125), "mcc": (0.25, 0.5)}
    trials = []
    for index in range(2):
        terms = {key: values[key.partition(".")[2]][index] for key in weights}
        value = sum(weights[key] * term for key, term in terms.items())
        trial = {"trial": index, "state": "complete", "value": value, "terms": terms}
        trials.append(trial | {"settings": {"lr": index + 1}, "stages": [], "epochs_planned": 1})
    arm = {"arm": "long", "study": "", "planned": 2, "trials": trials, "best": 1, "kept": True}
    arm |= {"space": {"lr": {"choices": [], "log": True}}, "importances": {"lr": 1}}
    arm |= {"epochs_trained": 2, "epochs_whole": 2}
    store = open_store(tmp_path)
    write_json(
        store.search_path, {"objective": weights, "sampler": "tpe", "seeds": 1, "arms": [arm]}
    )
    manifest = get_data(1).results.manifest
    data = ReportData(
        Results(store, replace(manifest, plan=manifest.plan | {"search": {"trials": 2}}))
    )

    axes = build_plots(search, data)["search-history"].figure.axes[0]
    assert axes.get_ylabel() == label
    assert list(axes.lines[0].get_ydata()) == expected
    assert axes.lines[0].get_color() == get_color(list(ARMS).index("long"))
    texts = [block for block in search.build_blocks(data) if not isinstance(block, Gallery)]
    assert "multiclass." not in str(texts)


def test_describe_split_counts_the_tested_folds(get_data):
    data = get_data(FOLD_COUNT, FOLD_COUNT)
    image_count = data.sources[0]["tested"]["images"]
    assert data.describe_split() == f"10-fold cross-validation of {image_count} images in 60 groups"
    data = get_data(2, 3)
    image_count = sum(fold["test"]["images"] for fold in data.sources[0]["folds"][:2])
    assert data.describe_split().startswith(
        f"2 folds of a 3-fold cross-validation ({image_count} images"
    )
    assert data.is_comparable("multiclass.accuracy", "test", list(ARMS))
    assert not data.is_comparable("multiclass.accuracy", "test", ["short"])


def test_write_report_deletes_an_earlier_reports_figures_and_no_other_file(get_data):
    store = get_data(1).results.store
    directory = store.report_directory / "figures"
    directory.mkdir(parents=True)
    stale_paths = [directory / "05-curves-long.svg", directory / "112-roc-multiclass-long.pdf"]
    for path in (*stale_paths, directory / "edited.svg"):
        path.write_text("")
    write_report(store.root)
    markdown = (store.report_directory / "report.md").read_text()
    stems = re.findall(r"\(figures/(.*)\.svg\)", markdown)
    expected = {f"{stem}.{suffix}" for stem in stems for suffix in ("svg", "pdf")}
    assert {path.name for path in directory.iterdir()} == expected | {"edited.svg"}

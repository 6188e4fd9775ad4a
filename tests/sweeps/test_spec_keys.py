"""Every key of the spec changes a stage's key or a documented behaviour, or is rejected."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, get_args, get_origin
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from helpers.builders import DatasetBuilder
from helpers.fake_results import write_fake_stage
from helpers.sweeps import finish_sweep
from pydantic import BaseModel

from stagesweep.analysis import compare_scores
from stagesweep.data import InputError
from stagesweep.data.collection import load_datasets
from stagesweep.sweeps import Spec, load_spec, plan
from stagesweep.sweeps.execution.resources import NodeResources, allocate_trial_resources
from stagesweep.sweeps.scheduling.sweep_controller import SweepController
from stagesweep.sweeps.subgroups import build_subgroup_record
from stagesweep.trainables.jobs import EpochResult
from stagesweep.trainables.store import open_store

TABLE_DATASET = {
    "path": "main",
    "table": "labels.csv",
    "columns": {"image": "image", "label": "label", "mask": "mask", "group": "patient"},
    "positive": ["a"],
}
BUILD_CACHES_SCRIPT = (
    "import json, sys; from stagesweep.sweeps import plan;"
    "plan(*json.loads(sys.argv[1])).sweep.collection.build_caches()"
)
TEMPLATE_DATASET = {
    "path": "tree",
    "images": "*/{label}/{id}.png",
    "masks": "masks/{id}_*.png",
    "group": "image",
    "positive": ["a"],
}
SPEC = {
    "data": TABLE_DATASET | {"image_size": 32},
    "model": {"backbone": "test_resnet", "pretrained": False},
    "train": {"epochs": 1, "batch_size": 16},
    "arms": {"a": ["joint"], "b": ["multiclass"], "c": ["binary", "multiclass"]},
    "seeds": 1,
}


def list_run_records(changes):
    sweep = plan(SPEC, changes=changes).sweep
    return [sweep.build_run_record(arm, seed) for arm in sweep.arms for seed in sweep.seeds]


def list_findings(changes):
    """Return every sample's findings. The spec's stages cannot train on them, so none is built."""
    spec = load_spec(SPEC, changes)
    stage_data = spec.resolve_arm(spec.arms["a"])[0].data
    collection = load_datasets(spec.data, {"stage": stage_data} if stage_data else {})
    datasets = {**collection.datasets, **collection.external}
    samples = (sample for dataset in datasets.values() for sample in dataset.samples)
    return [(sample.findings, sample.has_unknown_findings) for sample in samples]


def list_metric_names(changes):
    source = plan(SPEC, changes=changes).sweep.metric_sources["multiclass"]
    return source.task.list_metrics(source.schema)


def create_store_directory():
    path = Path(f"store-{len(list(Path().glob('store-*')))}")
    path.mkdir()
    return path


def get_plan_error(changes):
    try:
        plan(SPEC, changes=changes)
    except InputError as error:
        return str(error)
    return None


def list_verdicts(changes):
    """Return the verdicts on seven seeds at which each arm scores slightly above the next."""
    result = plan(SPEC, changes=changes)
    differences = np.linspace(0.01, 0.02, 7)
    by_arm = {arm: dict(enumerate(0.9 - index * differences)) for index, arm in enumerate("abc")}
    scores = {hypothesis.metric: by_arm for hypothesis in result.hypotheses}
    family = compare_scores(scores, result.sweep.compare, result.hypotheses)
    return [(comparison.hypothesis, comparison.verdict) for comparison in family.comparisons]


def get_score_id(changes):
    sweep = plan(SPEC, changes=changes).sweep
    return sweep.build_run_record("a", 0).find_score("multiclass.accuracy", sweep.compare.split)


def build_subgroups(changes):
    return build_subgroup_record(plan(SPEC, changes=changes).sweep)


def list_first_jobs(changes):
    result = plan(SPEC, create_store_directory(), changes)
    controller = SweepController(result.sweep, result.searches, result.sweep.store)
    return [job.id for job, _ in controller.coordinator.scheduler.list_remaining_epochs()]


def simulate_search(changes):
    """Return the jobs of a search in which a stage scores higher for a lower learning rate."""
    store = open_store(create_store_directory())
    result = plan(SPEC, store.root, changes)
    controller = SweepController(result.sweep, result.searches, store)
    controller.set_worker_count(1)
    coordinator = controller.coordinator
    trace = []
    while (job := coordinator.pop_job(1)) and job.stage.seed < 0:
        score = 1 / (1 + job.stage.train.lr)
        validation = {"multiclass.accuracy": score, "binary.accuracy": score}
        epoch = EpochResult(
            epoch=1, seconds=1, validation=validation, selection=score, is_last=False
        )
        coordinator.report_epoch(job, epoch)
        controller.advance_sweep()
        is_required = bool(coordinator.scheduler.list_groups(job))
        trace.append((job.id, is_required))
        if is_required:
            write_fake_stage(job.stage, store, validation)
            coordinator.finish_job(job)
        else:
            coordinator.requeue_job(job)
        controller.advance_sweep()
    return trace, controller.build_manifest().arms


def count_workers_and_threads(changes):
    resources = plan(SPEC, changes=changes).sweep.spec.resources
    nodes = [NodeResources(cpu_count=8, gpu_count=2)]
    trial_resources = allocate_trial_resources(resources, 8, nodes)
    return trial_resources.count_workers(nodes), trial_resources.thread_count


def list_cache_entries(changes):
    """Return the file sizes in the directory `cache`, after filling it at two image sizes."""
    shutil.rmtree("cache", ignore_errors=True)
    for size in (32, 40):
        arguments = json.dumps([SPEC, None, {**changes, "data.image_size": size}])
        # In a subprocess, as a cache that is still memory-mapped is never evicted.
        subprocess.run([sys.executable, "-c", BUILD_CACHES_SCRIPT, arguments], check=True)
    return sorted(path.stat().st_size for path in Path("cache").rglob("*.pixels"))


def observe_training(changes):
    """Return whether the stage was compiled, its snapshot count, and whether it logged masks."""
    out = create_store_directory()
    changes = {**changes, "arms.b": ["joint"], "arms.c": ["joint"]}
    with (
        mock.patch("torch.compile", side_effect=lambda module, **_: module) as compile_mock,
        mock.patch("stagesweep.analysis.report.write_report"),
    ):
        finish_sweep(SPEC, out, changes)
    events = b"".join(path.read_bytes() for path in out.glob("tensorboard/a/*/*/events*"))
    return compile_mock.called, len(list(out.glob("stages/*/epoch-*"))), b"masks/image" in events


class Case(NamedTuple):
    value: object
    context: dict = {}  # noqa: RUF012
    """Changes in both observations. Within a section, the key "" replaces the section."""
    observe: object = list_run_records


TRAIN_CASES = {
    "epochs": Case(7),
    "batch_size": Case(8),
    "micro_batch": Case(4),
    "optimizer": Case("adamw"),
    "momentum": Case(0.5, {"optimizer": "sgd"}),
    "lr": Case(0.5),
    "weight_decay": Case(0.1),
    "schedule": Case("constant"),
    "lr_decay": Case(0.5),
    "lr_floor": Case(0.5, {"schedule": "cosine"}),
    "warmup_epochs": Case(0.5),
    "gradient_clip": Case(1),
    "layer_decay": Case(0.8),
    "freeze": Case("backbone"),
    "freeze.levels": Case(1),
    "freeze.epochs": Case(1, {"epochs": 2}),
    "ema_decay": Case(0.9),
    "label_smoothing": Case(0.1),
    "focal_gamma": Case(1, {"loss": {"segmentation": "focal"}}),
    "tversky_beta": Case(0.5, {"loss": {"segmentation": "tversky"}}),
    "sampler": Case("balanced"),
    "loss": Case({"segmentation": "dice"}),
    **{
        f"loss_weights.{name}": Case(2)
        for name in ("multiclass", "binary", "segmentation", "bce", "dice")
    },
    "class_weights": Case("inverse"),
    "augment": Case("none"),
    "select": Case("loss"),
    "patience": Case(2),
    "validation_crop": Case(True),
    "precision": Case("fp32"),
    "compile": Case(True, observe=observe_training),
    "snapshots": Case(1, observe=observe_training),
    "log_images": Case(True, observe=observe_training),
}
MODEL_CASES = {
    "backbone": Case("resnet10t"),
    "pretrained": Case(True),
    "dropout": Case(0.5),
    "options": Case({"stem_width": 8}),
    "module": Case("nets.py"),
    "weights": Case("weights.pt"),
    "decoder": Case("unet"),
}
FINDINGS_CONTEXT = {"table": "findings.csv", "columns.label": ["a", "b"], "positive": None}
DATASET_CASES = {
    "path": Case("other"),
    "images": Case("*/{label}/{id}.png", {"": TEMPLATE_DATASET | {"images": "{label}/*/{id}.png"}}),
    "masks": Case("masks/*_{id}.png", {"": TEMPLATE_DATASET}),
    "table": Case("fewer.csv"),
    "ignore": Case("*/1*.png", {"": TEMPLATE_DATASET}),
    "columns.image": Case("deep"),
    "columns.label": Case("grade"),
    "columns.mask": Case("outline"),
    "columns.group": Case("site"),
    "columns.split": Case("part"),
    "columns.fold": Case("third"),
    "rename": Case({"c": "b"}),
    "positive": Case(["b"]),
    "mask_classes": Case({"background": [0]}),
    "finding_cells.uncertain": Case("positive", FINDINGS_CONTEXT, list_findings),
    "finding_cells.empty": Case("negative", FINDINGS_CONTEXT, list_findings),
    "rle_order": Case("row", {"table": "runs.csv", "columns.mask": "rle", "rle_order": "column"}),
    "window": Case([0, 9000], {"columns.image": "deep"}),
    "group": Case("image"),
    "group_pattern": Case(r"(\d)\.png"),
    "limit": Case(12),
}
STAGE_DATASET = TABLE_DATASET | {"path": "stage"}
EXTERNAL = {"data.external.x": TABLE_DATASET | {"path": "external"}}
GRID_SEARCH = {"search": {"sampler": "grid", "space": {"multiclass.lr": [1, 2, 3, 4, 5, 6]}}}
RANGE_SEARCH = {"search": {"trials": 4, "space": {"multiclass.lr": {"low": 1, "high": 100}}}}
CASES = {
    "data.image_size": Case(48),
    "data.split.seed": Case(1),
    "data.split.folds": Case(3),
    "data.split.tuned": Case(True, {"data.split.folds": 3, "seeds": 3}),
    "data.train_fraction": Case(0.5),
    "data.cache": Case("cache", observe=list_cache_entries),
    "data.cache_limit_gb": Case(1e-9, {"data.cache": "cache"}, list_cache_entries),
    "data.external.x.shared_ids": Case(
        False,
        EXTERNAL
        | {
            "data.external.x.columns.group": "site",
            "data.columns.group": "site",
            "data.external.x.shared_ids": True,
        },
    ),
    "stages.joint.task": Case("binary", observe=get_plan_error),
    "metrics": Case({"multiclass": "scores.py:compute_score"}, observe=list_metric_names),
    "arms.a.data.image_size": Case(48),
    "arms.a.data.train_fraction": Case(0.5),
    "arms.a.order": Case(["multiclass", "joint"]),
    "arms.a.stages.joint.task": Case("binary", observe=get_plan_error),
    "seeds": Case(2),
    "seeds.min": Case(3, {"seeds": {"min": 2, "max": 4}}, list_first_jobs),
    "seeds.max": Case(5, {"seeds": {"min": 2, "max": 4}}),
    "search.trials": Case(2, GRID_SEARCH, simulate_search),
    "search.space.multiclass.lr": Case([7, 8], GRID_SEARCH, simulate_search),
    "search.space.multiclass.lr.low": Case(50, RANGE_SEARCH, simulate_search),
    "search.space.multiclass.lr.high": Case(50, RANGE_SEARCH, simulate_search),
    "search.space.multiclass.lr.log": Case(True, RANGE_SEARCH, simulate_search),
    "search.space.multiclass.lr.step": Case(9, RANGE_SEARCH, simulate_search),
    "search.objective": Case({"multiclass.accuracy": -1}, GRID_SEARCH, simulate_search),
    "search.seeds": Case(2, GRID_SEARCH, simulate_search),
    "search.sampler": Case("random", GRID_SEARCH, simulate_search),
    "search.prune": Case(False, GRID_SEARCH, simulate_search),
    "search.keep_arms": Case(2, GRID_SEARCH, simulate_search),
    "compare.metrics": Case(["multiclass.macro_f1"], observe=list_verdicts),
    "compare.baseline": Case("a", observe=list_verdicts),
    "compare.split": Case("validation", observe=get_score_id),
    "compare.side": Case("less", observe=list_verdicts),
    "compare.alpha": Case(0.001, observe=list_verdicts),
    "compare.margin": Case(0.5, observe=list_verdicts),
    "compare.subgroups": Case(["grade"], observe=build_subgroups),
    "resources.cpus_per_trial": Case(2, observe=count_workers_and_threads),
    "resources.trials_per_gpu": Case(2, observe=count_workers_and_threads),
}
for split in ("train", "validation", "test"):  # the fractions must sum to 1
    CASES[f"data.split.{split}"] = Case(0.5, observe=get_plan_error)


def add_section_cases(section, cases, section_context=None):
    for key, (value, context, observe) in cases.items():
        case_context = {f"{section}.{name}".rstrip("."): item for name, item in context.items()}
        CASES[f"{section}.{key}"] = Case(value, (section_context or {}) | case_context, observe)


for section in ("train", "stages.joint", "arms.a.train", "arms.a.stages.joint"):
    add_section_cases(section, TRAIN_CASES)
    # Only a task on other data is not already in a joint stage's loss.
    CASES[f"{section}.replay"] = Case(
        {"other": 1},
        {
            "stages.other": {"task": "multiclass", "data": STAGE_DATASET},
            "arms.a": ["other", "joint"],
        },
    )
for section in ("model", "arms.a.model"):
    add_section_cases(section, MODEL_CASES)
for section in ("data", "stages.joint.data", "arms.a.stages.joint.data"):
    add_section_cases(section, DATASET_CASES, {} if section == "data" else {section: STAGE_DATASET})
add_section_cases("data.external.x", DATASET_CASES, EXTERNAL)
CASES["data.external.x.positive"] = Case(["b"], EXTERNAL, get_plan_error)
CASES["data.external.x.columns.fold"] = Case("third", EXTERNAL, get_plan_error)
CASES["data.external.x.columns.split"] = Case("part", EXTERNAL, get_plan_error)


def is_model_class(annotation):
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def iter_spec_keys(annotation, path):
    """Yield the dotted path of every setting below a type, with one name for each mapping."""
    names = {"stages": "joint", "arms": "a", "external": "x", "space": "multiclass.lr"}
    if is_model_class(annotation):
        for name, field in annotation.model_fields.items():
            yield from iter_spec_keys(field.annotation, [*path, name])
    elif get_origin(annotation) is dict and path[-1] in names:
        yield from iter_spec_keys(get_args(annotation)[1], [*path, names[path[-1]]])
    elif any(map(is_model_class, get_args(annotation))):
        for member in set(get_args(annotation)) - {type(None)}:
            yield from iter_spec_keys(member, path)
    else:
        yield ".".join(path)


def write_dataset(root, seed):
    builder = DatasetBuilder(root, seed)
    rows = []
    for index in range(60):
        builder.write_pair(f"images/{index}.png", f"masks/{index}.png")
        builder.write_mask(f"outlines/{index}.png")
        builder.write_image(f"deep/{index}.png", builder.make_image().astype(np.uint16) * 50)
        files = [f"{kind}/{index}.png" for kind in ("images", "deep", "masks", "outlines")]
        groups = [f"{root.name}{index // 2}", f"site{seed * 10 + index // 3}"]
        part = ("train", "train", "validation", "test")[index // 2 % 4]
        labels = ["abc"[index // 2 % 3], "abc"[index // 4 % 3]]
        rows.append([*files, *labels, *groups, part, index // 20])
    header = "image,deep,mask,outline,label,grade,patient,site,part,third"
    builder.write_table("labels.csv", header, rows)
    builder.write_table("fewer.csv", header, rows[10:])
    cells = ("0", "1", "0", "1", "-1", "")
    findings = ([row[0], cells[i % 6], cells[i % 4], row[2], row[6]] for i, row in enumerate(rows))
    builder.write_table("findings.csv", "image,a,b,mask,patient", findings)
    runs = ([row[0], f"{100 + index} 40", row[4], row[6]] for index, row in enumerate(rows))
    builder.write_table("runs.csv", "image,rle,label,patient", runs)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("keys")
    for seed, name in enumerate(("main", "external", "other", "stage")):
        write_dataset(root / name, seed)
    tree = DatasetBuilder(root / "tree", seed=9)
    for index in range(60):
        tree.write_pair(
            f"{'ab'[index // 30]}/{'abc'[index % 3]}/{index}.png", f"masks/{index}_{59 - index}.png"
        )
    (root / "nets.py").write_text(
        "import torch\ndef test_resnet(): return torch.nn.Conv2d(3, 8, 8, 8)"
    )
    (root / "scores.py").write_text("def compute_score(labels, probabilities): return 0.5")
    torch.save(timm.create_model("test_resnet").state_dict(), root / "weights.pt")
    return root


def test_spec_has_a_case_for_every_key():
    assert set(iter_spec_keys(Spec, [])) == set(CASES)


@pytest.mark.parametrize("key", CASES)
def test_spec_key_has_an_effect_or_is_rejected(project, monkeypatch, key):
    monkeypatch.chdir(project)
    value, context, observe = CASES[key]
    before = observe(context)
    if observe is get_plan_error:
        assert before is None
    assert observe(context | {key: value}) != before

"""`explain`: compute each arm's worst cases, saliency maps and embeddings, for the report."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from ...analysis.explainability.cases import choose_cases
from ...analysis.explainability.explainer import (
    DISPLAY_SIZE,
    Checkpoint,
    PredictedMasks,
    explain_stage,
)
from ...analysis.explainability.explanation import (
    ExplainedRun,
    format_seed_and_fold,
    list_explained_runs,
)
from ...analysis.explainability.worst_cases import (
    WorstCases,
    WorstCaseSource,
    list_worst_case_sources,
    select_worst_cases,
)
from ...analysis.report import write_report
from ...analysis.results import Results
from ...analysis.terminal import create_console
from ...data.common.atomic_io import translate_write_errors
from ...data.common.errors import InputError
from ...data.common.formatting import format_list
from ...data.dataset_split import DatasetSplit
from ...data.schema import Sample
from ...data.targets import MASK, TargetType
from ...trainables.evaluation.predictor import Predictor
from ...trainables.store import CorruptFileError, StageFiles
from ...trainables.store.manifest import RunRecord
from ...trainables.store.reading import read_tensor_metadata
from ...trainables.training.stage_loss import TOTAL_LOSS
from ..spec.loader import load_trained_spec
from ..spec.schema import Spec
from ..spec.writer import map_paths
from ..sweep_plan import SweepPlan
from ..trust import list_modules, require_trust
from .load_predictor import load_predictor, validate_weights


def explain(
    out: str | Path,
    data: str | Path | None = None,
    *,
    quiet: bool = False,
    trust_code: bool = False,
) -> Path:
    """Add the worst cases, Grad-CAM, t-SNE and centroids to the report in `out`. Returns its path.

    `data` is the new location of data that was moved. Raises `InputError` if the weights or the
    original data are missing, or, without `trust_code`, for a `model.module` or a plug-in that
    this user has not run before.
    """
    results = Results.read(out)
    explained_runs = list_explained_runs(results)
    sources = list_worst_case_sources(results)
    runs = [each.run for each in explained_runs] + [run for each in sources for run in each.runs]
    _validate_runs(runs, results, out)
    spec = _relocate_data(load_trained_spec(results.store), data)
    for module in list_modules(spec):
        require_trust(module, trust_code)
    plan = SweepPlan(spec, results.store)
    # This also adds each run's own splits, which differ by fold, to `plan.splits`.
    if any(plan.build_run_record(run.arm, run.seed) != run for run in runs):
        raise InputError(
            f"The data at {spec.data.path}, or the model's files, differ from those that were "
            "trained on. Give the original data with --data, or run the sweep again."
        )

    def load_run_predictor(run: RunRecord, is_final: bool = False) -> Predictor:
        return load_predictor(out, run.arm, run.seed, final=is_final, trust_code=trust_code)

    console = create_console(stderr=True)
    console.quiet = quiet
    for source in sources:
        console.print(f"Finding the worst {source.prefix} cases of {format_list(source.arms)}")
        _write_worst_cases(source, plan, results, load_run_predictor)
    for explained in explained_runs:
        run = explained.run
        console.print(f"Explaining {run.arm}, {format_seed_and_fold(run)}")
        _write_explanation(explained, plan, results, load_run_predictor(run))
    return write_report(out)


def _validate_runs(runs: Sequence[RunRecord], results: Results, out: str | Path) -> None:
    command = results.store.format_run_command()
    if unfinished_arms := [run.arm for run in runs if run in results.unfinished_runs]:
        raise InputError(
            f"The first seed of {format_list(unfinished_arms)} is not finished. This finishes it:\n"
            f"  {command}"
        )
    if not runs and (results.unfinished_runs or not results.manifest.runs):
        raise InputError(f"{out} has no finished run, which explain needs. Run:\n  {command}")
    if not runs:
        raise InputError(f"{out} has no test split or external set, whose images explain shows.")
    for run in runs:
        validate_weights(run, results.store)


def _relocate_data(spec: Spec, data: str | Path | None) -> Spec:
    """Point `spec` to `data`. Other missing files are assumed to have moved along with it."""
    old_path = spec.data.path
    if data is None and not old_path.exists():
        raise InputError(f"The sweep's data is no longer at {old_path}. Give its path with --data.")
    new_path = Path(data or old_path).expanduser().resolve()
    values = spec.get_explicit_values()
    if spec.data.cache and not spec.data.cache.exists():
        values["data"]["cache"] = None

    def relocate_path(path: Path) -> Path:
        is_moved = path == old_path or not path.exists()
        return new_path / os.path.relpath(path, old_path) if is_moved else path

    return Spec.model_validate(map_paths(values, relocate_path))


def _write_worst_cases(
    source: WorstCaseSource,
    plan: SweepPlan,
    results: Results,
    load_run_predictor: Callable[[RunRecord, bool], Predictor],
) -> None:
    cases = select_worst_cases(source, results)
    has_masks = results.tasks[source.prefix].target_type == TargetType.MASK
    images = {}
    true_masks = {}
    predicted_masks = {}
    mask_classes = ()
    for run in source.runs:
        names = {case.image for case in cases if case.run is run}
        score_id = run.find_score(source.prefix, source.split)
        assert score_id is not None, "a source has only scored runs"
        split = plan.splits[score_id.split_id]
        samples = {sample.image: sample for sample in split.samples if sample.image in names}
        for name, sample in samples.items():
            images[name], _ = split.cache.render_sample(sample, DISPLAY_SIZE)
        if has_masks and samples:
            # At the size at which they were scored, as resizing can erase a small region.
            predictor = load_run_predictor(run, source.is_final)
            size = predictor.image_size
            masks = _predict_masks(predictor, source.prefix, list(samples.values()), size)
            for (name, sample), mask in zip(samples.items(), masks, strict=True):
                _, true_masks[name] = split.cache.render_sample(sample, size)
                predicted_masks[name] = mask.reshape(-1, size, size)
            mask_classes = split.get_classes(MASK)
    mask_names = [case.image for case in cases] if has_masks else []
    is_cross_validated = results.manifest.is_cross_validated(source.split)
    worst_cases = WorstCases(
        images=np.array([images[case.image] for case in cases], np.uint8),
        names=np.array([case.image for case in cases], str),
        folds=np.array([case.run.fold if is_cross_validated else -1 for case in cases], int),
        truths=np.array([case.truth for case in cases], str),
        predictions=np.array([case.prediction for case in cases], str),
        scores=np.array([case.score for case in cases], float),
        true_masks=np.array([true_masks[name] for name in mask_names], bool),
        predicted_masks=np.array([predicted_masks[name] for name in mask_names], bool),
        mask_classes=np.array(mask_classes, str),
    )
    with translate_write_errors(results.store.root):
        worst_cases.write(source.path)


def _write_explanation(
    explained: ExplainedRun, plan: SweepPlan, results: Results, predictor: Predictor
) -> None:
    run, prefix, split_name, path = explained
    record = run.find_metric_stage(prefix)
    assert record is not None, "`list_explained_runs` takes the prefix from the run's stages"
    stage = plan.get_stages(run.arm, run.seed)[run.stages.index(record)]
    split_ids = record.get_metric_splits(prefix)
    task = stage.task_table[record.task_names[prefix]]
    held_out = _select_annotated(plan.splits[split_ids[split_name]], task.target)
    validation = _select_annotated(plan.splits[split_ids["validation"]], task.target)
    cases = choose_cases(held_out, task.target)
    samples = [held_out.samples[index] for index in cases.sample_indices]
    masks = _predict_last_masks(predictor, samples)
    checkpoints = _list_checkpoints(results.store.get_stage_files(record.directory_name))
    explanation = explain_stage(stage, task, checkpoints, held_out, validation, cases, masks)
    with translate_write_errors(results.store.root):
        explanation.write(path)


def _list_checkpoints(files: StageFiles) -> list[Checkpoint]:
    """Return the snapshots, followed by the best weights."""
    result = files.read_result()
    history = files.read_history()
    if not result or not history:
        raise CorruptFileError(files.history_path)
    losses = {row["epoch"]: repr(row["train_loss"][TOTAL_LOSS]) for row in history}
    checkpoints = []
    for epoch, path in files.list_snapshots().items():
        if epoch != result.best_epoch:
            # A snapshot records its epoch's loss, which identifies the training that wrote it.
            loss = read_tensor_metadata(path).get("loss", losses.get(epoch))
            checkpoints.append(Checkpoint(epoch, path, is_other_run=loss != losses.get(epoch)))
    return [*checkpoints, Checkpoint(result.best_epoch, files.weights_path)]


def _select_annotated(split: DatasetSplit, target: str) -> DatasetSplit:
    """Keep the samples that have `target`, with their masks, which the figures outline."""
    return replace(split, samples=tuple(compress(split.samples, split.get_valid(target))))


def _predict_last_masks(predictor: Predictor, samples: Sequence[Sample]) -> PredictedMasks:
    """Return the masks of `samples` from the run's last mask task, which are empty without one."""
    names = [
        name
        for name, checkpoints in predictor.tasks.items()
        if checkpoints.task.target_type == TargetType.MASK
    ]
    if not names:
        return PredictedMasks(np.array([]))
    classes = predictor.tasks[names[-1]].schema.get_classes(MASK)
    return PredictedMasks(
        np.array(_predict_masks(predictor, names[-1], samples, DISPLAY_SIZE)), classes
    )


def _predict_masks(
    predictor: Predictor, prefix: str, samples: Sequence[Sample], side: int
) -> list[np.ndarray]:
    """Return the [side, side] or [classes, side, side] bool masks from the task `prefix`."""
    mask_predictor = replace(predictor, tasks={prefix: predictor.tasks[prefix]})
    paths = list(dict.fromkeys(sample.path for sample in samples))
    size = (side, side)
    masks = {
        (str(prediction.path), prediction.frame): replace(prediction, size=size).mask(prefix)
        for prediction in mask_predictor(paths)
    }
    return [masks[sample.path, sample.frame] for sample in samples]

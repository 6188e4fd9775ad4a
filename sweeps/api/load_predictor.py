"""`load_predictor`: an arm's trained models. It needs the store, and not the data."""

from pathlib import Path

from pydantic import ValidationError

from ...data.common.errors import InputError
from ...data.common.formatting import format_list, suggest_name
from ...data.common.hashing import hash_file
from ...trainables.evaluation.predictor import Predictor, TaskCheckpoints
from ...trainables.plugins.imports import hash_imports
from ...trainables.stage_parts import StageData
from ...trainables.store import CorruptFileError, StageFiles, Store, open_existing_store
from ...trainables.store.manifest import RunRecord, SweepManifest, read_manifest
from ...trainables.store.reading import CHECKSUM_KEY, read_tensor_metadata
from ...trainables.store.records import StageIdentity, StageResult
from ..spec.loader import load_trained_spec
from ..trust import load_trusted_tasks, require_trust


def load_predictor(
    out: str | Path,
    arm: str | None = None,
    seed: int | None = None,
    *,
    final: bool = False,
    trust_code: bool = False,
) -> Predictor:
    """Return the models of `arm` in the store `out`: those of `seed`, or the mean of all seeds.

    `arm` may be omitted if there is only one. Each task uses its own stage's checkpoint, or with
    `final` the arm's last one. Raises `InputError` if a run is unfinished, if its weights are
    missing or corrupt, if the user's code that built them has changed, or, without `trust_code`,
    if this user has not run that code before.
    """
    store = open_existing_store(out)
    manifest = read_manifest(store)
    runs = _select_runs(store, manifest, arm, seed)
    spec = load_trained_spec(store)
    resolved_stages = spec.resolve_arm(spec.arms[runs[0].arm])
    model = resolved_stages[0].model
    for run in runs:
        validate_weights(run, store)
    if model.module:
        _validate_module(model.module, runs[0], store)
        require_trust(model.module, trust_code)
    task_table = load_trusted_tasks(manifest.plugins, model.decoder, trust_code)
    stage_data = [_read_stage_data(store.get_stage_files(name)) for name in runs[0].directory_names]
    checkpoints = {}
    for index, (record, data) in enumerate(zip(runs[0].stages, stage_data, strict=True)):
        weights_index = -1 if final else index
        weights_paths = [
            store.get_stage_files(run.directory_names[weights_index]).weights_path for run in runs
        ]
        for prefix, task_name in record.task_names.items():
            checkpoints[prefix] = TaskCheckpoints(
                task_table[task_name],
                data.target_schema,
                resolved_stages[weights_index].train,
                weights_paths,
                data.intensity_range,
            )
    return Predictor(model, stage_data[0].image_size, checkpoints)


def describe_folds(out: str | Path, arm: str | None, seed: int | None) -> str | None:
    """Return which folds the models of `load_predictor` are from, or `None` without folds."""
    store = open_existing_store(out)
    manifest = read_manifest(store)
    if manifest.fold_count is None:
        return None
    runs = _select_runs(store, manifest, arm, seed)
    if len(runs) == 1:
        [run] = runs
        return (
            f"Using {run.arm}, seed {run.seed}: the model of fold {run.fold} "
            f"(of folds 0 to {manifest.fold_count - 1})."
        )
    return (
        f"Using the mean of {len(runs)} seeds of {runs[0].arm}, from "
        f"{len({run.fold for run in runs})} of {manifest.fold_count} folds. They were trained on "
        "one another's folds, so this mean is fair only on images from outside the folds."
    )


def validate_weights(run: RunRecord, store: Store) -> None:
    """Raise `InputError`, with the command that retrains them, if a done run lacks any weights."""
    for stage, result in zip(run.stages, store.read_lineage(run.directory_names), strict=True):
        path = store.get_stage_files(stage.directory_name).weights_path
        if problem := _describe_invalid_weights(path, result):
            raise InputError(
                f"The weights of {run.arm}, seed {run.seed}, {stage.name} are {problem}: {path}. "
                f"This trains them again:\n  {store.format_run_command()}"
            )


def _describe_invalid_weights(path: Path, result: StageResult) -> str | None:
    try:
        checksum = read_tensor_metadata(path)[CHECKSUM_KEY]
    except FileNotFoundError:
        return "missing"
    except CorruptFileError:
        return "truncated or corrupt"
    if result.matches_checksum(checksum):
        return None
    return f"not the ones that were scored (checksum {checksum})"


def _select_runs(
    store: Store, manifest: SweepManifest, arm: str | None, seed: int | None
) -> list[RunRecord]:
    """Return the requested runs. Raises `InputError` if there are none, or one is unfinished."""
    if not manifest.runs:
        raise InputError("The search is not finished, so there are no models yet.")
    if arm is None and len(manifest.arms) == 1:
        arm = manifest.arms[0]
    if arm not in manifest.arms:
        problem = f"There is no arm '{arm}'" if arm else "Name an arm with --arm"
        raise InputError(f"{problem}. {suggest_name(arm or '', manifest.arms)}")
    arm_runs = [run for run in manifest.runs if run.arm == arm]
    runs = [run for run in arm_runs if seed is None or run.seed == seed]
    if not runs:
        seeds = format_list(run.seed for run in arm_runs)
        raise InputError(f"{arm} has no seed {seed}. Choose from: {seeds}.")
    unfinished_seeds = [
        run.seed for run in runs if len(store.read_lineage(run.directory_names)) < len(run.stages)
    ]
    if unfinished_seeds:
        raise InputError(
            f"{arm} is not finished at seed {format_list(unfinished_seeds)}. "
            f"Choose a --seed that is, or finish it:\n  {store.format_run_command()}"
        )
    return runs


def _read_identity(files: StageFiles) -> StageIdentity:
    identity = files.read_identity()
    if identity is None:
        raise CorruptFileError(files.identity_path)
    return identity


def _read_stage_data(files: StageFiles) -> StageData:
    try:
        return StageData.model_validate(_read_identity(files)["data"])
    except ValidationError as error:
        raise CorruptFileError(files.identity_path) from error


def _validate_module(module: Path, run: RunRecord, store: Store) -> None:
    """Raise `InputError` if `module` or its imports differ from those that `run` trained with."""
    trained = _read_identity(store.get_stage_files(run.directory_names[0]))["model"]
    module_digest = hash_file(module)
    imports_digest = store.get_edited_imports(module_digest, hash_imports(module))
    if module_digest != trained.get("module") or imports_digest != trained.get("imports"):
        raise InputError(
            f"{module}, or a file that it imports, has changed since these models were trained."
        )

"""`init`: a first spec for a user's data."""

import shutil
from pathlib import Path
from typing import Any

from ...data.cache_directory import CacheDirectory
from ...data.common.errors import InputError
from ...data.common.formatting import suggest_name
from ...data.config import DataConfig, DatasetConfig
from ...data.loading import probe_dataset
from ...data.probing import FileProber
from ...data.readers import read_dataset
from ...data.schema import Dataset
from ...trainables.tasks import TASKS
from ..execution.resources import get_local_resources
from ..spec.loader import Changes, load_data_spec
from ..spec.recipes import list_recipes
from ..spec.recipes.rendering import render_recipe
from ..spec.schema import Spec

_SCALAR_OR_LIST_KEYS = ("images", "masks", "table")


def init(data: str | Path, recipe: str | None = None, changes: Changes = ()) -> str:
    """Return a commented spec for `data`. Its paths are absolute, so it can be saved anywhere.

    `recipe` defaults to `finetune` with a GPU, and to `quick` without. `changes` are the `data`
    settings needed to read the data. Raises `InputError` if the layout is ambiguous, or if the
    data has nothing that the recipe can train on.
    """
    recipe = recipe or _select_default_recipe()
    if recipe not in list_recipes():
        raise InputError(f"There is no recipe '{recipe}'. {suggest_name(recipe, list_recipes())}")
    spec = load_data_spec(data, changes)
    dataset = _load_dataset(spec.data)
    _validate_trainable(dataset, data)
    _validate_only_data_settings(spec)
    return render_recipe(recipe, spec.data, dataset, _collect_data_settings(spec, dataset))


def _select_default_recipe() -> str:
    # Counting GPUs imports torch, which is skipped on a machine without NVIDIA's driver.
    has_gpu = shutil.which("nvidia-smi") and get_local_resources().gpu_count
    return "finetune" if has_gpu else "quick"


def _load_dataset(config: DataConfig) -> Dataset:
    prober = FileProber(config.path, CacheDirectory(config.cache))
    dataset = read_dataset(config, prober)
    # A published data set's masks are known to be binary, so its files need not be read.
    return dataset if dataset.is_published else probe_dataset(dataset, config, prober)


def _validate_trainable(dataset: Dataset, data: str | Path) -> None:
    if any(task.supports_dataset(dataset) for task in TASKS.values()):
        return
    causes = dataset.problems or ["It has no masks, no findings, and fewer than two classes."]
    raise InputError("\n  - ".join([f"No stage can be trained on {data}:", *causes]))


def _validate_only_data_settings(spec: Spec) -> None:
    """Refuse a setting that the recipe would overwrite."""
    reader_keys = DatasetConfig.model_fields.keys() - {"limit"}
    other_keys = [f"data.{key}" for key in sorted(spec.data.model_fields_set - reader_keys)]
    other_keys += sorted(spec.model_fields_set - {"data", "arms"})
    if other_keys:
        raise InputError(
            f"init takes only the settings that say how to read the data. Set {other_keys[0]} "
            "in the spec that it prints."
        )


def _collect_data_settings(spec: Spec, dataset: Dataset) -> dict[str, Any]:
    """Return the inferred path templates and the user's settings, to be written under `data`."""
    settings: dict[str, Any] = {}
    # With problems the templates may be wrong, and an explicit template is not verified again.
    if not dataset.problems:
        inferred = {"images": dataset.image_templates, "masks": dataset.mask_templates}
        settings = {key: list(templates) for key, templates in inferred.items() if templates}
    settings |= spec.data.model_dump(mode="json", exclude_unset=True, exclude={"path", "positive"})
    for key in _SCALAR_OR_LIST_KEYS:
        if len(settings.get(key) or ()) == 1:
            settings[key] = settings[key][0]
    return settings

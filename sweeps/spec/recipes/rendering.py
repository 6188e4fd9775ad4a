"""Rendering a recipe's Jinja template for one data set."""

import contextlib
import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from ....data.cache_directory import CacheDirectory
from ....data.common.errors import InputError
from ....data.config import DatasetConfig
from ....data.probing import FileProber
from ....data.readers import read_dataset
from ....data.readers.fold_column import read_fold_column
from ....data.schema import Dataset
from ....trainables.tasks import TASKS
from . import RECIPE_DIRECTORY

_PUBLISHED_DIRECTORY_NAME = re.compile("ham|isic|kvasir", re.IGNORECASE)
_MIN_GROUPS_PER_FOLD = 2


def render_recipe(
    recipe: str, config: DatasetConfig, dataset: Dataset, data_settings: Mapping[str, Any]
) -> str:
    """Return the spec of `recipe` for the `dataset` of `config`, with `data_settings` under `data`.

    Raises `InputError` if the recipe requires a task that `dataset` has no annotations for.
    """
    path = config.path

    def require_tasks(*task_names: str) -> str:
        for task in (TASKS[name] for name in task_names):
            if not task.supports_dataset(dataset):
                raise InputError(
                    f"The recipe {recipe} needs data with {task.annotation_name}, and {path} has "
                    "none."
                )
        return ""  # the template prints the return value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RECIPE_DIRECTORY),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["quote"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {
        "require_tasks": require_tasks,
        "get_primary_metric": lambda name: f"{name}.{TASKS[name].primary_metric}",
        "select_fold_count": partial(_select_fold_count, dataset, config),
        "find_published_dataset": partial(_find_published_dataset, path),
    }
    stages = [name for name, task in TASKS.items() if task.supports_dataset(dataset)]
    template = environment.get_template(f"{recipe}.yaml")
    return template.render(path=str(path), dataset=dataset, stages=stages, settings=data_settings)


def _select_fold_count(dataset: Dataset, config: DatasetConfig, seed_count: int) -> int | None:
    """Return the number of the data's own folds, or `seed_count` if it has no given test split."""
    dataset = read_fold_column(dataset, config)
    if dataset.fold_names:
        return len(dataset.fold_names)
    group_count = len({sample.group or sample.image for sample in dataset.samples})
    if dataset.has_test_split or group_count < _MIN_GROUPS_PER_FOLD * seed_count:
        return None
    return seed_count


def _find_published_dataset(data_path: Path, layout: str) -> str | None:
    """Return `data_path` or the sibling directory that has the published `layout`, if any."""
    siblings = [
        path
        for path in sorted(data_path.parent.iterdir())
        if _PUBLISHED_DIRECTORY_NAME.search(path.name) and path.is_dir()
    ]
    is_external = layout.endswith("test set")
    for path in dict.fromkeys((data_path, *siblings)):
        with contextlib.suppress(InputError):
            prober = FileProber(path, CacheDirectory())
            dataset = read_dataset(DatasetConfig(path=path), prober, is_external)
            if dataset.layout == layout and not dataset.problems:
                return str(path)
    return None

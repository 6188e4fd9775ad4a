"""The parts from the user's own files that a spec names. Nothing here runs those files."""

from typing import Any

from ...data.common.errors import InputError
from ...trainables.plugins.references import (
    Plugins,
    find_references,
    hash_reference,
    split_reference,
)
from .schema import Spec


def list_references(spec: Spec) -> list[str]:
    """Return each distinct `FILE.py:NAME` of a task, loss, metric or decoder, searched ones too."""
    values: list[Any] = [spec.metrics, spec.plugin_tasks]
    for scope in (spec, *spec.arms.values()):
        values += [scope.model.decoder, scope.train.loss]
        values += [stage.loss for stage in scope.stages.values()]
    if spec.search:
        values.append(spec.search.model_dump()["space"])
    return list(dict.fromkeys(find_references(values)))


def collect_plugins(spec: Spec) -> Plugins:
    """Return the spec's plug-ins with their digests. Raises `InputError` for a missing file."""
    references = list_references(spec)
    for path, attribute in map(split_reference, references):
        if not path.is_file():
            raise InputError(f"The spec names {attribute} in {path}, and there is no such file.")
    digests = {reference: hash_reference(reference) for reference in references}
    return Plugins(tasks=spec.plugin_tasks, metrics=spec.metrics or {}, digests=digests)

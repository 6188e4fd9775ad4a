"""The consent that running a store's code needs, as another user's store may name any file."""

from collections.abc import Iterable
from pathlib import Path

from ..data.common.errors import InputError
from ..trainables.plugins.loading import list_changed_references
from ..trainables.plugins.references import Plugins, is_reference, split_reference
from ..trainables.plugins.task_table import load_task_table
from ..trainables.plugins.trust_markers import is_trusted, record_trust
from ..trainables.tasks import Task
from .spec.references import list_references
from .spec.schema import Spec


def list_modules(spec: Spec) -> list[Path]:
    """Return the spec's distinct Python files: each arm's `model.module`, and the plug-ins."""
    modules = (spec.resolve_arm(arm)[0].model.module for arm in spec.arms.values())
    paths = [*(module for module in modules if module), *_list_files(list_references(spec))]
    return list(dict.fromkeys(paths))


def require_trust(module: Path, trust_code: bool) -> None:
    """Raise `InputError` unless this user has run `module` before, or `trust_code` allows it."""
    if trust_code:
        record_trust(module)
    elif not is_trusted(module):
        raise InputError(
            f"The store's spec names the Python file {module}, which you have not run before. "
            "It can do anything that your account can. Read it and the files that it imports, "
            "then add --trust-code."
        )


def load_trusted_tasks(plugins: Plugins, decoder: str | None, trust_code: bool) -> dict[str, Task]:
    """Return the tasks of a store's trained models, without the plug-in metrics.

    Raises `InputError` if the code of a task or of `decoder` has changed, or, without
    `trust_code`, if this user has not run one of the plug-in files before.
    """
    model_references = list(plugins.tasks.values())
    if decoder and is_reference(decoder):
        model_references.append(decoder)
    if changed := list_changed_references(plugins, model_references):
        raise InputError(
            f"{split_reference(changed[0])[0]}, or a file that it imports, is missing or has "
            "changed since these models were trained."
        )
    for path in _list_files(plugins.digests):
        require_trust(path, trust_code)
    return load_task_table(plugins.model_copy(update={"metrics": {}}))


def _list_files(references: Iterable[str]) -> list[Path]:
    """A missing file cannot run, and is reported where it is needed."""
    paths = dict.fromkeys(split_reference(reference)[0] for reference in references)
    return [path for path in paths if path.is_file()]

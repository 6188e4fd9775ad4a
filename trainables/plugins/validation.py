"""Checks a stage's plug-ins before it trains. Without any, torch is not imported."""

from ...data.common.hashing import hash_value
from ..stage import Stage
from .references import is_reference

_valid_digests: set[str] = set()


def validate_plugins(stage: Stage) -> None:
    """Raise `InputError` if the stage's task, loss or metric from a user's file fails.

    `measure_model` checks the decoder, as it does a built-in one.
    """
    references = _list_references(stage)
    if not references:
        return
    # Seeds, and most settings that a search varies, make no difference to the check.
    digests = {reference: stage.plugins.digests[reference] for reference in references}
    terms = [term.name for term in stage.loss_terms]
    digest = hash_value([digests, terms, stage.backbone_digest, stage.data.train])
    if digest not in _valid_digests:
        from .dry_run import run_plugins

        run_plugins(stage)
        _valid_digests.add(digest)


def _list_references(stage: Stage) -> list[str]:
    names = [stage.plugins.tasks.get(stage.task), *(term.loss_name for term in stage.loss_terms)]
    for task in stage.loss_tasks:
        names += stage.plugins.metrics.get(task.name, ())
    return [name for name in names if name and is_reference(name)]

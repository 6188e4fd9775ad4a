"""An estimate of the disk space that a sweep still needs."""

import shutil

from ..data.common.errors import InputError
from ..data.common.formatting import format_bytes
from ..data.targets import TargetType
from ..trainables.stage import Stage
from ..trainables.store import Store
from .preflight import PendingWork
from .sweep_plan import SweepPlan

_ASSUMED_WORKER_COUNT = 8
_RETAINED_TRIAL_COUNT = 8
_RECORD_BYTES_PER_STAGE = 200_000


def estimate_required_bytes(work: PendingWork) -> int:
    """Return an estimate of the store's peak growth while `work` trains."""
    plan = work.plan
    sizes = [_get_weight_bytes(job.stage, plan) for job in work.jobs]
    weight_bytes = sum(
        size * (1 + len(job.snapshots)) for size, job in zip(sizes, work.jobs, strict=True)
    )
    running_count = min(plan.max_parallel_stages, _ASSUMED_WORKER_COUNT)
    resume_sizes = [
        size * _count_resume_copies(job.stage) for size, job in zip(sizes, work.jobs, strict=True)
    ]
    resume_bytes = sum(sorted(resume_sizes, reverse=True)[:running_count])
    trial_bytes = sum(
        min(space.trial_count, _RETAINED_TRIAL_COUNT)
        * max(_get_weight_bytes(stage, plan) for stage in space.list_extreme_stages())
        for space in work.searches
    )
    return weight_bytes + resume_bytes + trial_bytes + _RECORD_BYTES_PER_STAGE * len(sizes)


def validate_free_space(work: PendingWork, store: Store) -> None:
    """Raise `InputError` if the store's file system has too little free space for `work`."""
    directory = next(path for path in (store.root, *store.root.parents) if path.exists())
    usage = shutil.disk_usage(directory)
    required_bytes = estimate_required_bytes(work)
    # The estimate includes resume states, and existing ones are overwritten or deleted.
    available_bytes = usage.free + sum(path.stat().st_size for path in store.list_resume_files())
    if usage.total and required_bytes > available_bytes:  # some network mounts report no size
        raise InputError(
            f"The sweep needs about {format_bytes(required_bytes)} more, and {store.root} has "
            f"{format_bytes(usage.free)} free. Free some space, see `stagesweep clean`, or start "
            "with fewer seeds."
        )


def _count_resume_copies(stage: Stage) -> int:
    """The current weights, the best weights, the optimiser's moments, and the moving average."""
    moment_count = 1 if stage.train.optimizer == "sgd" else 2
    average_count = 1 if stage.train.ema_decay else 0
    return 2 + moment_count + average_count


def _get_weight_bytes(stage: Stage, plan: SweepPlan) -> int:
    # The checkpoint has one decoder for each set of mask classes that its lineage trained on.
    decoder_sizes = {
        ancestor.data.mask_coding: plan.get_profile(ancestor).decoder_bytes
        for ancestor in stage.lineage
        if ancestor.has_target_type(TargetType.MASK)
    }
    return plan.get_profile(stage).backbone_bytes + sum(decoder_sizes.values())

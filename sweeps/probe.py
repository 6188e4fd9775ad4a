"""`plan --probe`: time a few steps of each workload on this machine, and extrapolate."""

import resource
import sys
import time
import timeit
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.common.errors import InputError
from ..data.common.formatting import pluralize
from ..data.common.hashing import hash_value
from ..data.dataset_split import DatasetSplit
from ..trainables.evaluation.evaluator import evaluate_split, iterate_split_batches
from ..trainables.fast_path.engine_cache import release_device_memory
from ..trainables.model_builder import build_random_model
from ..trainables.stage import Stage
from ..trainables.stage_parts import DataSource
from ..trainables.training.freezing import count_frozen_epochs
from ..trainables.training.stage_loss import TOTAL_LOSS, create_source_loss
from ..trainables.training.step import TrainingStep
from ..trainables.training.step_path import StepPath, select_step_path
from .execution.resources import allocate_trial_resources, get_local_resources
from .preflight import PendingWork
from .probe_result import ProbeResult, StageTiming
from .sweep_plan import SweepPlan
from .workload import select_trials_per_gpu

_WARMUP_STEP_COUNT = 3
_TIMED_STEP_COUNT = 5
_VALIDATION_BATCH_COUNT = 2
_GPU_SAMPLE_FACTOR = 8


def probe_sweep(work: PendingWork) -> ProbeResult:
    """Estimate the training time of `work`. Raises `InputError` if a stage runs out of memory."""
    plan = work.plan
    thread_count = allocate_trial_resources(
        plan.spec.resources,
        plan.max_parallel_stages,
        [get_local_resources()],
        partial(select_trials_per_gpu, work),
    ).thread_count
    plan.build_caches()
    timings: dict[str, StageTiming] = {}

    def estimate_seconds(stage: Stage) -> float:
        workload = _hash_workload(stage, plan.splits)
        if workload not in timings:
            timings[workload] = _time_stage(stage, plan, thread_count)
        return timings[workload].epoch_seconds * stage.train.epochs

    pending_names = work.directory_names
    pending_seconds: dict[str, float] = {}
    critical_path_seconds = 0.0
    for arm in plan.arms:
        durations = [estimate_seconds(stage) for stage in plan.get_stages(arm, 0)]
        for seed in plan.seeds:
            run_seconds = {
                stage.directory_name: seconds
                for stage, seconds in zip(plan.get_stages(arm, seed), durations, strict=True)
                if stage.directory_name in pending_names
            }
            pending_seconds |= run_seconds
            critical_path_seconds = max(critical_path_seconds, sum(run_seconds.values()))
    total_seconds = sum(pending_seconds.values())
    for stage, repeat_count in _iter_search_stages(work):
        total_seconds += estimate_seconds(stage) * repeat_count
    release_device_memory()  # the caller may go on to run the sweep
    has_gpu = torch.cuda.is_available()
    device = torch.cuda.get_device_name() if has_gpu else pluralize(thread_count, "core")
    return ProbeResult(device, list(timings.values()), total_seconds, critical_path_seconds)


def _iter_search_stages(work: PendingWork) -> Iterator[tuple[Stage, int]]:
    """Yield each stage of the searches, with the maximum number of times that it trains."""
    for space in work.searches:
        for index, stage in enumerate(space.build_stages({})):
            trial_count = 1 if index < space.shared_stage_count else space.trial_count
            yield stage, trial_count * space.config.seeds


def _hash_workload(stage: Stage, splits: Mapping[str, DatasetSplit]) -> str:
    """Return a digest of the settings that determine an epoch's duration."""
    train = stage.train
    model = [stage.backbone_digest, stage.model.decoder, stage.head_names]
    sources = [
        [
            source.data.train,
            sorted({term.loss_name for term in source.loss_terms}),
            sorted({task.target_type for task in source.tasks.values()}),
        ]
        for source in stage.sources
    ]
    settings = [train.batch_size, train.micro_batch_size, train.precision, str(train.augment)]
    extra_work = [train.optimizer, bool(train.gradient_clip), bool(train.ema_decay)]
    freeze = train.freeze_config and [train.freeze_config.levels, _get_frozen_share(stage)]
    path = select_step_path(stage, splits).name
    return hash_value([model, sources, settings, extra_work, freeze, path])


def _get_frozen_share(stage: Stage) -> float:
    return count_frozen_epochs(stage.train) / stage.train.epochs


class _Duration(NamedTuple):
    """Seconds for each epoch, and the further seconds of the first use."""

    epoch_seconds: float
    setup_seconds: float


def _time_stage(stage: Stage, plan: SweepPlan, thread_count: int) -> StageTiming:
    path = select_step_path(stage, plan.splits)
    release_device_memory()  # or the previous stage's would count
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    try:
        with closing(
            TrainingStep(stage, build_random_model(stage), plan.splits, thread_count)
        ) as step:
            durations = _time_epoch(step, stage, plan.splits)
    except torch.OutOfMemoryError as error:
        if not path.is_graph:
            raise InputError(
                f"The {stage.name} stage does not fit this device with "
                f"{stage.train.micro_batch_size} images at once. Set train.micro_batch lower."
            ) from error
    else:
        epoch_seconds, setup_seconds = map(sum, zip(*durations, strict=True))
        if path is StepPath.EAGER:  # it has nothing to set up, so the difference is noise
            setup_seconds = 0.0
        return StageTiming(stage, epoch_seconds, _get_peak_bytes(), step.description, setup_seconds)
    step = None  # it holds the memory
    return _time_stage(stage.disable_fast_path(), plan, thread_count)  # as a worker would


def _time_epoch(
    step: TrainingStep, stage: Stage, splits: Mapping[str, DatasetSplit]
) -> list[_Duration]:
    """Return the durations of the parts of an average epoch."""
    frozen_share = _get_frozen_share(stage)
    # The first epoch stands for the frozen ones, and the last for the others.
    shares = ((0, frozen_share), (stage.train.epochs - 1, 1 - frozen_share))
    with step.context.apply_settings():
        durations = [_time_training(step, epoch, share) for epoch, share in shares if share]
        return durations + [_time_validation(step, stage, each, splits) for each in stage.sources]


def _time_training(step: TrainingStep, epoch: int, share: float) -> _Duration:
    """Return the extrapolated duration of the training steps of `epoch`, times `share`."""
    losses = chain.from_iterable(map(step.iterate_epoch, repeat(epoch)))
    warmup_seconds = _time_steps(losses, _WARMUP_STEP_COUNT)
    step_count = _TIMED_STEP_COUNT * _get_sample_factor(step)
    step_seconds = _time_steps(losses, step_count) / step_count
    setup_seconds = max(warmup_seconds - _WARMUP_STEP_COUNT * step_seconds, 0)
    return _Duration(share * step_seconds * step.steps_per_epoch, setup_seconds)


def _time_steps(losses: Iterator[dict[str, Tensor]], step_count: int) -> float:
    start_time = time.perf_counter()
    *_, last_terms = islice(losses, step_count)
    last_terms[TOTAL_LOSS].item()  # synchronises with the device
    return time.perf_counter() - start_time


def _time_validation(
    step: TrainingStep, stage: Stage, source: DataSource, splits: Mapping[str, DatasetSplit]
) -> _Duration:
    """Return the extrapolated duration of one pass over the source's validation split."""
    split = splits[source.data.validation]
    batch_count = _VALIDATION_BATCH_COUNT * _get_sample_factor(step)
    subset = replace(split, samples=split.samples[: batch_count * stage.train.micro_batch_size])
    batches = list(iterate_split_batches(subset, stage.train, step.context))
    tasks = source.tasks.values()
    loss = create_source_loss(source, splits, step.context.device)
    first_seconds, second_seconds = timeit.repeat(
        lambda: evaluate_split(
            step.model,
            subset,
            batches,
            step.context,
            tasks,
            loss,
            is_validation=True,
            replay_forward=step.replay_validation,
        ),
        number=1,
        repeat=2,
    )
    seconds = min(first_seconds, second_seconds)
    return _Duration(seconds / len(subset) * len(split), first_seconds - seconds)


def _get_sample_factor(step: TrainingStep) -> int:
    """A GPU runs behind the host, so only a longer sequence shows its rate."""
    return _GPU_SAMPLE_FACTOR if step.context.is_cuda else 1


def _get_peak_bytes() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved()
    max_resident_size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_resident_size if sys.platform == "darwin" else max_resident_size * 1024

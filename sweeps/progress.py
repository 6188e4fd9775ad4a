"""What is running and how long the rest will take: live on a terminal, plain lines elsewhere."""

import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Self

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from ..analysis.terminal import create_console, print_notes
from ..data.common.formatting import format_duration, pluralize
from ..trainables.jobs import EpochResult, Job, JobId, TrainJob
from .scheduling.sweep_controller import SweepController

_LOG_INTERVAL_SECONDS = 30
# The first epochs include warm-up, so only the latest ones predict the rest.
_RATE_WINDOW_EPOCHS = 10


class ProgressDisplay:
    def __init__(self, sweep: SweepController, quiet: bool = False) -> None:
        self._sweep = sweep
        self._scheduler = sweep.coordinator.scheduler
        self._console = create_console(stderr=True)
        self._console.quiet = quiet
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=quiet or not self._console.is_terminal,
        )
        self._sweep_bar = self._bars.add_task("Sweep", total=None, detail="starting workers")
        self._job_bars: dict[JobId, TaskID] = {}
        self._job_details: dict[JobId, str] = {}
        self._epoch_seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._worker_count = 0
        self._done_stage_count = 0
        self._done_epoch_count = 0
        self._log_time = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def set_worker_count(self, count: int, description: str) -> None:
        upcoming_count, _ = self._sweep.estimate_upcoming_work()
        stage_count = len(self._scheduler.list_remaining_epochs()) + upcoming_count
        stages = pluralize(stage_count, "more stage" if self._worker_count else "stage")
        work = f"Training {'about ' if upcoming_count else ''}{stages}"
        self._print_line(f"{work if stage_count else 'Scoring trained stages'}, {description}.")
        self._worker_count = count

    def start_job(self, job: Job) -> None:
        total = job.stage.train.epochs if isinstance(job, TrainJob) else None
        self._job_bars[job.id] = self._bars.add_task(f"  {job.title}", total=total, detail="")

    def report_epoch(self, job: Job, result: EpochResult) -> None:
        self._done_epoch_count += 1
        self._epoch_seconds[_get_cost_key(job)].append(result.seconds)
        metrics = job.stage.selection_metrics
        metric_name = "mean of its tasks" if len(metrics) > 1 else metrics[0].rpartition(".")[2]
        detail = (
            f"epoch {result.epoch}/{job.stage.train.epochs}, "
            f"best validation {metric_name} {abs(result.selection):.4f}"
        )
        self._job_details[job.id] = detail
        self._bars.update(self._job_bars[job.id], completed=result.epoch, detail=detail)
        summary = self._update_summary()
        is_log_due = time.monotonic() - self._log_time > _LOG_INTERVAL_SECONDS
        if self._bars.disable and is_log_due and not result.is_last:
            self._print_line(f"{job.title}: {detail} [{summary}]")

    def end_job(self, job: Job, stop_reason: str | None, note: str | None = None) -> None:
        """Print the job's last line. `stop_reason` is `None` if it finished."""
        self._bars.remove_task(self._job_bars.pop(job.id))
        if stop_reason is None:
            if not isinstance(job, TrainJob):
                return
            self._done_stage_count += 1
        line = f"{job.title}: {stop_reason or 'done'}"
        if detail := self._job_details.pop(job.id, None):
            line += f" ({detail})"
        summary = self._update_summary()
        self._print_line(f"{line} [{summary}]" if self._bars.disable else line)
        if note:
            print_notes([note], self._console)

    def _print_line(self, line: str) -> None:
        self._log_time = time.monotonic()
        self._console.print(line)

    def _update_summary(self) -> str:
        """Update the sweep's bar, and return its text."""
        remaining = self._scheduler.list_remaining_epochs()
        upcoming_stages, upcoming_epochs = self._sweep.estimate_upcoming_work()
        stage_count = self._done_stage_count + len(remaining) + upcoming_stages
        summary = f"{self._done_stage_count}/{stage_count} stages"
        if self._epoch_seconds and remaining:
            seconds = self._estimate_seconds(remaining, upcoming_stages, upcoming_epochs)
            summary += f", about {format_duration(seconds)} left"
        done_epochs = self._done_epoch_count
        total = done_epochs + upcoming_epochs + sum(epochs for _, epochs in remaining)
        self._bars.update(self._sweep_bar, completed=done_epochs, total=total, detail=summary)
        return summary

    def _estimate_seconds(
        self, remaining: Sequence[tuple[TrainJob, int]], upcoming_stages: int, upcoming_epochs: int
    ) -> float:
        rates = {
            key: fmean(seconds[-_RATE_WINDOW_EPOCHS:])
            for key, seconds in self._epoch_seconds.items()
        }
        mean_rate = fmean(rates.values())
        work_seconds = upcoming_epochs * mean_rate + sum(
            epochs * rates.get(_get_cost_key(job), mean_rate) for job, epochs in remaining
        )
        run_count = len({(job.arm, job.stage.seed) for job, _ in remaining}) + upcoming_stages
        return work_seconds / min(self._worker_count, run_count)


def _get_cost_key(job: Job) -> tuple[str, str]:
    """Stages with the same key take about as long for an epoch."""
    return job.stage.model.backbone, job.stage.data.train

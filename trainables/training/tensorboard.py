"""Runs in TensorBoard: one for each stage, and one for each finished search trial."""

import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from ...data.common.formatting import slugify
from ...data.targets import TargetType
from ..evaluation.predictions import MaskPreview
from ..jobs import TrainJob
from ..model_config import DEFAULT_DECODER
from ..plugins.references import get_part_name
from ..stage import Stage
from ..store import Store
from ..store.manifest import format_seed
from ..store.records import EpochRecord, TrialRecord
from ..tasks import Task
from ..train_config import DEFAULT_LOSS_TERMS
from .mask_sheet import render_mask_sheet

# Protobuf makes these classes at run time, unseen by a type checker.
Event = vars(event_pb2)["Event"]
Summary = vars(summary_pb2)["Summary"]

_BEST_EPOCH_TAG = "best/epoch"
_OBJECTIVE_TAG = "search/objective"
_TRAIN_SETTINGS = ("epochs", "batch_size", "optimizer", "lr", "weight_decay")
_OPTIONAL_SETTINGS = ("warmup_epochs", "gradient_clip", "layer_decay", "ema_decay", "sampler")
# The tab first shows the five columns that sort first, so the prefixes sort late.
_SETTING_COLUMNS = (
    *(f"train.{name}" for name in (*_TRAIN_SETTINGS, *_OPTIONAL_SETTINGS, "freeze", "replay")),
    *(f"variant.{name}" for name in ("decoder", "image_size", "train_fraction")),
    *(f"weight.{term}" for term in DEFAULT_LOSS_TERMS),
)


class _EventWriter:
    """Replaces the directory's events, so that no abandoned epoch stays in the curves."""

    def __init__(self, directory: Path) -> None:
        for path in directory.glob("events.out.tfevents.*"):
            path.unlink(missing_ok=True)
        directory.mkdir(parents=True, exist_ok=True)
        # TensorBoard's own writer has a thread, which hides a full disk. Later names sort later.
        path = directory / f"events.out.tfevents.{time.time():.6f}"
        self._writer = RecordWriter(path.open("wb", buffering=0))
        self._write_event(file_version="brain.Event:2")

    def write_summary(self, summary: Any, step: int = 0) -> None:
        self._write_event(step=step, summary=summary)

    def write_scalars(self, scalars: Mapping[str, float], step: int = 0) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self.write_summary(Summary(value=values), step)

    def close(self) -> None:
        self._writer.close()

    def _write_event(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


def write_hparams_config(
    store: Store, searched_settings: Iterable[str], task_table: Mapping[str, Task]
) -> None:
    """Declare the HParams tab's columns, in one run, as the tab reads them from any one."""
    searched_settings = list(searched_settings)
    columns = ["arm", "stage", "seed"]
    tags = [*(f"best/{name}" for name in _list_best_metrics(task_table)), _BEST_EPOCH_TAG]
    if searched_settings:
        columns += ["trial", "state", *searched_settings]
        tags.insert(0, _OBJECTIVE_TAG)
    columns += ["order", "backbone", *_SETTING_COLUMNS]
    writer = _EventWriter(store.tensorboard_directory)
    writer.write_summary(
        hparams.hparams_config_pb(
            [hparams.HParam(name) for name in dict.fromkeys(columns)],
            [hparams.Metric(tag) for tag in tags],
        )
    )
    writer.close()


def write_search_trial(store: Store, arm: str, study: str, trial: TrialRecord) -> None:
    """Write a finished trial's settings and objective. `study` is the study's digest."""
    run_name = f"trial-{trial['trial']}-{study}"
    values = {"arm": arm, "stage": "search trial", "trial": trial["trial"], "state": trial["state"]}
    for name, value in trial["settings"].items():
        values[name] = value if isinstance(value, int | float) else str(value)
    writer = _EventWriter(store.get_tensorboard_run_directory(arm, "search", run_name))
    writer.write_summary(hparams.hparams_pb(values, trial_id=f"{arm}, {run_name}"))
    scalars = {} if trial["value"] is None else {_OBJECTIVE_TAG: trial["value"]}
    writer.write_scalars(scalars, trial["trial"])
    writer.close()


class TensorBoardLogger(_EventWriter):
    """A stage's run. Scalars count epochs from 1; those under `live/` count steps."""

    def __init__(self, job: TrainJob, store: Store) -> None:
        stage = job.stage
        seed_name = format_seed(stage.seed).replace(" ", "-")
        run_name = f"{job.position}-{slugify(stage.name)}-{stage.key[:6]}"
        super().__init__(store.get_tensorboard_run_directory(job.arm, seed_name, run_name))
        self._includes_images = bool(stage.train.log_images)
        self._best_metrics = [
            name for source in stage.sources for name in _list_best_metrics(source.tasks)
        ]
        values = {
            "arm": job.arm,
            "stage": stage.name,
            "seed": stage.seed,
            "order": " > ".join(ancestor.name for ancestor in stage.lineage),
            "backbone": stage.model.backbone,
            **_describe_settings(stage),
        }
        self.write_summary(hparams.hparams_pb(values, trial_id=f"{job.title} {stage.key[:6]}"))

    def log_step(self, step: int, scalars: Mapping[str, float]) -> None:
        self.write_scalars({f"live/{name}": value for name, value in scalars.items()}, step)

    def log_epoch(self, record: EpochRecord, best_record: EpochRecord) -> None:
        scalars = {f"loss/train.{name}": value for name, value in record["train_loss"].items()}
        scalars |= {f"validation/{name}": value for name, value in record["validation"].items()}
        scalars["training/lr"] = record["lr"]
        scalars["training/images_per_second"] = record["images_per_second"]
        for name in self._best_metrics:
            if name in best_record["validation"]:
                scalars[f"best/{name}"] = best_record["validation"][name]
        scalars[_BEST_EPOCH_TAG] = best_record["epoch"]
        self.write_scalars(scalars, record["epoch"])

    def log_masks(self, epoch: int, previews: Mapping[str, MaskPreview]) -> None:
        """Log each preview. If there are several, their tags end in their keys."""
        title = "image, truth, prediction" if self._includes_images else "truth, prediction"
        for name, preview in previews.items():
            sheet = render_mask_sheet(preview, self._includes_images)
            encoded = io.BytesIO()
            Image.fromarray(sheet).save(encoded, "JPEG", quality=90)
            image = {
                "height": len(sheet),
                "width": sheet.shape[1],
                "encoded_image_string": encoded.getvalue(),
            }
            tag = f"masks/{title} ({name})" if len(previews) > 1 else f"masks/{title}"
            self.write_summary(Summary(value=[{"tag": tag, "image": image}]), epoch)


def _list_best_metrics(tasks: Mapping[str, Task]) -> list[str]:
    """Return the headline metrics of `tasks`, which are given by the prefix of their metrics."""
    return [
        f"{prefix}.{name}"
        for prefix, task in tasks.items()
        for name in (task.primary_metric, *task.extra_hparams_metrics)
    ]


def _describe_settings(stage: Stage) -> dict[str, Any]:
    """Return the value of each of `_SETTING_COLUMNS`, in one type for every stage."""
    config = stage.train
    freeze = "none"
    if config.freeze_config:
        limits = config.freeze_config.model_dump(exclude_none=True)
        freeze = ", ".join(f"{name} {count}" for name, count in limits.items()) or "backbone"
    replayed = [each for each in stage.earlier_tasks if each.replay_weight]
    replay = ", ".join(f"{each.prefix} {each.replay_weight:g}" for each in replayed)
    has_decoder = any(head.task.target_type == TargetType.MASK for head in stage.heads.values())
    decoder = get_part_name(stage.model.decoder or DEFAULT_DECODER) if has_decoder else "none"
    loss_weights = stage.loss_weights
    return {
        **{f"train.{name}": getattr(config, name) for name in _TRAIN_SETTINGS},
        **{f"train.{name}": config.get_setting(name) for name in _OPTIONAL_SETTINGS},
        "train.freeze": freeze,
        "train.replay": replay or "none",
        "variant.decoder": decoder,
        "variant.image_size": stage.data.image_size,
        "variant.train_fraction": stage.data.train_fraction or 1.0,
        **{f"weight.{term}": loss_weights.get(term, 0.0) for term in DEFAULT_LOSS_TERMS},
    }

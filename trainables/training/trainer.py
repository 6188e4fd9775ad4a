"""The epoch loop of one stage."""

import math
import os
import socket
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import torch

from ...data.common.atomic_io import write_json
from ...data.common.errors import InputError
from ...data.common.formatting import format_list
from ...data.dataset_split import DatasetSplit
from ..jobs import TrainJob, has_valid_weights
from ..model_builder import build_stage_model, read_source_result
from ..model_measurement import count_macs
from ..stage import LOSS_METRIC
from ..store import Store
from ..store.generations import archive_generation, read_weights_checksum
from ..store.records import EpochRecord, StageBackup, StageResult
from ..store.tensors import Tensors, clone_tensors, compute_checksum, copy_to_host, save_tensors
from .checkpointer import AsyncCheckpointer
from .freezing import count_frozen_epochs
from .gpu_statistics import read_gpu_statistics
from .stage_loss import TOTAL_LOSS
from .step import TrainingStep
from .streams import download_tensors
from .tensorboard import TensorBoardLogger
from .validator import Validator

_LOG_INTERVAL_SECONDS = 10
_UNDEFINED_SELECTION = -math.inf


class Trainer:
    """Call `run_epoch` until `is_done`. A new trainer resumes from the last saved epoch."""

    def __init__(
        self,
        job: TrainJob,
        splits: Mapping[str, DatasetSplit],
        store: Store,
        thread_count: int = 1,
    ) -> None:
        self.stage = stage = job.stage
        self._start_time = time.time()
        self._snapshot_epochs = job.snapshots
        self._store = store
        self._files = store.get_stage_files(stage.directory_name)
        self._previous_result = self._files.read_result()
        # A stage that runs again only for its snapshots keeps the weights that were scored.
        self._is_repeat = has_valid_weights(stage, store) and self._files.history_path.exists()
        self._parent_checksum = stage.parent and read_source_result(stage.parent, store).checksum

        model = build_stage_model(stage, store)
        self._macs = count_macs(model, stage)  # before its layers are rewritten for speed
        self._step = TrainingStep(stage, model, splits, thread_count)
        self.model = self._step.model
        self.first_step_time: float | None = None
        """The value of `time.perf_counter` after the first step was launched."""
        self._validator = Validator(stage, splits, self._step)

        for path in self._files.list_partial_files():
            path.unlink(missing_ok=True)
        write_json(self._files.identity_path, stage.hash_inputs)
        self._checkpointer = AsyncCheckpointer(self._files.resume_path, self._parent_checksum)
        states, self.history = self._checkpointer.load_checkpoint()
        self._best_weights: Tensors = states.get("best") or states.get("network", {})
        if states:
            with self._step.average.apply_average():
                self.model.load_state_dict(states["network"])
                self._step.average.load_state(states.get("unaveraged", {}))
            self._step.optimizer.load_state(states["optimizer"])
        self._write_history()
        self._logger = TensorBoardLogger(job, store)
        for epoch, record in enumerate(self.history, 1):
            self._logger.log_epoch(record, _find_best_record(self.history[:epoch]))

    @property
    def best_record(self) -> EpochRecord:
        return _find_best_record(self.history)

    @property
    def step_description(self) -> str:
        return self._step.description

    @property
    def data_wait_fraction(self) -> float:
        """The share of the latest epoch's training in which the device waited for a batch."""
        return self._step.timer.wait_fraction

    @property
    def is_done(self) -> bool:
        config = self.stage.train
        epoch_count = len(self.history)
        if epoch_count >= config.epochs:
            return True
        if not config.patience or not epoch_count:
            return False
        last_progress = self.best_record["epoch"]
        if (frozen_count := count_frozen_epochs(config)) < config.epochs:
            last_progress = max(last_progress, frozen_count)  # or it could stop before unfreezing
        return epoch_count - last_progress >= config.patience

    def run_epoch(self) -> EpochRecord:
        """Train and validate one epoch, and return its row of the history.

        Raises `FloatingPointError` if training diverges, and `InputError` if no epoch of the stage
        can be selected.
        """
        epoch = len(self.history)
        start_time = time.perf_counter()
        with self._step.context.apply_settings():
            train_losses, images_per_second = self._train_epoch(epoch)
            with self._step.average.apply_average():
                validation, previews = self._validator.evaluate_sources()
                record = EpochRecord(
                    epoch=epoch + 1,
                    lr=self._step.learning_rate,
                    train_loss=train_losses,
                    validation=validation,
                    images_per_second=images_per_second,
                    seconds=time.perf_counter() - start_time,
                    selection=self._compute_selection(validation),
                )
                self.history.append(record)
                self._validate_selection()
                self._logger.log_masks(record["epoch"], previews)
                self._logger.log_epoch(record, self.best_record)
                self._save_checkpoint(record)
        return record

    def save_state(self) -> None:
        """Write the last finished epoch now. Another thread may call this in mid-epoch."""
        self._checkpointer.flush_checkpoint()

    def close(self) -> None:
        self._checkpointer.close()
        self._logger.close()
        self._step.close()

    def _train_epoch(self, epoch: int) -> tuple[dict[str, float], float]:
        """Return the mean of each loss term, and the images per second."""
        step_count = self._step.steps_per_epoch
        loss_sums = 0
        mean_losses = {}
        images_per_second = 0.0
        start_time = log_time = time.perf_counter()
        for step, terms in enumerate(self._step.iterate_epoch(epoch), 1):
            self.first_step_time = self.first_step_time or time.perf_counter()
            loss_sums = torch.stack(list(terms.values())) + loss_sums
            # Reading a loss synchronises the device, so it happens only at intervals.
            if step == step_count or time.perf_counter() - log_time > _LOG_INTERVAL_SECONDS:
                # Before the sync, while the GPU still has steps queued.
                scalars = read_gpu_statistics() if self._step.context.is_cuda else {}
                mean_losses = dict(zip(terms, (loss_sums / step).tolist(), strict=True))
                loss = mean_losses[TOTAL_LOSS]
                if not math.isfinite(loss):
                    raise FloatingPointError(
                        f"the loss became {loss} in epoch {epoch + 1}. Lower the lr."
                    )
                log_time = time.perf_counter()
                images_per_second = step * self._step.images_per_step / (log_time - start_time)
                scalars["loss"] = loss
                scalars["images_per_second"] = images_per_second
                scalars["data_wait_percent"] = 100 * self.data_wait_fraction
                self._logger.log_step(epoch * step_count + step, scalars)
        return mean_losses, images_per_second

    def _compute_selection(self, validation: Mapping[str, float]) -> float:
        """Return the mean of the selection metrics, negated where lower is better."""
        values = []
        for name in self.stage.selection_metrics:
            if name not in validation:  # undefined in this epoch, as when a plug-in returns NaN
                return _UNDEFINED_SELECTION
            is_maximized = name != LOSS_METRIC and self.stage.get_metric(name).higher_is_better
            values.append(validation[name] if is_maximized else -validation[name])
        return sum(values) / len(values)

    def _validate_selection(self) -> None:
        if self.is_done and self.best_record["selection"] == _UNDEFINED_SELECTION:
            validation = self.best_record["validation"]
            names = [name for name in self.stage.selection_metrics if name not in validation]
            raise InputError(
                f"train.select: no epoch can be selected, as {format_list(names)} was not finite "
                "on the validation split. Select on another metric, or train for more epochs."
            )

    def _save_checkpoint(self, record: EpochRecord) -> None:
        """Call it while the model holds the validated weights."""
        weights = self._copy_state(self.model.state_dict())
        states: dict[str, Tensors] = {"network": weights}
        if self.best_record is record:
            self._best_weights = weights
        else:
            states["best"] = self._best_weights
        snapshot_path = self._files.get_snapshot_path(record["epoch"])
        has_snapshot = self._is_repeat and snapshot_path.exists()
        if record["epoch"] in self._snapshot_epochs and not has_snapshot:
            # The loss identifies the training run, which a GPU does not repeat.
            save_tensors(weights, snapshot_path, loss=repr(record["train_loss"][TOTAL_LOSS]))
        if not self.is_done:
            states["optimizer"] = self._copy_state(self._step.optimizer.get_state())
            states["unaveraged"] = self._copy_state(self._step.average.get_state())
            self._checkpointer.submit_checkpoint(states, self.history)
        self._write_history()
        if self.is_done:
            if not self._is_repeat:
                self._write_result()
            self._checkpointer.close()
            self._files.resume_path.unlink(missing_ok=True)

    def _copy_state(self, tensors: Tensors) -> Tensors:
        """Return copies that training leaves unchanged. The eager path spares device memory."""
        return clone_tensors(tensors) if self._step.graphed_engine else copy_to_host(tensors)

    def _write_history(self) -> None:
        # A previous result keeps its own history until the new weights replace it.
        if self._previous_result is None:
            write_json(self._files.history_path, self.history)

    def _write_result(self) -> None:
        checksum = self._write_weights()
        context = self._step.context
        modules = [self.model.backbone, *(self.model.heads[name] for name in self.stage.heads)]
        result = StageResult(
            best_epoch=self.best_record["epoch"],
            epochs=len(self.history),
            validation=self.best_record["validation"],
            seconds=sum(record["seconds"] for record in self.history),
            parameters=sum(tensor.numel() for module in modules for tensor in module.parameters()),
            macs=self._macs,
            bytes=self._files.weights_path.stat().st_size,
            device=context.device_name,
            precision=str(context.dtype).removeprefix("torch."),
            threads=context.torch_thread_count,
            node=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            gpus=os.environ.get("CUDA_VISIBLE_DEVICES", ""),
            process=os.getpid(),
            started=self._start_time,
            ended=time.time(),
            versions={name: version(name) for name in ("torch", "timm")},
            checksum=checksum,
            parent_checksum=self._parent_checksum,
            step=self.step_description,
            gpu_bytes=torch.cuda.memory_reserved() if context.is_cuda else None,
        )
        self._files.write_records(StageBackup(self.stage.hash_inputs, self.history, result))

    def _write_weights(self) -> str | None:
        """Write the best weights, archive others of this key, and return the result's checksum."""
        weights = download_tensors(self._best_weights)
        previous = self._previous_result
        stored_checksum = read_weights_checksum(self._files.weights_path)
        if previous or stored_checksum:
            previous_checksum = stored_checksum or (previous and previous.checksum)
            if previous and not previous_checksum:  # version 0.1.0 left only the validation scores
                is_same = previous.validation == self.best_record["validation"]
            else:
                is_same = previous_checksum == compute_checksum(weights, {})
            if not is_same:
                archive_generation(self._store, self.stage.directory_name, previous_checksum)
                previous = None
        checksum = save_tensors(weights, self._files.weights_path)
        return previous.checksum if previous else checksum


def _find_best_record(history: Sequence[EpochRecord]) -> EpochRecord:
    """Accuracy often ties on a small validation set; then the lower loss wins."""
    return max(history, key=lambda row: (row["selection"], -row["validation"][LOSS_METRIC]))

"""Times whole epochs, with validation and saving, of stagesweep's trainer and of the peer's."""

import gc
import time
from collections.abc import Callable
from pathlib import Path

import torch
from peer_loop import DEVICE, PeerTrainer, build_peer_config, create_model

from stagesweep.models.kernels import retain_freed_memory
from stagesweep.sweeps import SweepPlan
from stagesweep.trainables.store import Store
from stagesweep.trainables.training.trainer import Trainer

ARM = "only"
_WARMUP_BATCH_COUNT = 4
"""Inductor records a CUDA graph in the second call, and again once the optimiser has its state."""
_PREFETCH_SECONDS = 1


def time_call(function: Callable[[], object]) -> float:
    """Return the seconds until `function` has returned and the device is idle."""
    start_time = time.perf_counter()
    function()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


class StagesweepTimer:
    """Trains the stages of the arm `ARM`. The first epoch is the warm-up."""

    def __init__(self, plan: SweepPlan, directory: Path, cpu_count: int) -> None:
        retain_freed_memory()  # as a worker does
        self._jobs = iter(plan.list_training_jobs(ARM, 0))
        self._arguments = (plan.splits, Store(directory), cpu_count)
        self._trainer: Trainer | None = None
        self._stage_end_time = 0.0

    def run_warmup(self) -> None:
        self._trainer = Trainer(next(self._jobs), *self._arguments)
        time_call(self._trainer.run_epoch)

    def time_epochs(self) -> dict:
        """Time the remaining epochs of the first stage. The last one writes the final weights."""
        epoch_seconds = []
        while not self._trainer.is_done:
            epoch_seconds.append(time_call(self._trainer.run_epoch))
        self._stage_end_time = time.perf_counter()
        return {
            "epoch_seconds": epoch_seconds,
            "step": self._trainer.step_description,
            "data_wait": self._trainer.data_wait_fraction,
            "images_per_second": self._trainer.history[-1]["images_per_second"],
            "score": self._trainer.best_record["selection"],
        }

    def time_next_stage(self) -> dict:
        """Time from the end of `time_epochs` to the first step of the stage's child."""
        self.close()
        self._trainer = Trainer(next(self._jobs), *self._arguments)
        time_call(self._trainer.run_epoch)
        return {
            "between_stages_seconds": self._trainer.first_step_time - self._stage_end_time,
            "next_stage_first_epoch_seconds": time.perf_counter() - self._stage_end_time,
            "next_stage_step": self._trainer.step_description,
        }

    def run_epoch(self) -> None:
        self._trainer.run_epoch()

    def close(self) -> None:
        """End the stage as `JobRunner` does."""
        self._trainer.close()
        self._trainer = None
        gc.collect()


class PeerTimer:
    """Trains the first stage of the arm `ARM` in one of the peer's variants."""

    def __init__(
        self, plan: SweepPlan, directory: Path, cpu_count: int, variant: str, epoch_count: int
    ) -> None:
        config = build_peer_config(plan, variant, cpu_count if DEVICE == "cuda" else 0)
        torch.set_num_threads(cpu_count)
        hyperparameters = plan.spec.train.model_dump() | {"binary_weight": 1}
        model = create_model(config, seed=0)
        self._trainer = PeerTrainer(config, model, plan.arms[ARM][0].task, hyperparameters)
        self._checkpoint_path = directory / "state.pt"
        self._epoch_count = epoch_count
        self._save_seconds = []

    def run_warmup(self, on_compiled: Callable[[], None] | None = None) -> None:
        """Start the loaders' workers, compile, and select the kernels, in a few batches.

        `on_compiled` is called when both passes of the training step are compiled, and before
        they allocate their activations.
        """
        self._trainer.validate_batches(_WARMUP_BATCH_COUNT)
        if on_compiled:
            torch._dynamo.callback_handler.register_end_callback(lambda _: on_compiled())
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            self._trainer.train_batches(_WARMUP_BATCH_COUNT)
        self._trainer.validate_batches(_WARMUP_BATCH_COUNT)
        time.sleep(_PREFETCH_SECONDS)  # or the next epoch would wait for the unused batches

    def time_epochs(self) -> dict:
        compile_counts = torch._dynamo.utils.counters["stats"]
        graph_count = compile_counts["unique_graphs"]
        epoch_seconds = [time_call(self.run_epoch) for _ in range(self._epoch_count)]
        return {
            "epoch_seconds": epoch_seconds,
            "save_seconds": list(self._save_seconds),
            "score": self._trainer.best_score,
            "compiled_graphs": graph_count,
            "recompiled_graphs": compile_counts["unique_graphs"] - graph_count,
            "cuda_graph_skips": torch._dynamo.utils.counters["inductor"]["cudagraph_skips"],
        }

    def run_epoch(self) -> None:
        checkpoint = self._trainer.run_epoch()
        self._save_seconds.append(time_call(lambda: torch.save(checkpoint, self._checkpoint_path)))

    def close(self) -> None:
        del self._trainer
        gc.collect()

"""The Tune adapter of `JobRunner`: one job for each trial, one epoch for each step.

A checkpoint is a pointer to the stage's resume state in the store, and holds no weights. A job
resumes from that state with or without a checkpoint, on whichever worker runs it.
"""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import tune

from ..data.common.atomic_io import read_json, write_json
from ..data.dataset_split import DatasetSplit
from .job_runner import JobRunner
from .jobs import is_final, parse_job
from .store import CorruptFileError, Store
from .store.lock import read_lease

_LEASE_POLL_SECONDS = 0.25
_POINTER_FILE_NAME = "pointer.json"
_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class StageTrainable(tune.Trainable):
    """Runs the job whose JSON is `config["job"]`. Its process exits when `lease` ends."""

    def setup(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        config: dict[str, Any],
        store: Store,
        lease: str,
        splits: Mapping[str, DatasetSplit],
        thread_count: int,
    ) -> None:
        os.environ["HF_HUB_OFFLINE"] = "1"  # pretrained weights are read from the store
        _configure_logging()
        self._store = store
        self._runner = JobRunner(store, splits, thread_count)
        threading.Thread(target=self._exit_when_lease_ends, args=[lease], daemon=True).start()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Switch this actor to the job of `new_config`. Returns `True`, so Tune reuses it."""
        self._job = parse_job(new_config["job"])
        self._runner.start_job(self._job)
        return True

    def step(self) -> dict[str, Any]:
        """Return the `JobResult` as one JSON string, because Tune flattens nested results."""
        try:
            result = self._runner.run_step()
        except SystemExit:  # Ray raises it on SIGTERM, which is not blocked on a joined cluster
            self._runner.save_state()
            raise
        return {"result": result.model_dump_json(), "done": is_final(result)}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Write the last finished epoch to the store, and a pointer to it in `checkpoint_dir`."""
        self._runner.save_state()
        write_json(Path(checkpoint_dir, _POINTER_FILE_NAME), self._build_pointer())

    def load_checkpoint(self, checkpoint: str) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Resume from the stage's latest state in the store, which may be newer than `checkpoint`.

        Raises `ValueError` if `checkpoint` points to another store or stage than this trial's.
        """
        pointer = read_json(Path(checkpoint, _POINTER_FILE_NAME))
        expected_pointer = self._build_pointer()
        if pointer != expected_pointer:
            raise ValueError(
                f"The checkpoint {checkpoint} points to {pointer}, but this trial runs "
                f"{expected_pointer}."
            )
        self._runner.start_job(self._job)

    def cleanup(self) -> None:
        """Release the current job's model and threads."""
        self._runner.close()

    def _build_pointer(self) -> dict[str, str]:
        return {"store": str(self._store.root), "stage": self._job.stage.directory_name}

    def _exit_when_lease_ends(self, lease: str) -> None:
        """Save and exit if `lease` is revoked. Only exit if it is replaced by another run's."""
        current_lease = lease
        while current_lease == lease:
            time.sleep(_LEASE_POLL_SECONDS)
            with contextlib.suppress(OSError, CorruptFileError):  # transient on network storage
                current_lease = read_lease(self._store)
        try:
            if current_lease is None:
                self._runner.save_state()
        finally:
            os._exit(0)


@functools.cache
def _configure_logging() -> None:
    """Write this package's warnings to stderr, which Ray forwards to the run's log."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    logger = logging.getLogger(__name__.partition(".")[0])
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    logger.propagate = False  # a plug-in's handler on the root logger would repeat each record

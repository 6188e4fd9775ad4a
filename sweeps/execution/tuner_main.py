"""The Tuner's process: `python -P -m <this module> CONNECTION_DESCRIPTOR SCRATCH_DIRECTORY`.

It runs until the parent kills it. Ray and Tune run on a second thread, where Ray installs no
signal handlers. The main thread forwards signals, and cleans up if the parent dies.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from . import processes
from .messages import InputsRequest, RayOptions, SweepInputs
from .parent_connection import ParentConnection
from .signals import SIGTERM_EXIT_STATUS, block_sigterm

_GC_THRESHOLD = 100_000


class _TunerThread(threading.Thread):
    def __init__(self, parent: ParentConnection, scratch_directory: Path) -> None:
        super().__init__(name="tuner", daemon=True)
        self.stop_workers: Callable[[], None] | None = None
        self._parent = parent
        self._scratch_directory = scratch_directory

    def run(self) -> None:
        block_sigterm()
        with self._parent.forward_errors():
            from .ray_runtime import start_ray, wait_for_slurm_nodes

            options: RayOptions = self._parent.receive_message()
            start_ray(options, self._scratch_directory)
            if options.allocation:
                wait_for_slurm_nodes(self._parent)
            # Imported only now, to overlap with the start of Ray's worker processes.
            from .running_jobs import RunningJobs
            from .tune import run_tuner

            inputs: SweepInputs = self._parent.send_request(InputsRequest())
            running_jobs = RunningJobs()
            self.stop_workers = lambda: running_jobs.stop_workers(inputs.store, inputs.lease)
            run_tuner(self._parent, inputs, running_jobs, self._scratch_directory)


def main(descriptor: int, scratch_directory: Path) -> None:
    """Run the Tuner on the connection `descriptor`, and clean up if the parent dies."""
    # The default threshold triggers many full collections while Ray and torch are imported.
    gc.set_threshold(_GC_THRESHOLD)
    parent = ParentConnection(descriptor)
    signal.signal(signal.SIGINT, lambda *_: parent.send_error(KeyboardInterrupt()))
    signal.signal(signal.SIGTERM, lambda *_: parent.send_error(SystemExit(SIGTERM_EXIT_STATUS)))
    thread = _TunerThread(parent, scratch_directory)
    thread.start()
    sys.stdin.buffer.read()  # returns only when the parent has died
    try:
        if thread.stop_workers:
            thread.stop_workers()
    finally:
        # `execv` stops the other threads, which could otherwise create more processes or files.
        os.execv(sys.executable, [sys.executable, "-P", processes.__file__, scratch_directory])


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))

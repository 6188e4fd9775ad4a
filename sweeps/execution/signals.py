"""SIGTERM handling in the caller's process and in Ray's."""

import signal
import threading
from typing import Self

SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM


def block_sigterm() -> None:
    """Block SIGTERM in this thread, and so in the Ray processes that it starts.

    SLURM sends it to every process of a job, and a raylet that gets it kills its workers before
    they have saved. The driver handles it instead, by revoking the lease.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


class SigtermHandler:
    """While active, SIGTERM raises `SystemExit(143)`, as Ctrl-C raises `KeyboardInterrupt`.

    The previous handler is restored on exit. Outside the main thread, where Python cannot set
    signal handlers, this does nothing.
    """

    def __init__(self) -> None:
        self._is_main_thread = threading.current_thread() is threading.main_thread()
        self._previous_handler = signal.getsignal(signal.SIGTERM)
        self._is_received = False
        self._is_deferred = False

    def __enter__(self) -> Self:
        if self._is_main_thread:
            signal.signal(signal.SIGTERM, self._handle_signal)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._is_main_thread:
            # `getsignal` returns None for a handler that was installed outside Python.
            signal.signal(signal.SIGTERM, self._previous_handler or signal.SIG_DFL)
        # SLURM signals every process of a job, so another error may have been raised first. The
        # job script requeues only on this status.
        if self._is_received and error_type is not SystemExit:
            raise SystemExit(SIGTERM_EXIT_STATUS)

    def defer_exit(self) -> None:
        """From now on, raise `SystemExit` only on exit, so that clean-up is not interrupted."""
        self._is_deferred = True

    def _handle_signal(self, *_: object) -> None:
        self._is_received = True
        if not self._is_deferred:
            self.defer_exit()
            raise SystemExit(SIGTERM_EXIT_STATUS)

"""The Tuner's end of the connection to the caller's process."""

import contextlib
import os
import pickle
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from .messages import Request, TunerFailure

_TRANSFERABLE_PACKAGES = ("builtins", "stagesweep")


class ParentConnection:
    """Sends requests and errors over the inherited socket `descriptor`."""

    def __init__(self, descriptor: int) -> None:
        # A process that inherited the descriptor would hide this one's death from the parent.
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self._send_lock = threading.RLock()  # signal handlers also send, on the main thread

    def receive_message(self) -> Any:
        """Wait for the parent's next message. Raises `EOFError` if the parent has died."""
        return self._connection.recv()

    def send_request(self, request: Request) -> Any:
        """Return the parent's reply. When the sweep is over, the parent kills this process."""
        with self._send_lock:
            self._connection.send(request)
        return self.receive_message()

    def send_error(self, error: BaseException) -> None:
        """Make the parent raise `error`, unless the parent has died."""
        with self._send_lock, contextlib.suppress(OSError):
            self._connection.send(TunerFailure(_make_transferable(error)))

    @contextlib.contextmanager
    def forward_errors(self) -> Iterator[None]:
        """Log an exception, send it to the parent, and block until this process is killed.

        Unwinding would stop Ray before the workers have saved, and Tune would wrap the exception.
        """
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(OSError):  # the log's disk may be full
                traceback.print_exception(error)
            self.send_error(error)
            threading.Event().wait()


def _make_transferable(error: BaseException) -> BaseException:
    """Return `error` if the parent can unpickle it without importing Ray, or else a summary."""
    if type(error).__module__.partition(".")[0] in _TRANSFERABLE_PACKAGES:
        with contextlib.suppress(Exception):
            return pickle.loads(pickle.dumps(error))
    last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
    return ChildProcessError(f"{type(error).__name__}: {last_line}")

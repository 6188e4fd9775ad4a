"""The caller's handle on the Tuner's process."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from ...data.common.errors import InputError
from .messages import Request, TunerFailure
from .processes import create_scratch_directory, kill_session

_EXIT_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class TunerProcess:
    """A running `tuner_main`, and the connection to it."""

    process: subprocess.Popen
    connection: Connection
    scratch_directory: Path
    log_path: Path

    def send_message(self, message: object) -> None:
        """Send `message`. If the process has died, the next `receive_request` reports that."""
        with contextlib.suppress(ConnectionError):
            self.connection.send(message)

    def receive_request(self) -> Request:
        """Wait for a request. Raises the process's error, or `ChildProcessError` if it died."""
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            raise self._create_error(self._describe_exit()) from None
        if not isinstance(message, TunerFailure):
            return message
        error = message.error
        if isinstance(error, ChildProcessError):
            raise self._create_error(f"failed with {error}")
        if isinstance(error, Exception) and not isinstance(error, InputError):
            error.add_note(f"The original traceback is in {self.log_path}.")
        raise error

    def _describe_exit(self) -> str:
        """The process is not reaped, so that its PID is not reused before `kill_session`."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        options = os.WEXITED | os.WNOWAIT | os.WNOHANG
        while not (result := os.waitid(os.P_PID, self.process.pid, options)):
            if time.monotonic() > deadline:
                return "closed its connection"
            time.sleep(_POLL_SECONDS)
        status = result.si_status
        if result.si_code == os.CLD_EXITED:
            return f"exited with status {status}"
        return f"was terminated by signal {status} ({signal.strsignal(status)})"

    def _create_error(self, cause: str) -> ChildProcessError:
        return ChildProcessError(
            f"The Ray Tune process {cause}. Its log is {self.log_path}. The same command resumes "
            "the sweep."
        )


@contextlib.contextmanager
def start_tuner_process(environment: Mapping[str, str], log_path: Path) -> Iterator[TunerProcess]:
    """Start `tuner_main`. On exit, kill it and all that it started, and delete its scratch files.

    If the caller is killed instead, the process sees its standard input close and cleans up.
    """
    connection, child_connection = multiprocessing.Pipe()
    with connection, child_connection, create_scratch_directory() as scratch_directory:
        descriptor = child_connection.fileno()
        command = [sys.executable, "-P", "-m", f"{__package__}.tuner_main"]
        with log_path.open("ab") as log_file:
            process = subprocess.Popen(
                [*command, str(descriptor), scratch_directory],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[descriptor],
                # Ctrl-C then reaches only the caller, and the session identifies Ray's processes.
                start_new_session=True,
            )
        with process:
            try:
                child_connection.close()  # otherwise `recv` would not notice the process's death
                yield TunerProcess(process, connection, scratch_directory, log_path)
            finally:
                kill_session(process.pid)

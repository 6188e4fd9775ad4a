"""The `stagesweep` command in a subprocess."""

import signal
import subprocess
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("stagesweep"))


def run_command(*arguments, **options):
    """Run the command and return its `CompletedProcess`. `options` go to `subprocess.run`."""
    return subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def start_command(*arguments, **options):
    """Start the command with piped output. `options` go to `subprocess.Popen`."""
    return subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # The children of a background job inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def list_loaded_modules(*arguments):
    """Run the command, which must succeed, and return the set of modules that it imported."""
    script = (
        "import atexit, sys; from stagesweep.sweeps.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return set(process.stdout.splitlines()[-1].split())

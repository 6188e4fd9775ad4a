"""Adds one machine of a SLURM job to the sweep's Ray cluster.

`python -m stagesweep.sweeps.execution.slurm_node HEAD_ADDRESS NODE_IP_ADDRESS` runs until its
standard input closes, so it exits with the sweep's process, even if that is killed.
"""

import select
import signal
import subprocess
import sys
from pathlib import Path

from .processes import create_scratch_directory, kill_session
from .resources import OBJECT_STORE_BYTES, get_local_resources
from .signals import block_sigterm

# These ports have fixed defaults, which collide with any other Ray on a shared node.
_PORT_NAMES = ("min-worker", "max-worker", "dashboard-agent-listen")
_POLL_SECONDS = 1


def run_node(head_address: str, ip_address: str) -> int:
    """Run a Ray node until it fails or standard input closes, and return the exit status."""
    # The sweep's process closes standard input once the workers have saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    block_sigterm()
    with create_scratch_directory() as scratch_directory:
        command = _build_start_command(head_address, ip_address, scratch_directory)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            while process.poll() is None:
                readable_files, _, _ = select.select([sys.stdin], [], [], _POLL_SECONDS)
                if readable_files:
                    return 0
            return process.returncode
        finally:
            kill_session(process.pid)


def _build_start_command(head_address: str, ip_address: str, scratch_directory: Path) -> list[str]:
    resources = get_local_resources()
    options = {
        "address": head_address,
        "node-ip-address": ip_address,
        "num-cpus": resources.cpu_count,
        "num-gpus": resources.gpu_count,
        "object-store-memory": OBJECT_STORE_BYTES,
        "temp-dir": scratch_directory,
        **{f"{name}-port": 0 for name in _PORT_NAMES},
    }
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
    return [*command, *(f"--{name}={value}" for name, value in options.items())]


if __name__ == "__main__":
    sys.exit(run_node(*sys.argv[1:]))

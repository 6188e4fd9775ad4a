"""The SLURM job that this process runs in, and the Ray nodes on its other machines."""

import contextlib
import ipaddress
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...data.common.errors import InputError

_JOIN_TIMEOUT_SECONDS = 300
_STOP_TIMEOUT_SECONDS = 5
_LOG_TAIL_CHARACTERS = 1000
# These describe the whole job, and would conflict with a step of one task on one node.
_JOB_RESOURCE_VARIABLES = re.compile(
    r"S(LURM|RUN)_(NTASKS|NPROCS|CPUS_PER|TRES_PER|GPUS$|GPUS_PER_TASK).*"
)


@dataclass(frozen=True)
class SlurmAllocation:
    """The nodes of a SLURM job that has at least one node other than this machine."""

    head_ip_address: str
    includes_head: bool
    """False under `salloc` on a login node, which must then run no trial."""
    remote_nodes: dict[str, str]
    """Node name -> IP address."""


def run_slurm_command(*command: str) -> str:
    """Return the command's standard output. Raises `InputError` if it is missing or fails."""
    try:
        process = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise InputError(f"{command[0]} is not on PATH. Is this a SLURM cluster?") from error
    if process.returncode:
        raise InputError(f"{command[0]} failed: {process.stderr.strip()}")
    return process.stdout.strip()


def find_allocation() -> SlurmAllocation | None:
    """Return the current SLURM job's nodes, or `None` if there is no job or no other node."""
    node_list = os.environ.get("SLURM_JOB_NODELIST")
    local_name = os.environ.get("SLURMD_NODENAME", "")
    if not node_list or node_list == local_name:
        return None
    listing = run_slurm_command("scontrol", "--oneliner", "show", "node", node_list)
    hosts = re.findall(r"NodeName=(\S+).*?NodeAddr=(\S+)", listing)
    remote_nodes = {name: socket.gethostbyname(host) for name, host in hosts}
    listed_address = remote_nodes.pop(local_name, None)
    if not remote_nodes:
        return None
    peer_address = next(iter(remote_nodes.values()))
    head_ip_address = _find_reachable_address(listed_address, peer_address)
    return SlurmAllocation(head_ip_address, listed_address is not None, remote_nodes)


def _find_reachable_address(listed_address: str | None, peer_address: str) -> str:
    """Return an IP address of this machine that `peer_address` can connect to.

    A machine's own name often resolves to loopback, so the listed address may be unusable.
    """
    if listed_address and (not _is_loopback(listed_address) or _is_loopback(peer_address)):
        return listed_address
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.connect((peer_address, 1))  # selects a route, and sends no packet
        return udp_socket.getsockname()[0]


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


class NodeLauncher:
    """Runs `slurm_node` on each remote node of an allocation, if there is one.

    Each node has its own job step, so that the loss of one does not cancel the others.
    """

    def __init__(
        self,
        allocation: SlurmAllocation | None,
        environment: Mapping[str, str],
        log_directory: Path,
    ) -> None:
        self._nodes = allocation.remote_nodes if allocation else {}
        # The token is passed in the environment, so it appears in no script or command line.
        self._environment = {
            name: value
            for name, value in environment.items()
            if not _JOB_RESOURCE_VARIABLES.fullmatch(name)
        }
        self._log_directory = log_directory
        self._steps: dict[str, subprocess.Popen] = {}
        self._join_deadline = 0.0

    def start_nodes(self, head_address: str) -> None:
        """Start the nodes, which join the head at `head_address`. Later calls do nothing."""
        if self._steps:
            return
        srun = ["srun", "--overlap", "--whole", "--nodes=1", "--ntasks=1", "--export=ALL"]
        program = [sys.executable, "-P", "-m", f"{__package__}.slurm_node", head_address]
        for name, ip_address in self._nodes.items():
            with self._get_log_path(name).open("wb") as log_file:
                self._steps[name] = subprocess.Popen(
                    [*srun, f"--nodelist={name}", *program, ip_address],
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=log_file,
                    stderr=log_file,
                    process_group=0,  # Ctrl-C must reach only this process
                )
        self._join_deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS

    def have_nodes_joined(self, head_address: str, ip_addresses: Collection[str]) -> bool:
        """Return whether `ip_addresses` includes every node.

        Raises `InputError` if a missing node's step has exited, or the join has timed out.
        """
        missing_names = [name for name, ip in self._nodes.items() if ip not in ip_addresses]
        for name in missing_names:
            if self._steps[name].poll() is not None or time.monotonic() > self._join_deadline:
                output = self._get_log_path(name).read_text(errors="replace")
                raise InputError(
                    f"Node {name} did not join Ray at {head_address}.\n"
                    f"{output[-_LOG_TAIL_CHARACTERS:]}"
                )
        return not missing_names

    def stop_nodes(self) -> None:
        """Close each step's standard input, on which its node exits, and wait for that."""
        for step in self._steps.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                step.communicate(timeout=_STOP_TIMEOUT_SECONDS)

    def _get_log_path(self, name: str) -> Path:
        return self._log_directory / f"{name}.log"

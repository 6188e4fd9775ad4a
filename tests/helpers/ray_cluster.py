"""A Ray cluster on loopback addresses, started with the commands in docs/clusters.md.

`ray start --head` contacts outside hosts, so this works only under `tests/tools/isolated`.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from .processes import select_alive, wait_until

RAY_COMMAND = str(Path(sys.executable).with_name("ray"))
FAKE_WORKER_DIRECTORY = str(Path(__file__).parents[1] / "fake_worker")
HEAD_IP_ADDRESS = "127.0.0.2"
UNCONNECTED_INTERFACES = {"lo", "v0", "v1", "sit0", "tunl0"}
PORT_NAMES = ("min-worker", "max-worker", "dashboard-agent-listen")


def is_isolated():
    """Return whether no network is reachable, and Ray's cloud metadata query is disabled."""
    interfaces = {name for _, name in socket.if_nameindex()}
    has_cluster_config = Path.home().joinpath("ray_bootstrap_config.yaml").exists()
    return interfaces <= UNCONNECTED_INTERFACES and has_cluster_config


def kill_process_tree(process):
    """Kill a `Popen` and all its descendants, and wait until they have exited."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        members = [root, *root.children(recursive=True)]
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        wait_until(lambda: not select_alive(members))
    process.wait()


def find_tuner_process(driver):
    """Return the Tuner's `psutil.Process` below the `Popen` of `stagesweep run`, or `None`."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(driver.pid).children():
            if "stagesweep.sweeps.execution.tuner_main" in child.cmdline():
                return child
    return None


class RayCluster(contextlib.AbstractContextManager):
    """`variables` are added to the environment of all nodes, and to `self.environment`."""

    def __init__(self, **variables):
        self.scratch_directory = Path(tempfile.mkdtemp(prefix="rc-", dir="/tmp"))
        self.port = 20_000 + secrets.randbelow(10_000)
        self.address = f"{HEAD_IP_ADDRESS}:{self.port}"
        self.nodes = []
        self.environment = os.environ | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            # Detect a dead node in seconds instead of half a minute.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            **variables,
        }

    def add_node(self, cpu_count=1, gpu_count=0, wrapper=(), **variables):
        """Start a node under the command `wrapper`, and return it. The first is the head."""
        if not is_isolated():
            raise RuntimeError("RayCluster must run under tests/tools/isolated.")
        options = [
            *self._list_role_options(),
            f"--num-cpus={cpu_count}",
            f"--num-gpus={gpu_count}",
            "--object-store-memory=200000000",
            f"--node-ip-address=127.0.0.{2 + len(self.nodes)}",
            *(f"--{name}-port=0" for name in PORT_NAMES),
        ]
        log_path = self.scratch_directory / f"node-{len(self.nodes)}.log"
        with log_path.open("w") as log_file:
            node = subprocess.Popen(
                [*wrapper, RAY_COMMAND, "start", "--block", *options],
                env=self.environment | variables | {"PYTHONUNBUFFERED": "1"},
                stdout=log_file,
                stderr=log_file,
            )
        self.nodes.append(node)
        wait_until(lambda: "Ray runtime started" in log_path.read_text() or node.poll() is not None)
        assert node.poll() is None, log_path.read_text()
        return node

    def _list_role_options(self):
        if self.nodes:
            return [f"--address={self.address}"]
        return [
            "--head",
            f"--port={self.port}",
            "--include-dashboard=false",
            "--disable-usage-stats",
            f"--temp-dir={self.scratch_directory}",
        ]

    def __exit__(self, *_):
        for node in self.nodes:
            if node.poll() is None:
                kill_process_tree(node)
        shutil.rmtree(self.scratch_directory, ignore_errors=True)

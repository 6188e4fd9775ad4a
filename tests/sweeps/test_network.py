"""A local run uses only loopback, and accepts only clients that have its token."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers.specs import write_spec_file

from stagesweep.sweeps.execution.environment import build_tuner_environment

# The caller imports Ray first, which must not affect the settings of the sweep's own Ray.
PROGRAM = "import ray; from stagesweep.sweeps.cli import main; main()"
SOCKET_CALL = re.compile(r'(\w+)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
HEAD_PROGRAM = """
import sys, ray
from stagesweep.sweeps.execution.messages import RayOptions
from stagesweep.sweeps.execution.processes import create_scratch_directory
from stagesweep.sweeps.execution.ray_runtime import start_ray
from stagesweep.sweeps.execution.resources import NodeResources

with create_scratch_directory() as scratch_directory:
    start_ray(RayOptions(None, None, NodeResources(1, 0)), scratch_directory)
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
    ray.shutdown()
"""
CLIENT_PROGRAM = """
import sys, ray._raylet
print(len(ray._raylet.GcsClient(sys.argv[1]).get_all_node_info(5)))
"""


def build_namespace_command():
    """Return a command prefix that runs in a network namespace with only a loopback interface."""
    command = ["unshare", "--net", "--map-root-user"]
    has_tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    if not has_tools or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs strace, ip and permission to make a network namespace")
    return [*command, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def run_client(address, environment):
    command = [sys.executable, "-c", CLIENT_PROGRAM, address]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_run_listens_on_and_connects_to_loopback_only(lesions, tmp_path):
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", tmp_path / "trace"]
    strace += ["-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    spec_path = write_spec_file(tmp_path, lesions, arms={"a": ["joint"]})
    command = [sys.executable, "-c", PROGRAM, "run", spec_path, "--out", tmp_path / "out"]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY_", "NO_ALB", "HF_"))
    }
    process = subprocess.run(
        [*build_namespace_command(), *strace, *command],
        env=environment | {"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    calls = set(SOCKET_CALL.findall((tmp_path / "trace").read_text()))
    assert process.returncode == 0, process.stderr
    assert {"bind", "connect"} <= {name for name, _ in calls}
    assert not {(name, address) for name, address in calls if not is_loopback(address)}
    assert not (tmp_path / ".ray" / "auth_token").exists()


def test_start_ray_rejects_a_client_without_the_token():
    environment = build_tuner_environment(is_head=True)
    with subprocess.Popen(
        [sys.executable, "-c", HEAD_PROGRAM],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        authenticated = run_client(address, environment)
        no_token = {"RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN": ""}
        unauthenticated = run_client(address, environment | no_token)
    assert authenticated.stdout.strip() == "1"
    assert unauthenticated.returncode != 0
    assert "authentication" in unauthenticated.stderr.lower()

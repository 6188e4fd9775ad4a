"""The environment variables of the Tuner's process. Ray reads most of them when it is imported."""

import os
import secrets
import sys

MAX_WORKERS = 10_000

_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new progress reporter prints even at verbosity 0
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_DEDUP_LOGS": "0",  # it would withhold a worker's warning that resembles another worker's
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would report SIGTERM as a crash
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would wait for every running epoch to end
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # sweeps resume from the store, not `Tuner.restore`
    "TUNE_MAX_PENDING_TRIALS_PG": str(MAX_WORKERS),  # the executor enforces the actual limit
}
# Ray sets these for its jobs and workers. They describe the caller's cluster.
_CALLER_JOB_VARIABLES = ("RAY_JOB_ID", "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RAYLET_PID")
_CALLER_CLUSTER_VARIABLES = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_AUTH_TOKEN_PATH")


def build_tuner_environment(*, is_head: bool, is_multi_node: bool = False) -> dict[str, str]:
    """Return a copy of `os.environ` with Ray's settings, and with `sys.path` as `PYTHONPATH`.

    With `is_head`, the process starts its own cluster, which gets a new token, and which binds
    only loopback unless `is_multi_node`. Otherwise it joins one with the caller's token.
    """
    environment = {**os.environ, **_RAY_SETTINGS}
    environment["PYTHONPATH"] = _build_python_path()
    environment["PYTHONUNBUFFERED"] = "1"  # the process is killed, so buffered output would be lost
    for name in _CALLER_JOB_VARIABLES:
        environment.pop(name, None)
    if not is_head:
        # By default, Ray retries an unreachable address for ten minutes.
        environment["RAY_NUM_REDIS_GET_RETRIES"] = "2"
        return environment
    for name in _CALLER_CLUSTER_VARIABLES:
        environment.pop(name, None)
    environment["RAY_AUTH_MODE"] = "token"
    environment["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    # Despite its name, this variable also applies to Linux: 0 binds 127.0.0.1.
    environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1" if is_multi_node else "0"
    return environment


def _build_python_path() -> str:
    """Return `sys.path`, preceded by any entries added to `PYTHONPATH` since Python started."""
    search_paths = [str(path) or os.curdir for path in sys.path]
    configured_paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    added_paths = [path for path in configured_paths if path and path not in search_paths]
    return os.pathsep.join([*added_paths, *search_paths])

"""All use of Ray's private API: four patched attributes, and two options of `ray.init`.

Every function fails closed: it raises `InputError` on an untested version of Ray, or if a patch's
target is missing. Patches are never undone, so call these only in the Tuner's own process.
"""

import functools
import pkgutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import ray

from ...data.common.errors import InputError
from .environment import MAX_WORKERS

TESTED_RAY_RELEASE = "2.61"
"""Keep this equal to the bound on `ray` in pyproject.toml."""

_NODE_CLASS = "ray._private.node:Node"
_CONTROLLER_MODULE = "ray.tune.execution.tune_controller"
_CONTROLLER_CLASS = f"{_CONTROLLER_MODULE}:TuneController"
_ACTOR_CLASS_CACHE = "ray.tune.execution.class_cache:_ActorClassCache"
_INSTALL_HINT = f"Install the tested release with: pip install 'ray[tune]=={TESTED_RAY_RELEASE}.*'"


def validate_ray_version() -> None:
    """Raise `InputError` unless Ray's version is one that the patches were tested on."""
    if not ray.__version__.startswith(f"{TESTED_RAY_RELEASE}."):
        raise InputError(
            f"stagesweep supports Ray {TESTED_RAY_RELEASE}, but Ray {ray.__version__} is "
            f"installed. {_INSTALL_HINT}"
        )


def start_head_node(scratch_directory: Path, ip_address: str | None, **options: Any) -> None:
    """Call `ray.init(**options)` for a new cluster, without the dashboard's process.

    That process queries cloud metadata addresses even with `include_dashboard=False`, and Ray has
    no setting that prevents it.
    """
    _patch_attribute(_NODE_CLASS, "start_api_server", lambda *_, **__: None)
    if ip_address:
        options["_node_ip_address"] = ip_address
    ray.init(address="local", include_dashboard=False, _temp_dir=str(scratch_directory), **options)


def patch_actor_reuse() -> None:
    """Make Tune start each actor once and keep it, as a new one spends seconds on imports."""
    _keep_idle_actors()
    _keep_starting_actors()
    _use_prestarted_workers()


def _keep_idle_actors() -> None:
    """Tune keeps an idle actor only for a queued trial, but a stage's child is queued later."""
    cache_class = _get_attribute(_CONTROLLER_MODULE, "_ObjectCache")

    def create_actor_cache(may_keep_one: bool) -> Any:
        cache = cache_class(may_keep_one)
        cache._max_num_objects = defaultdict(lambda: MAX_WORKERS)
        return cache

    _patch_attribute(_CONTROLLER_MODULE, "_ObjectCache", create_actor_cache)


def _keep_starting_actors() -> None:
    """Tune replaces a starting actor with an idle one, so short jobs never fill the cluster."""
    reuse_cached_actor = _get_attribute(_CONTROLLER_CLASS, "_maybe_reuse_cached_actor")

    def reuse_actor_unless_starting(controller: Any, trial: Any) -> bool:
        if trial in controller._resetting_trials:
            return True
        actor = controller._trial_to_actor.get(trial)
        if actor and controller._actor_manager.is_actor_started(actor):
            return False
        return reuse_cached_actor(controller, trial)

    _patch_attribute(_CONTROLLER_CLASS, "_maybe_reuse_cached_actor", reuse_actor_unless_starting)


def _use_prestarted_workers() -> None:
    """Tune gives actors a `runtime_env`, for which Ray cannot use its prestarted processes."""
    create_actor_class = functools.cache(ray.remote)
    _patch_attribute(_ACTOR_CLASS_CACHE, "get", staticmethod(create_actor_class))


def _get_attribute(owner_name: str, attribute_name: str) -> Any:
    """Return an attribute of `owner_name`, which is `module` or `module:class`."""
    validate_ray_version()
    try:
        return getattr(pkgutil.resolve_name(owner_name), attribute_name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot start Ray: stagesweep must patch {owner_name}.{attribute_name}, which Ray "
            f"{ray.__version__} does not have. {_INSTALL_HINT}"
        ) from error


def _patch_attribute(owner_name: str, attribute_name: str, replacement: object) -> None:
    _get_attribute(owner_name, attribute_name)  # `setattr` alone would succeed on a missing target
    setattr(pkgutil.resolve_name(owner_name), attribute_name, replacement)

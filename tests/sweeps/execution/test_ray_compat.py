"""`ray.init` is replaced in these tests, so none of them starts Ray."""

import pkgutil
import tomllib
from unittest import mock

import pytest
from helpers.files import ROOT
from packaging.requirements import Requirement

from stagesweep.data import InputError
from stagesweep.sweeps.execution import ray_compat

DASHBOARD_TARGET = ("ray._private.node:Node", "start_api_server")
ACTOR_REUSE_TARGETS = [
    ("ray.tune.execution.tune_controller", "_ObjectCache"),
    ("ray.tune.execution.tune_controller:TuneController", "_maybe_reuse_cached_actor"),
    ("ray.tune.execution.class_cache:_ActorClassCache", "get"),
]


@pytest.fixture(autouse=True)
def ray_init(monkeypatch):
    """The mock of `ray.init`. All of `ray_compat`'s patches are undone after the test."""
    for owner_name, name in [DASHBOARD_TARGET, *ACTOR_REUSE_TARGETS]:
        owner = pkgutil.resolve_name(owner_name)
        monkeypatch.setattr(owner, name, getattr(owner, name))
    ray_init = mock.Mock()
    monkeypatch.setattr("ray.init", ray_init)
    return ray_init


def test_start_head_node_does_not_start_ray_if_the_dashboard_cannot_be_disabled(
    ray_init, monkeypatch, tmp_path
):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(InputError, match=r"must patch ray\._private\.node:Node\.start_api_server"):
        ray_compat.start_head_node(tmp_path, None)
    ray_init.assert_not_called()


@pytest.mark.parametrize("version", ["2.60.1", "2.62.0", "2.610.0", "3.0.0.dev0"])
def test_start_head_node_rejects_an_untested_version(ray_init, monkeypatch, tmp_path, version):
    monkeypatch.setattr("ray.__version__", version)
    with pytest.raises(InputError, match=f"but Ray {version} is installed"):
        ray_compat.start_head_node(tmp_path, None)
    ray_init.assert_not_called()


@pytest.mark.parametrize(("owner_name", "name"), ACTOR_REUSE_TARGETS)
def test_patch_actor_reuse_names_a_missing_target(monkeypatch, owner_name, name):
    monkeypatch.delattr(pkgutil.resolve_name(owner_name), name)
    with pytest.raises(InputError, match=f"must patch {owner_name}.{name}"):
        ray_compat.patch_actor_reuse()


def test_tested_ray_release_equals_the_dependency_bound():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [versions] = [item.specifier for item in map(Requirement, dependencies) if item.name == "ray"]
    major, minor = map(int, ray_compat.TESTED_RAY_RELEASE.split("."))
    candidates = [f"{major}.{minor + offset}.0" for offset in (-1, 0, 1)]
    assert list(versions.filter(candidates)) == [f"{major}.{minor}.0"]

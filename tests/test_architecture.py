"""Rules for the source's structure. Each detector is also tested on code that breaks its rule."""

import ast
import graphlib
import importlib
import re
import tomllib

import pytest
from helpers.files import ROOT
from helpers.source_tree import NAMESPACE, PACKAGES, build_import_graph, read_modules

from stagesweep.trainables.tasks import STAGE_TASKS

MODULES = read_modules(ROOT)
LOWER_PACKAGES = {
    "sweeps": {"analysis", "trainables", "models", "data"},
    "analysis": {"trainables", "models", "data"},
    "trainables": {"models", "data"},
    "models": set(),
    "data": set(),
}
RAY_COMPAT = "stagesweep.sweeps.execution.ray_compat"
MAX_RAY_PATCHES = 5
# A component with a leading underscore, or Tune's internals, which have no underscore.
PRIVATE_RAY_NAME = re.compile(r"ray(\.\w+)*([.:]_(?!_)|\.execution\b)")
STANDARD_LIBRARY_ATTRIBUTES = {"_asdict", "_exit", "_fields", "_replace"}


def select_modules(*directories):
    """Return the modules that are in, or are, one of `directories`."""
    return [
        module
        for module in MODULES.values()
        if any(module.relative_path.is_relative_to(directory) for directory in directories)
    ]


def find_import_cycle(modules):
    """Return the names of the modules on one cycle, or an empty list."""
    try:
        graphlib.TopologicalSorter(build_import_graph(modules)).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def list_strings(module):
    constants = (node.value for node in module.nodes if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def list_task_strings(module):
    """Return the string constants that are a task's name, or start a metric name with one."""
    pattern = re.compile(rf"({'|'.join(STAGE_TASKS)})(\.\w*)*")
    return [text for text in list_strings(module) if pattern.fullmatch(text)]


def list_ray_patches(module):
    """Return the source of each call that patches, and of each assignment into a Ray module."""
    ray_names = {
        bound_name.partition(".")[0]
        for bound_name, name in module.imports
        if name.partition(".")[0] == "ray"
    }
    # The calls of `_patch_attribute` are the patches, and not the `setattr` that implements it.
    implementation_nodes = {
        child
        for node in module.nodes
        if isinstance(node, ast.FunctionDef) and node.name == "_patch_attribute"
        for child in ast.walk(node)
    }
    patches = []
    for node in module.nodes:
        if isinstance(node, ast.Call) and node not in implementation_nodes:
            if {"patch", "setattr", "_patch_attribute"} & set(ast.unparse(node.func).split(".")):
                patches.append(ast.unparse(node))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = ast.unparse(node)
            if target.partition(".")[0] in ray_names:
                patches.append(target)
    return patches


def list_private_ray_names(module):
    """Return the private names of Ray that `module` imports, spells in a string, or accesses.

    In a module that imports Ray, every private attribute or keyword that the module does not define
    counts, as the type of an object is not known from the syntax.
    """
    dotted_names = [*(name for _, name in module.imports), *list_strings(module)]
    private_names = [name for name in dotted_names if PRIVATE_RAY_NAME.match(name)]
    if "ray" not in module.libraries:
        return private_names
    defined_names = set(STANDARD_LIBRARY_ATTRIBUTES)
    used_names = set()
    for node in module.nodes:
        if isinstance(node, ast.FunctionDef):
            defined_names.add(node.name)
        elif isinstance(node, ast.keyword) and node.arg:
            used_names.add(node.arg)
        elif isinstance(node, ast.Attribute):
            used_names.add(node.attr)
            if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
                defined_names.add(node.attr)
    foreign_names = sorted(used_names - defined_names)
    return private_names + [name for name in foreign_names if re.match(r"_(?!_)", name)]


@pytest.fixture(scope="module")
def setuptools_config():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


@pytest.fixture
def write_modules(tmp_path):
    """A function that writes sources, by path below `data/`, and returns them as modules."""

    def write_sources(sources):
        for name, source in sources.items():
            path = tmp_path / "data" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        return read_modules(tmp_path)

    return write_sources


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_only_lower_packages(package):
    modules = select_modules(package)
    assert modules
    for module in modules:
        names = (name.split(".") for _, name in module.imports)
        imported_packages = {parts[1] for parts in names if parts[0] == NAMESPACE}
        assert imported_packages <= LOWER_PACKAGES[package] | {package}, module.name
        assert not module.libraries & set(PACKAGES), module.name
        if package != "sweeps":
            assert "optuna" not in module.libraries, module.name


@pytest.mark.parametrize("package", [name for name, module in MODULES.items() if module.is_package])
def test_package_resolves_every_public_name(package):
    module = importlib.import_module(package)
    if package in ("stagesweep.analysis", "stagesweep.data", "stagesweep.sweeps"):
        assert module.__all__
    public_names = getattr(module, "__all__", ())
    assert [name for name in public_names if getattr(module, name) is None] == []


def test_modules_have_no_import_cycle():
    assert find_import_cycle(MODULES) == []


def test_ray_is_imported_only_by_execution_and_the_trainable():
    allowed_modules = select_modules("sweeps/execution", "trainables/trainable.py")
    importers = {name for name, module in MODULES.items() if "ray" in module.libraries}
    assert RAY_COMPAT in importers
    assert importers - {module.name for module in allowed_modules} == set()


def test_ray_is_patched_at_most_five_times_and_only_in_ray_compat():
    assert 1 <= len(list_ray_patches(MODULES[RAY_COMPAT])) <= MAX_RAY_PATCHES
    for name, module in MODULES.items():
        # A patch's target may be a string, which needs no import.
        has_ray_string = any(text.startswith("ray.") for text in list_strings(module))
        if name != RAY_COMPAT and ("ray" in module.libraries or has_ray_string):
            assert list_ray_patches(module) == [], name


def test_ray_private_api_is_used_only_in_ray_compat():
    private_names = {name: list_private_ray_names(module) for name, module in MODULES.items()}
    assert private_names.pop(RAY_COMPAT)
    assert {name: names for name, names in private_names.items() if names} == {}


def test_task_names_are_string_constants_only_in_the_tasks_package():
    # data/ uses some of these words in other senses, and cannot import the tasks.
    exempt_modules = select_modules("trainables/tasks", "data")
    modules = (module for module in MODULES.values() if module not in exempt_modules)
    task_strings = {module.name: list_task_strings(module) for module in modules}
    assert {name: strings for name, strings in task_strings.items() if strings} == {}


def test_pyproject_lists_exactly_the_packages(setuptools_config):
    packages = {module.package for module in MODULES.values()}
    assert set(setuptools_config["packages"]) == packages
    assert packages <= MODULES.keys(), "a package has no __init__.py"


def test_pyproject_includes_every_data_file(setuptools_config):
    """setuptools includes `.py`, `.pyi` and `py.typed` files by default."""
    included_paths = set()
    for package, patterns in setuptools_config["package-data"].items():
        directory = ROOT.joinpath(*package.split(".")[1:])
        included_paths.update(path for pattern in patterns for path in directory.glob(pattern))
    paths = {path for package in PACKAGES for path in (ROOT / package).rglob("[!.]*.*")}
    data_paths = {path for path in paths if not path.match("*.py*") and path.stem != "py"}
    assert data_paths
    assert data_paths - included_paths == set()


@pytest.mark.parametrize("name", [name for name, module in MODULES.items() if module.is_lazy])
def test_lazy_package_has_a_stub_that_exports_its_names(name):
    stub = MODULES[name].stub
    assert stub is not None
    # A type checker treats only `from module import name as name` as an export.
    aliases = (node for node in stub.nodes if isinstance(node, ast.alias))
    exported_names = {alias.name for alias in aliases if alias.asname == alias.name}
    assert exported_names == set(importlib.import_module(name).__all__)


LAZY_INIT = "import lazy_loader"


@pytest.mark.parametrize(
    "sources",
    [
        {"b.py": "from .a import x"},
        {"b.py": "from . import a"},
        {"b.py": "import stagesweep.data.a"},
        {"b.py": "def f():\n    from .a import x"},
        {"b.py": "if TYPE_CHECKING:\n    from .a import x"},
        {"b/__init__.py": "from .c import x", "b/c.py": "from ..a import x"},
        {"a.py": "from .b.c import x", "b/__init__.py": "from ..a import x", "b/c.py": ""},
        {"__init__.py": "from .a import x", "b.py": "from . import x"},
        {"__init__.py": LAZY_INIT, "__init__.pyi": "from .a import x", "b.py": "from . import x"},
    ],
)
def test_find_import_cycle_detects_a_cycle(write_modules, sources):
    modules = write_modules({"a.py": "from .b import y"} | sources)
    assert "stagesweep.data.a" in find_import_cycle(modules)


@pytest.mark.parametrize(
    "sources",
    [
        {"__init__.py": "from .a import x"},
        {"__init__.py": LAZY_INIT, "__init__.pyi": "from .b import y", "a.py": "from . import y"},
    ],
)
def test_find_import_cycle_accepts_a_package_that_reexports(write_modules, sources):
    modules = write_modules({"a.py": "from .b import y", "b.py": ""} | sources)
    assert find_import_cycle(modules) == []


@pytest.mark.parametrize(
    "source",
    [
        "mock.patch('ray.tune.run')",
        "patch.object(tune, 'run')",
        "setattr(tune, 'run', None)",
        "_patch_attribute('ray.tune', 'run', None)",
        "from ray import tune\ntune.Tuner.fit = None",
        "import ray.tune\nray.init = None",
    ],
)
def test_list_ray_patches_detects_a_patch(write_modules, source):
    [module] = write_modules({"a.py": source}).values()
    assert len(list_ray_patches(module)) == 1


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private import node",
        "from ray.tune import _run",
        "import ray.tune.execution.tune_controller",
        "resolve_name('ray._private.node:Node')",
        "import ray\nray.init(_temp_dir='x')",
        "import ray\ntrial._storage = None",
        "import ray\nclass A(ray.tune.Trainable):\n    def step(self):\n        self._storage",
    ],
)
def test_list_private_ray_names_detects_a_private_name(write_modules, source):
    [module] = write_modules({"a.py": source}).values()
    assert len(list_private_ray_names(module)) == 1


@pytest.mark.parametrize("source", ["task == 'joint'", "'binary.accuracy'", "f'multiclass.{name}'"])
def test_list_task_strings_detects_a_task_name(write_modules, source):
    [module] = write_modules({"a.py": source}).values()
    assert len(list_task_strings(module)) == 1

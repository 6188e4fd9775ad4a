"""Imports a user's file into a package of its own, with the files beside it that it imports.

Python caches modules by name. Through `sys.path`, two directories' `helpers.py` would be one
module, and an edited file would keep its old code. Here the package's name is a digest of the
file's path and content, and its modules resolve `import helpers` inside that package.
"""

import builtins
import functools
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ...data.common.hashing import hash_value
from .imports import hash_code

_PACKAGE_PREFIX = "stagesweep_plugin_"
_OWN_NAMESPACE = __name__.partition(".")[0]


def import_file(path: Path) -> ModuleType:
    """Return the module of `path`, which runs once for each content. Its errors are not caught."""
    package_name = _PACKAGE_PREFIX + hash_value([str(path), hash_code(path)])
    if _PackageFinder not in sys.meta_path:
        sys.meta_path.insert(0, _PackageFinder)
    if package_name not in sys.modules:
        package = ModuleSpec(package_name, None, is_package=True)
        package.submodule_search_locations = [str(path.parent)]
        sys.modules[package_name] = importlib.util.module_from_spec(package)
    name = f"{package_name}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        loader = _PackageLoader(name, str(path))
        spec: Any = importlib.util.spec_from_file_location(name, path, loader=loader)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


class _PackageFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if not path or not name.startswith(_PACKAGE_PREFIX):
            return None
        return FileFinder(path[0], (_PackageLoader, [".py"])).find_spec(name)


class _PackageLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compile the source, as the bytecode cache misses an edit within the same second."""
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        package = sys.modules[self.name.partition(".")[0]]
        import_name = functools.partial(_import_name, package)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_name}
        super().exec_module(module)


def _import_name(
    package: ModuleType,
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    """The `__import__` of the modules in `package`."""
    top_name = name.partition(".")[0]
    if level or not _is_local_module(Path(package.__path__[0]), top_name):
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{package.__name__}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{package.__name__}.{top_name}"]


def _is_local_module(directory: Path, name: str) -> bool:
    """As for a script, a file precedes an installed package, and a plain directory follows it."""
    if (directory / f"{name}.py").is_file() or (directory / name / "__init__.py").is_file():
        return True
    if name == _OWN_NAMESPACE or not (directory / name).is_dir():
        return False
    installed = importlib.util.find_spec(name)
    return installed is None or installed.origin is None

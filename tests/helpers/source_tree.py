"""The package's modules as syntax trees, and the imports between them. Nothing is imported."""

import ast
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

NAMESPACE = "stagesweep"
PACKAGES = ("analysis", "data", "models", "sweeps", "trainables")


@dataclass(frozen=True)
class SourceModule:
    """A `.py` or `.pyi` file, whose `relative_path` is relative to the checkout at `root`."""

    root: Path
    relative_path: Path

    @property
    def is_package(self):
        return self.relative_path.stem == "__init__"

    @property
    def package(self):
        return ".".join([NAMESPACE, *self.relative_path.parent.parts])

    @property
    def name(self):
        return self.package if self.is_package else f"{self.package}.{self.relative_path.stem}"

    @cached_property
    def nodes(self):
        return list(ast.walk(ast.parse((self.root / self.relative_path).read_text("utf-8"))))

    @cached_property
    def imports(self):
        """(bound name, absolute dotted name) of every import, in functions and branches too."""
        imports = []
        for node in self.nodes:
            if isinstance(node, ast.Import):
                imports += [(alias.asname or alias.name, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                source = self._resolve_source(node)
                imports += [
                    (alias.asname or alias.name, f"{source}.{alias.name}") for alias in node.names
                ]
        return imports

    @property
    def libraries(self):
        """The top-level names that the module imports."""
        return {name.partition(".")[0] for _, name in self.imports}

    @property
    def is_lazy(self):
        return self.is_package and "lazy_loader" in self.libraries

    @cached_property
    def stub(self):
        """The module's `.pyi` file, or `None`."""
        path = self.relative_path.with_suffix(".pyi")
        return SourceModule(self.root, path) if (self.root / path).exists() else None

    def _resolve_source(self, node):
        parts = []
        if node.level:
            parts.append(self.package.rsplit(".", node.level - 1)[0])
        if node.module:
            parts.append(node.module)
        return ".".join(parts)


def read_modules(root):
    """Return the modules of the checkout at `root`, by dotted name."""
    paths = sorted(path for package in PACKAGES for path in (root / package).rglob("*.py"))
    modules = (SourceModule(root, path.relative_to(root)) for path in paths)
    return {module.name: module for module in modules}


def build_import_graph(modules):
    """Return, for each of `modules`, the names of those that it depends on.

    Importing a module also runs the `__init__.py` of the packages above it. Those are dependencies
    too, except for the packages that contain the importer, which have already started to run.
    """
    graph = {}
    for name, module in modules.items():
        dependencies = set()
        for _, imported_name in module.imports:
            target = _find_defining_module(imported_name, modules)
            if target is not None:
                dependencies.add(target)
                dependencies |= set(_list_ancestors(target)) - set(_list_ancestors(name))
        graph[name] = (dependencies & modules.keys()) - {name}
    return graph


def _find_defining_module(imported_name, modules):
    """Return the module behind `imported_name`, or `None` if it is in another library."""
    if imported_name in modules:
        return imported_name
    parent_name, _, attribute = imported_name.rpartition(".")
    parent = modules.get(parent_name)
    if parent is None:
        return None
    if parent.is_lazy and parent.stub:
        lazy_name = dict(parent.stub.imports).get(attribute, imported_name)
        if lazy_name != imported_name:
            return _find_defining_module(lazy_name, modules)
    return parent_name


def _list_ancestors(name):
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]

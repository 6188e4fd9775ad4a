"""The identity of the files that a user's Python file imports from beside it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from ...data.common.hashing import hash_file, hash_value


def hash_code(module: Path) -> str:
    """Return the digests of `module` and of its imports, joined. It does not depend on the path."""
    return f"{hash_file(module)}-{hash_imports(module)}"


def hash_imports(module: Path) -> str:
    """Return a digest of the files that `module` imports from its own directory, at any depth.

    The files are parsed, and never run. The standard `modulefinder` fails on namespace packages.
    """
    root = module.parent
    digests = {}
    pending_paths = [module]
    while pending_paths:
        for parts in _list_imports(pending_paths.pop(), root):
            for path in _list_module_files(parts, root):
                name = str(path.relative_to(root))
                if name not in digests and path.is_file():
                    digests[name] = hash_file(path)
                    pending_paths.append(path)
    return hash_value(digests)


def _list_module_files(parts: list[str], root: Path) -> Iterator[Path]:
    """Yield the files that importing the dotted name `parts` could run."""
    for count in range(1, len(parts) + 1):
        base = root.joinpath(*parts[:count])
        yield base / "__init__.py"
        yield base.with_suffix(".py")


def _list_imports(path: Path, root: Path) -> Iterator[list[str]]:
    """Yield the parts of each dotted name that the file imports."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # importing the file reports this
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(root).parts[: -node.level] if node.level else ()
            parts = [*package, *(node.module.split(".") if node.module else ())]
            yield from ([*parts, alias.name] for alias in node.names)

"""Resolution of the `module:attribute` entries in the tables of tasks, metrics and losses."""

import pkgutil
from typing import Any


def import_part(package: str, reference: str) -> Any:
    """Return the attribute that `reference`, relative to `package`, names."""
    return pkgutil.resolve_name(f"{package}.{reference}")

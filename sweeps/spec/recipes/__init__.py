"""Spec templates. A file whose name starts with an underscore is not a recipe of `init`."""

from pathlib import Path

RECIPE_DIRECTORY = Path(__file__).parent
DEMO_SPEC_PATH = RECIPE_DIRECTORY / "_demo.yaml"


def list_recipes() -> list[str]:
    """Return the names that `init` accepts as `recipe`, sorted."""
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("[!_]*.yaml"))

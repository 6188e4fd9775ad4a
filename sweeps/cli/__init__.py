"""The command line. Each command imports its dependencies when it runs, to keep start-up fast."""

from .entry_point import main

__all__ = ["main"]

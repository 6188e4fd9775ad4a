"""Suppression of Optuna's log messages that leaves the caller's verbosity unchanged."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Overlapping blocks in two threads could otherwise restore each other's temporary level.
_LEVEL_LOCK = threading.RLock()


@contextmanager
def suppress_optuna_logs() -> Iterator[None]:
    """Drop Optuna's messages below ERROR within the block, such as one for each new study."""
    logger = logging.getLogger("optuna")
    with _LEVEL_LOCK:
        previous_level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(previous_level)

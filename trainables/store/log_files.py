"""The log files of the Tuner's process: one for each run, of which the newest are kept."""

from datetime import UTC, datetime
from pathlib import Path

_MAX_LOG_COUNT = 10
_MAX_OLD_LOG_BYTES = 50_000_000


def create_log_file(directory: Path) -> Path:
    """Create an empty log file in `directory`, delete the oldest ones, and return its path."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = sorted(directory.glob("ray-*.log"), reverse=True)
    total_bytes = 0
    for count, path in enumerate(paths, 1):
        total_bytes += path.stat().st_size
        if count >= _MAX_LOG_COUNT or total_bytes > _MAX_OLD_LOG_BYTES:
            path.unlink()
    path = directory / f"ray-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.log"
    path.touch()
    return path

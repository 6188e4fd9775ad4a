"""What the parts of `gpu.py` share: the options, the deadline and the file of results."""

import argparse
import json
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from stagesweep.sweeps import load_spec
from stagesweep.sweeps.spec.writer import map_paths

_ERROR_LINE_COUNT = 8


class Suite:
    def __init__(self, options: argparse.Namespace, scratch_directory: Path) -> None:
        self.options = options
        self.scratch_directory = scratch_directory
        self.log_directory = options.out / "logs"
        self.log_directory.mkdir(parents=True, exist_ok=True)
        self.tables: list[str] = []
        self.has_failures = False
        self._start_time = time.monotonic()
        self._lock = threading.Lock()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float:
        return max(self.options.deadline - self.elapsed_seconds, 0)

    def is_selected(self, name: str) -> bool:
        """Return whether `name`, which is PART/ROW/SIDE, passes `--only` and `--skip`."""
        return _matches_any(name, self.options.only) and not _matches_any(name, self.options.skip)

    def is_profiled(self, name: str) -> bool:
        return _matches_any(name, self.options.profile)

    def build_spec(self, spec: dict) -> dict:
        """Return `spec` with the data's path, random weights, and the changes of `--set`."""
        changes = [
            f"data.path={json.dumps(str(self.options.ham10000.absolute()))}",
            "model.pretrained=false",
        ]
        values = load_spec(spec, [*changes, *self.options.changes]).get_explicit_values()
        return map_paths(values, str)

    def create_directory(self, name: str) -> Path:
        directory = self.scratch_directory / name
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def get_log_path(self, name: str, suffix: str = ".log") -> Path:
        return self.log_directory / (name.replace("/", ".") + suffix)

    def print_progress(self, message: str) -> None:
        print(f"[{self.elapsed_seconds:3.0f} s] {message}", flush=True)

    def record_result(self, name: str, result: dict) -> None:
        """Append `result` to results.jsonl, and print it."""
        with self._lock:
            with (self.options.out / "results.jsonl").open("a") as file:
                print(json.dumps({"name": name, **result}), file=file)
            values = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 3))
            error_lines = values.pop("error", "").splitlines()
            self.print_progress(f"{name} {json.dumps(values)}")
            if error_lines:
                self.has_failures = True
                print(*error_lines[-_ERROR_LINE_COUNT:], sep="\n", flush=True)

    @contextmanager
    def record_errors(self, name: str) -> Iterator[None]:
        """Record an exception as the result of `name`, so that the other measurements go on."""
        try:
            yield
        except Exception:
            self.record_result(name, {"error": traceback.format_exc()})

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Keep a Markdown table for the end of the output, and append it to tables.md."""
        lines = [header, ["---"] * len(header), *rows]
        table = "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)
        with self._lock, (self.options.out / "tables.md").open("a") as file:
            self.tables.append(table)
            print(table, file=file)


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)

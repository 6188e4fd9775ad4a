"""The paths inside a store, and lookups over its directories."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...data.common.atomic_io import PARTIAL_SUFFIX, STORE_MARKER, write_text
from ...data.common.formatting import slugify
from .files import ScoreFiles, StageFiles
from .reading import read_record
from .records import SearchRecord, StageResult

METRICS_VERSION = 1
"""Increment this when the same weights would get other scores."""


@dataclass(frozen=True)
class Store:
    """A store's root directory. Obtain one from `open_store` or `open_existing_store`."""

    root: Path
    _result_cache: dict[str, StageResult | None] | None = field(
        default=None, compare=False, repr=False
    )

    @property
    def marker_path(self) -> Path:
        return self.root / STORE_MARKER

    @property
    def manifest_path(self) -> Path:
        return self.root / "sweep.json"

    @property
    def spec_path(self) -> Path:
        return self.root / "spec.yaml"

    @property
    def best_spec_path(self) -> Path:
        return self.root / "best.yaml"

    @property
    def origin_path(self) -> Path:
        """Holds the directory in which the specs beside it were written."""
        return self.root / "origin.txt"

    @property
    def splits_path(self) -> Path:
        return self.root / "splits.csv"

    @property
    def subgroups_path(self) -> Path:
        return self.root / "subgroups.json"

    @property
    def results_path(self) -> Path:
        return self.root / "results.csv"

    @property
    def transfer_path(self) -> Path:
        return self.root / "transfer.csv"

    @property
    def search_path(self) -> Path:
        return self.root / "search.json"

    @property
    def search_table_path(self) -> Path:
        return self.root / "search.csv"

    @property
    def journal_path(self) -> Path:
        return self.root / "search.journal"

    @property
    def journal_lock_path(self) -> Path:
        """Optuna derives this name from the journal's."""
        return self.root / "search.journal.lock"

    @property
    def running_path(self) -> Path:
        return self.root / "running.json"

    @property
    def lock_path(self) -> Path:
        return self.root / ".lock"

    @property
    def lease_path(self) -> Path:
        return self.root / ".lease"

    @property
    def job_script_path(self) -> Path:
        return self.root / "job.sh"

    @property
    def demo_spec_path(self) -> Path:
        return self.root / "demo.yaml"

    @property
    def demo_data_directory(self) -> Path:
        return self.root / "data"

    @property
    def report_directory(self) -> Path:
        return self.root / "report"

    @property
    def explanation_directory(self) -> Path:
        return self.root / "explanation"

    @property
    def tensorboard_directory(self) -> Path:
        return self.root / "tensorboard"

    @property
    def logs_directory(self) -> Path:
        return self.root / "logs"

    @property
    def history_directory(self) -> Path:
        return self.root / "history"

    @property
    def replaced_directory(self) -> Path:
        """Holds each model whose stage was trained again and got other weights."""
        return self.root / "replaced"

    @property
    def sweep_file_paths(self) -> tuple[Path, ...]:
        """The files that describe one sweep, and that the next sweep in the store overwrites."""
        return (
            self.spec_path,
            self.best_spec_path,
            self.splits_path,
            self.subgroups_path,
            self.results_path,
            self.transfer_path,
            self.search_table_path,
            self.search_path,
            self.manifest_path,
        )

    def get_stage_files(self, directory_name: str) -> StageFiles:
        return StageFiles(self.root.joinpath("stages", directory_name))

    def get_replaced_files(self, directory_name: str, checksum: str | None) -> StageFiles:
        return StageFiles(self.replaced_directory / f"{directory_name}-{checksum or 'unknown'}")

    def get_scores_directory(self, directory_name: str) -> Path:
        return self.root / "scores" / directory_name

    def get_score_files(self, directory_name: str, split_id: str) -> ScoreFiles:
        stem = self.get_scores_directory(directory_name) / f"{split_id}-v{METRICS_VERSION}"
        return ScoreFiles(stem.with_suffix(".json"), stem.with_suffix(".csv"))

    def get_pretrained_path(self, backbone_digest: str) -> Path:
        return self.root / "pretrained" / f"{backbone_digest}.safetensors"

    def get_explanation_path(self, digest: str) -> Path:
        return self.explanation_directory / f"{digest}.npz"

    def get_tensorboard_run_directory(self, arm: str, group: str, run_name: str) -> Path:
        return self.tensorboard_directory / slugify(arm) / group / run_name

    def get_slurm_log_path(self, job_id: str) -> Path:
        return self.root / f"slurm-{job_id}.log"

    def get_probe_path(self, node_id: str) -> Path:
        """Return the file with which a node tests that it can write to the store."""
        return self.root / f".{node_id}"

    def get_next_archive(self) -> "Store":
        """Return the directory of `history/` for the next superseded sweep. Nothing is written."""
        numbers = [int(archive.root.name) for archive in self.list_archives()]
        return Store(self.history_directory / str(max(numbers, default=0) + 1))

    def list_archives(self) -> list["Store"]:
        """Return the superseded sweeps, oldest first. They have no stages or scores."""
        paths = (path for path in self.history_directory.glob("*/") if path.name.isdecimal())
        return [Store(path) for path in sorted(paths, key=lambda path: int(path.name))]

    def list_stages(self) -> list[StageFiles]:
        return [StageFiles(path) for path in sorted(self.root.glob("stages/*/"))]

    def list_replaced_stages(self) -> list[tuple[str, StageFiles]]:
        """Return each replaced model, with the directory name of the stage that it belonged to."""
        paths = sorted(self.replaced_directory.glob("*/"))
        return [(path.name.rpartition("-")[0], StageFiles(path)) for path in paths]

    def list_stage_names(self) -> dict[str, str]:
        """Return the name under which each stage key is stored."""
        parts = (path.name.rpartition("-") for path in self.root.glob("stages/*"))
        return {key: name for name, _, key in parts}

    def list_scores(self) -> list[ScoreFiles]:
        paths = sorted(self.root.glob("scores/*/*-v[0-9]*.json"))
        return [ScoreFiles(path, path.with_suffix(".csv")) for path in paths]

    def list_pretrained_files(self) -> list[Path]:
        return list(self.root.glob("pretrained/*.safetensors"))

    def list_explanation_files(self) -> list[Path]:
        return list(self.explanation_directory.glob("*.npz"))

    def list_resume_files(self) -> list[Path]:
        return list(self.root.glob("stages/*/resume.safetensors"))

    def list_partial_files(self) -> list[Path]:
        """Return the temporary files of writes that are in progress or were interrupted."""
        return sorted(self.root.rglob(f".?*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"))

    def list_report_dependencies(self) -> list[Path]:
        """Return the report's own files, and its inputs but for the manifest and the search."""
        patterns = ("stages/*/*.json", "scores/*/*.json", "explanation/*.npz", "report/**/[!.]*.*")
        patterns += (self.subgroups_path.name,)
        return [path for pattern in patterns for path in self.root.glob(pattern)]

    def count_test_scores(self) -> int:
        names = (files.metrics_path.name for files in self.list_scores())
        return sum(not name.startswith("validation-") for name in names)

    def read_search(self) -> SearchRecord | None:
        return read_record(self.search_path, SearchRecord)

    def create_cached_view(self) -> "Store":
        """Return a view whose `read_lineage` reads each result once, for one pass over a sweep."""
        return Store(self.root, {})

    def read_lineage(self, directory_names: Iterable[str]) -> list[StageResult]:
        """Return the results of a chain of stages, from its root, for as long as they are valid.

        A result is valid only if its stage started from its parent's present weights.
        """
        results: list[StageResult] = []
        cache = {} if self._result_cache is None else self._result_cache
        for name in directory_names:
            if name not in cache:
                cache[name] = self.get_stage_files(name).read_result()
            result = cache[name]
            if result is None or (results and result.parent_checksum != results[-1].checksum):
                break
            results.append(result)
        return results

    def get_edited_imports(self, module_digest: str, imports_digest: str) -> str | None:
        """Return `imports_digest` if this store first ran the module with other imported files.

        Only then is it part of the key, so that keys from before it was hashed stay valid.
        """
        names = {path.name for path in self.root.glob(f"imports/{module_digest}-*")}
        is_edited = names and f"{module_digest}-{imports_digest}" not in names
        return imports_digest if is_edited else None

    def pin_imports(self, module_digest: str, imports_digest: str) -> None:
        """Record the module's imported files, unless an earlier run did."""
        if not self.get_edited_imports(module_digest, imports_digest):
            write_text(self.root / "imports" / f"{module_digest}-{imports_digest}", "")

    def list_base_directories(self) -> list[Path]:
        """Return the directories that the relative paths in the specs and the manifest start from.

        The original directory is the fallback, for a store that was moved without its inputs.
        """
        with suppress(OSError, ValueError):
            origin = self.origin_path.read_text(encoding="utf-8")
            if origin.endswith("\n"):  # otherwise the file is truncated
                return [self.root, Path(origin.removesuffix("\n"))]
        return [self.root]

    def format_run_command(self, spec_path: Path | None = None) -> str:
        """Return the shell command that runs `spec_path`, by default the store's own spec."""
        arguments = [str(spec_path or self.spec_path), "--out", str(self.root)]
        return shlex.join(["stagesweep", "run", *arguments])

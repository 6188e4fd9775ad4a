"""The files of one stage and of one score, with typed access to their records."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ...data.common.atomic_io import PARTIAL_SUFFIX, write_json
from ..plugins.references import Plugins
from .reading import CorruptFileError, read_record
from .records import (
    EpochRecord,
    FailureRecord,
    ScoreRecord,
    StageBackup,
    StageIdentity,
    StageResult,
)


@dataclass(frozen=True)
class StageFiles:
    """A stage's directory. Its `read_*` methods raise `CorruptFileError` for invalid content."""

    directory: Path

    @property
    def identity_path(self) -> Path:
        return self.directory / "stage.json"

    @property
    def weights_path(self) -> Path:
        return self.directory / "best.safetensors"

    @property
    def history_path(self) -> Path:
        return self.directory / "history.json"

    @property
    def resume_path(self) -> Path:
        return self.directory / "resume.safetensors"

    @property
    def failure_path(self) -> Path:
        return self.directory / "failure.json"

    @property
    def result_path(self) -> Path:
        return self.directory / "result.json"

    @property
    def backup_path(self) -> Path:
        return self.directory / "backup.json"

    def get_snapshot_path(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch}.safetensors"

    def list_snapshots(self) -> dict[int, Path]:
        """Return the path of each stored snapshot, by ascending epoch."""
        snapshots = {}
        for path in self.directory.glob("epoch-[0-9]*.safetensors"):
            epoch = path.stem.removeprefix("epoch-")
            if epoch.isdigit():
                snapshots[int(epoch)] = path
        return dict(sorted(snapshots.items()))

    def list_tensor_files(self) -> list[Path]:
        paths = [path for path in (self.weights_path, self.resume_path) if path.exists()]
        return [*paths, *self.list_snapshots().values()]

    def list_partial_files(self) -> list[Path]:
        """Return the temporary files of writes that are in progress or were interrupted."""
        return list(self.directory.glob(f".*{PARTIAL_SUFFIX}"))

    def read_identity(self) -> StageIdentity | None:
        return read_record(self.identity_path, StageIdentity)

    def read_history(self) -> list[EpochRecord]:
        return read_record(self.history_path, list[EpochRecord]) or []

    def read_result(self) -> StageResult | None:
        return read_record(self.result_path, StageResult)

    def read_failure(self) -> FailureRecord | None:
        return read_record(self.failure_path, FailureRecord)

    def write_records(self, records: StageBackup) -> None:
        """Mark the stage as done. Its weights must have been written."""
        write_json(self.identity_path, records.identity)
        write_json(self.history_path, records.history)
        write_json(self.result_path, asdict(records.result))
        write_json(self.backup_path, asdict(records), durable=False)


@dataclass(frozen=True)
class ScoreFiles:
    """The metrics and per-image predictions of one stage on one split."""

    metrics_path: Path
    predictions_path: Path

    def read_score(self, result: StageResult, plugins: Plugins | None = None) -> ScoreRecord | None:
        """Return the score, if it is of the weights of `result` and of the metrics of `plugins`."""
        score = read_record(self.metrics_path, ScoreRecord)
        if score is None or score.weights_checksum != result.checksum:
            return None
        metrics_digest = plugins.hash_metrics(score.metrics) if plugins else None
        return score if score.metrics_digest == metrics_digest else None

    def validate_predictions(self, score: ScoreRecord) -> None:
        """Raise `CorruptFileError` unless the predictions have a whole row for each image."""
        with suppress(FileNotFoundError):
            content = self.predictions_path.read_bytes()
            if content.endswith(b"\n") and content.count(b"\n") > score.images:
                return
        raise CorruptFileError(self.predictions_path)
